"""The jobs on dense networks: the search's, the final one, and the test.

A search job's `weights` are its parent's. With the option `inherit` it starts from them, and with
`drop_margin` it is compared with them on the fold `drop_fold`, before the other folds train.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np
import scipy

from phylon.genomes.layers.genome import LayerStack
from phylon.genomes.layers.space import LayerSpace
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.jobs import Failure, Job, Outcome, Report, Runner, Task
from phylon.interfaces.schedule import Schedule
from phylon.utils.hashing import digest
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.clock import working_seconds
from phylon_trainers.common.loss import Doubles, Loss, answers_of
from phylon_trainers.common.objective import WEIGHTED, FitnessScorer, Network
from phylon_trainers.common.table_model import labelled, metrics_of
from phylon_trainers.dense import ensemble, threads
from phylon_trainers.dense.cross_validation import CrossValidation, Race
from phylon_trainers.dense.data import Labelled, TrainingData
from phylon_trainers.dense.model import DenseModel, Trained
from phylon_trainers.dense.network import Layout
from phylon_trainers.dense.training import Recipe

# Part of every job's key. Raise it with any change that alters what a job gives.
VERSION = 1
CHECKS = 12  # of the held-out loss, in a genome's own epochs
JOBS_AT_ONCE = 8
FINAL_RATE = 0.3  # of the genome's, for networks that are trained already
FOLLOW_THE_LOSS = ("loss", "rmse", "r2")  # for any other fitness, a child's loss says too little
SHORTLISTS = (1, 4, 16)  # for any other fitness, ensembles of so many of the best are tried too


@dataclass(eq=False)
class DenseRunner(Runner):
    space: LayerSpace
    data: TrainingData
    scorer: FitnessScorer
    networks: int  # that each individual has in a model
    settings: Mapping[str, Any]  # those in its jobs' keys

    def __post_init__(self) -> None:
        self.is_private = self.scorer.is_own

    def identity(self) -> Mapping[str, Any]:
        return self._identity

    @cached_property
    def _identity(self) -> dict[str, Any]:
        libraries = {each.__name__: each.__version__ for each in (numba, np, scipy)}
        return {
            "runner": f"dense.{type(self).__name__}",
            "versions": {"trainer": VERSION, **libraries},
            "settings": self.settings,
            "schema": digest(self.data.encoding.schema.model_dump(mode="json")),
            "data": self.data.fingerprint,
        }

    def _usable(self, weights: Artifact | None) -> Trained | None:
        """Networks from other data may have trained on rows that are now held out."""
        trained = weights and Trained.from_bytes(weights.read())
        return trained if trained and trained.data == self.data.fingerprint else None

    def _steps(self, genome: LayerStack, epochs: float) -> int:
        return math.ceil(epochs * self.space.rows / genome.batch)

    def _recipe(self, genome: LayerStack, schedule: Schedule, rate: float) -> Recipe:
        check_steps = math.ceil(self._steps(genome, genome.epochs) / CHECKS)
        layout, cost = Layout(genome, self.data.encoding), self.space.size(genome).cost
        return Recipe(layout, self.data, schedule, check_steps, rate, cost)

    def _size(self, model: DenseModel) -> tuple[int, int]:
        """Its params and multiply-adds."""
        sizes = [self.space.size(each.layout.genome) for each in model.members]
        params, madds = (sum(each[at] for each in sizes) * self.networks for at in (0, 1))
        return params, madds

    def _scored(
        self, model: DenseModel, outputs: Doubles, loss: Loss
    ) -> tuple[dict[str, float], Callable[[], Answers], Network]:
        """What the scorer needs: the usual metrics, the answers and the network."""
        answers = answers_of(model.schema, outputs)
        metrics = metrics_of(model.schema, answers, loss.wanted)
        if self.scorer.metric == WEIGHTED:
            metrics[WEIGHTED] = loss.mean(outputs)
        network = Network(*self._size(model), model.network_outputs)
        return metrics, lambda: labelled(model.schema, answers, loss.wanted), network

    def _outcome(self, key: str, model: DenseModel, metrics: Mapping[str, float]) -> Outcome:
        return Outcome(key, 0.0, self.scorer.rank(metrics), self._size(model)[0], metrics)


class SearchRunner(DenseRunner):
    is_threaded = True

    def cost(self, job: Job) -> float:
        return self.space.work(_genome(job))

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        waiting, running = list(tasks), list[CrossValidation]()
        with threads.pool() as pool:
            while waiting or running:
                while waiting and len(running) < max(JOBS_AT_ONCE, threads.count()):
                    task = waiting.pop(0)
                    if excess := self.space.excess(_genome(task.job)):
                        yield Outcome(task.key, failure=Failure.TOO_LARGE, error=excess)
                    else:
                        running.append(self._start(task))
                due = [each for job in running for each in job.unfinished()]
                spare = [each for job in running for each in job.spare()]
                threads.train_a_round(pool, due + spare[: max(0, threads.count() - len(due))])
                for job in list(running):
                    if job.unfinished():
                        report(job.task.key, job.fraction, job.snapshot)
                    else:
                        running.remove(job)
                        yield replace(self._result(job), seconds=job.seconds)

    def _start(self, task: Task) -> CrossValidation:
        genome, options, folds = _genome(task.job), task.job.options, len(self.data.folds)
        schedule = Schedule.lasting(self._steps(genome, genome.epochs))
        parent, margin, race = self._usable(task.job.weights), options.get("drop_margin"), None
        if parent and margin is not None and folds > 1 and self.scorer.fitness in FOLLOW_THE_LOSS:
            race = Race(options["drop_fold"] % folds, parent, margin)
        start = parent if options.get("inherit") else None
        recipe = replace(self._recipe(genome, schedule, genome.rate), stops_early=True)
        return CrossValidation(task, recipe, start, race)

    def _result(self, job: CrossValidation) -> Outcome:
        if job.behind is not None:
            return Outcome(
                job.task.key,
                params=self.networks * self.space.size(_genome(job.task.job)).params,
                metrics={"behind": job.behind},
                failure=Failure.PRUNED,
                error=f"dropped after one fold, with {job.behind:.1%} more loss than its parent",
            )
        trained = job.trained()
        model = DenseModel.of(self.data.encoding, weights := trained.to_bytes(), self.networks)
        scored = self._scored(model, trained.outputs.astype(float), self.data.loss)
        outcome = self._outcome(job.task.key, model, self.scorer.completed(*scored))
        best_at = np.mean([each.best_step for each in job.trainings]) / job.recipe.schedule.end
        metrics = {**outcome.metrics, "best_at": float(best_at)}
        return replace(outcome, metrics=metrics, curve=trained.curve, weights=weights)


class FinalRunner(DenseRunner):
    """Trains the champion further, and then chooses the ensemble."""

    in_process = True

    def cost(self, job: Job) -> float:
        return self.space.size(_genome(job)).cost

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            began = working_seconds()
            weights = task.job.weights
            if task.job.options["epochs"]:
                weights = Artifact.of(self._train(task, report).to_bytes())
            assert weights
            outcome = self._choose(task.key, [weights, *task.job.members])
            curve, seconds = Trained.from_bytes(weights.read()).curve, working_seconds() - began
            yield replace(outcome, seconds=seconds, curve=curve, weights=weights.read())

    def _train(self, task: Task, report: Report) -> Trained:
        """Without weights to go on from, the genome's own epochs come first."""
        genome, start = _genome(task.job), self._usable(task.job.weights)
        asked = Schedule.of(task.job).in_steps(self._steps(genome, 1))
        before = 0 if start else self._steps(genome, genome.epochs)
        whole = Schedule([[at and at + before, end + before] for at, end in asked.decisions])
        recipe = self._recipe(genome, whole, genome.rate * (FINAL_RATE if start else 1))
        job = CrossValidation(task, recipe, start)
        for training in job.trainings if start and not task.snapshot else ():
            training.check()  # so that it cannot end worse than it began
        with threads.pool() as pool:
            while unfinished := job.unfinished():
                threads.train_a_round(pool, unfinished)
                # A new schedule begins at this step, so no fold may be past it.
                step = max(each.step for each in job.trainings)
                report(task.key, max(0, step - before) / asked.end, job.snapshot)
        return job.trained()

    def _choose(self, key: str, pool: Sequence[Artifact]) -> Outcome:
        models, outputs = [], []
        for content in (each.read() for each in dict.fromkeys(pool)):
            models.append(DenseModel.of(self.data.encoding, content, self.networks))
            outputs.append(Trained.from_bytes(content).outputs)
        if not np.isfinite(outputs[0]).all():
            return Outcome(key, failure=Failure.DIVERGED, error="the loss was not finite")
        sizes = np.array([(1, *self._size(model)) for model in models], float)
        caps = (self.settings[name] for name in ("ensemble", "max_params", "max_madds"))
        room, found = np.array([cap or math.inf for cap in caps]), []
        # By another fitness than the loss, the champion may have been better before it trained on.
        lists = [slice(None)]
        if self.scorer.fitness not in FOLLOW_THE_LOSS:
            lists += [slice(0, 1), *(slice(1, 1 + n) for n in SHORTLISTS if len(models) > n)]
        for own in lists:
            with threads.pool():
                shares = ensemble.shares(outputs[own], self.data.loss, sizes[own], room)
            chosen = [
                (s, m, o) for s, m, o in zip(shares, models[own], outputs[own], strict=True) if s
            ]
            mean = np.asarray(sum(share * each.astype(float) for share, _, each in chosen))
            members = tuple(each.members[0]._replace(share=float(s)) for s, each, _ in chosen)
            calibration = self.data.loss.cautious_calibration(mean)
            model = replace(models[0], members=members, calibration=calibration)
            metrics, answers, network = self._scored(model, calibration(mean), self.data.loss)
            metrics, decided = self.scorer.finished(metrics, answers(), network)
            model = replace(model, decision=decided.decision)
            found.append((self._outcome(key, model, metrics), model))
        outcome, model = max(
            found, key=lambda pair: np.nan_to_num(pair[0].fitness or 0, nan=-np.inf)
        )
        return replace(outcome, artifact=model.to_bytes())


@dataclass(eq=False)
class TestRunner(DenseRunner):
    """Without a test split, it answers for the held-out rows."""

    test: Labelled | None
    in_process = True

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            assert task.job.weights
            model = DenseModel.from_bytes(task.job.weights.read())
            metrics, answers, network = self._scored(model, *self._outputs(model))
            metrics, decided = self.scorer.finished(metrics, answers(), network, model.decision)
            yield Outcome(
                task.key,
                test=metrics if self.test else {},
                answers=decided,
                shares={each.name: each.share for each in model.members},
            )

    def _outputs(self, model: DenseModel) -> tuple[Doubles, Loss]:
        if self.test:
            loss = Loss(self.test.wanted, self.test.shares, model.schema.output)
            return model.raw_outputs(self.test.inputs), loss
        inputs, folds = self.data.rows.inputs, enumerate(self.data.folds[: self.networks])
        outputs = np.vstack([model.of_fold(n).raw_outputs(inputs, f.held_out) for n, f in folds])
        return outputs, self.data.loss[: len(outputs)]


def _genome(job: Job) -> LayerStack:
    assert isinstance(job.genome, LayerStack)
    return job.genome
