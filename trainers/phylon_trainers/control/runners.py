"""Playing episodes in workers: those of a generation, of validation, and of the test."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean, stdev
from time import monotonic
from typing import Any, NamedTuple, cast

from phylon.genomes.nodes.genome import NodeGraph
from phylon.interfaces.jobs import Failure, Job, Outcome, Report, Runner, Task
from phylon.interfaces.problem import Result
from phylon_trainers.common import problems, results
from phylon_trainers.control.model import ControlModel
from phylon_trainers.control.task import ControlTask

# Part of every job's key. Raise it with any change that alters what a job gives.
VERSION = 2
SPLITS = ("train", "valid", "test", "other")
RENAMED = {"fitness": "reward", "fitness_std": "reward_std"}
# A contender is dropped once its mean is this many standard errors below the champion's.
FEWEST_TO_DROP, ERRORS_TO_DROP = 10, 2.0


class Episodes(NamedTuple):
    """How many each split has."""

    train: int
    valid: int
    test: int


def episode_seed(split: str, seed: int, episode: int) -> int:
    """Its remainder tells its split, so no two splits share an episode."""
    drawn = problems.seed_of(split, seed, episode)
    return drawn - drawn % len(SPLITS) + SPLITS.index(split)


def played(task: ControlTask, network: Any, split: str, seed: int, count: int) -> Iterator[Result]:
    """It ends after an episode whose reward is not finite."""
    ready = list[Result]()
    for episode in range(count):
        if not ready:
            network.reset()
            own = episode_seed(split, seed, episode)
            if split == "valid":
                ready = task.play_together(network, own)
            else:
                ready = [task.play(network, own, split == "test")]
        yield (result := ready.pop(0))
        if not math.isfinite(result.fitness):
            return


def tested(task: ControlTask, network: Any, count: int) -> Iterator[Result]:
    """A deterministic task has one episode, unless a second shows that it is not."""
    episodes = played(task, network, "test", 0, count)
    yield (first := next(episodes))
    for second in islice(episodes, 1):
        if not (task.is_deterministic and math.isclose(first.fitness, second.fitness)):
            yield second
            yield from episodes


def scores(episodes: Sequence[Result]) -> dict[str, float]:
    """The means, with the fitness under the name `reward`. Empty if that is not finite."""
    found = results.scores(results.mean(episodes))
    return {RENAMED.get(name, name): value for name, value in found.items()}


@dataclass(eq=False)
class EpisodeRunner(Runner):
    task: ControlTask
    about: Mapping[str, Any]
    episodes: Episodes
    settings: Mapping[str, Any]

    is_private = may_batch = True

    def identity(self) -> Mapping[str, Any]:
        own = {"runner": type(self).__name__, "versions": {"trainer": VERSION}}
        return own | {"settings": self.settings, "about": self.about}

    def model_of(self, job: Job) -> ControlModel:
        assert job.weights
        return ControlModel(cast(NodeGraph, job.genome), job.weights.read(), self.about)


class CandidateRunner(EpisodeRunner):
    """A job's options are its `split`, and the `bar` that a contender has to beat."""

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        self.task.prepare()
        for task in tasks:
            began, model = monotonic(), self.model_of(task.job)
            split, found = task.job.options.get("split", "train"), []
            count, bar = getattr(self.episodes, split), task.job.options.get("bar")
            for result in played(self.task, model.network(), split, task.job.seed, count):
                found.append(result)
                if is_dropped := len(found) < count and _is_behind(found, bar):
                    break
                report(task.key, len(found) / count, bytes)
            metrics, size = scores(found), model.genome.connections
            fitness, seconds = metrics.get("reward"), monotonic() - began
            outcome = Outcome(task.key, seconds, fitness, size, metrics, weights=model.weights)
            if is_dropped:
                error = f"dropped after {len(found)} episodes, behind the champion's {bar:.4g}"
                dropped: dict[str, Any] = {"failure": Failure.PRUNED, "error": error}
                outcome = replace(outcome, fitness=None, weights=None, **dropped)
            yield outcome


class ModelRunner(EpisodeRunner):
    """It trains nothing, so that the model is exactly what the search scored."""

    in_process = True

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            model, metrics = self.model_of(task.job), task.job.options["metrics"]
            outcome = Outcome(task.key, 0.0, metrics["reward"], model.genome.connections, metrics)
            yield replace(outcome, weights=model.weights, artifact=model.to_bytes())


class TestRunner(EpisodeRunner):
    """Every run has the same test episodes, so that their rewards compare well."""

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            assert task.job.weights
            network, found = ControlModel.from_bytes(task.job.weights.read()).network(), []
            for result in tested(self.task, network, self.episodes.test):
                found.append(result)
                report(task.key, len(found) / self.episodes.test, bytes)
            yield Outcome(task.key, test=scores(found), answers=[each.fitness for each in found])


def _is_behind(episodes: Sequence[Result], bar: float | None) -> bool:
    if bar is None or len(episodes) % FEWEST_TO_DROP or not math.isfinite(episodes[-1].fitness):
        return False
    rewards = [each.fitness for each in episodes]
    return fmean(rewards) + ERRORS_TO_DROP * stdev(rewards) / math.sqrt(len(rewards)) <= bar
