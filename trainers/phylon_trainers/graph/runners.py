"""The jobs on node graphs: what all share, the final training, and the test."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any

import numba
import numpy as np

from phylon.genomes.nodes.genome import NodeGraph, Wiring
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.jobs import Failure, Job, Outcome, Report, Runner, Task
from phylon.interfaces.schedule import Schedule
from phylon.utils.hashing import digest
from phylon_trainers.common import saving
from phylon_trainers.common.clock import working_seconds
from phylon_trainers.common.objective import FitnessScorer, Network
from phylon_trainers.data.tables.dataset import fingerprint
from phylon_trainers.data.tables.schema import Schema
from phylon_trainers.graph.fitting import RATE_CUT, Fitting, Recipe, draw, pack, spread
from phylon_trainers.graph.kernel import Examples
from phylon_trainers.graph.model import ALL, GraphModel, Rows

# Part of every job's key. Raise it with any change that alters what a job gives.
VERSION = 2
# Losses during the search are taken on at most this many rows.
SCORED_ROWS = 50_000


@dataclass(eq=False)
class GraphRunner(Runner):
    space: NodeSpace
    schema: Schema
    recipe: Recipe
    output: str
    scorer: FitnessScorer
    settings: Mapping[str, Any]  # those in its jobs' keys
    data: Mapping[str, Examples]
    in_process: bool = True

    def __post_init__(self) -> None:
        self.is_private = self.scorer.is_own

    def identity(self) -> Mapping[str, Any]:
        return self._identity

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return {
            "runner": type(self).__name__,
            "versions": {"trainer": VERSION, "numba": numba.__version__, "numpy": np.__version__},
            "settings": self.settings,
            "schema": digest(self.schema.model_dump(mode="json")),
            "data": {
                split: fingerprint(own.features, own.targets) for split, own in self.data.items()
            },
        }

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            began = working_seconds()
            yield replace(self._perform(task, report), seconds=working_seconds() - began)

    @abstractmethod
    def _perform(self, task: Task, report: Report) -> Outcome: ...

    def _wiring(self, task: Task) -> Wiring:
        if task.job.weights is not None:
            return self.space.wiring(task.job.weights)
        return self.space.inherited(genome_of(task.job), None, Random(task.job.seed))

    def _loss(self, fitting: Fitting, split: str) -> float:
        data = self.data[split]
        return fitting.losses(data, spread(len(data.features), SCORED_ROWS))[0]

    def _model(self, wiring: Wiring) -> GraphModel:
        return GraphModel(self.schema, wiring, self.output)

    def _metrics(self, wiring: Wiring, data: Examples, rows: Rows = ALL) -> dict[str, float]:
        model = self._model(wiring)
        metrics = model.metrics(data, rows)
        return self.scorer.completed(metrics, lambda: model.answers(data, rows), _network(model))

    def _valid_metrics(self, wiring: Wiring) -> dict[str, float]:
        valid = self.data["valid"]
        return self._metrics(wiring, valid, spread(len(valid.features), SCORED_ROWS))


class FinalRunner(GraphRunner):
    """Goes on from the champion's weights, and keeps those of the best epoch on validation data."""

    def cost(self, job: Job) -> float:
        return genome_of(job).connections

    def _perform(self, task: Task, report: Report) -> Outcome:
        wiring, train, batch = self._wiring(task), self.data["train"], self.recipe.batch_size
        fitting, count = Fitting(pack([wiring]), self.recipe), len(train.features)
        schedule = Schedule.of(task.job).in_steps(epoch_steps := math.ceil(count / batch))
        best, best_fitness, steps = fitting.networks.weights.copy(), None, np.arange(0)
        curve: list[dict[str, float]] = []
        if task.snapshot:
            saved, (curve, best_fitness) = saving.load_snapshot(task.snapshot)
            fitting.restore([saved])
            best[:] = saved["best"]

        def snapshot() -> bytes:
            return saving.save_snapshot({**fitting.state(), "best": best}, [curve, best_fitness])

        def on_slice(share: float) -> None:
            done = len(curve) * epoch_steps + round(share * len(steps))
            report(task.key, done / schedule.end, snapshot)

        fitting.on_slice = on_slice
        if best_fitness is None:
            if task.job.weights is None:  # they were not kept
                fitting.learn(train, task.job.seed)
            best[:], best_fitness = fitting.networks.weights, self._standing(wiring, fitting)[1]
            fitting.mark()
        while (first := len(curve) * epoch_steps) < schedule.end:
            steps = np.arange(first, min(first + epoch_steps, int(schedule.end)))
            rows = draw(count, count, np.random.default_rng([task.job.seed, len(curve)]))
            shares = RATE_CUT * (1 - schedule.progress(steps))
            rates = self.recipe.learning_rate * np.where(self.recipe.anneal, shares, 1)
            [loss] = fitting.train(train, rows[: len(steps) * batch], rates.astype(np.float32))
            fitting.mark()
            valid_loss, fitness = self._standing(wiring, fitting)
            curve.append({"epoch": len(curve) + 1, "train_loss": loss, "valid_loss": valid_loss})
            if not np.isfinite([loss, valid_loss]).all():
                error = f"the loss was not finite in epoch {len(curve)}"
                return Outcome(task.key, failure=Failure.DIVERGED, error=error)
            if fitness > best_fitness:
                best[:], best_fitness = fitting.networks.weights, fitness

        model, valid = self._model(wiring.with_weights(best)), self.data["valid"]
        scored = model.metrics(valid), model.answers(valid), _network(model)
        metrics, answers = self.scorer.finished(*scored)
        model = replace(model, decision=answers.decision)
        outcome = outcome_of(task, model.wiring, self.scorer.rank(metrics), metrics)
        return replace(outcome, curve=curve, artifact=model.to_bytes())

    def _standing(self, wiring: Wiring, fitting: Fitting) -> tuple[float, float]:
        """The validation loss, and the fitness by which the best epoch is chosen."""
        loss = self._loss(fitting, "valid")
        if self.scorer.fitness == "loss":
            return loss, -loss
        trained = wiring.with_weights(fitting.networks.weights)
        fitness = self.scorer.rank(self._valid_metrics(trained))
        return loss, fitness if math.isfinite(fitness) else -math.inf


class TestRunner(GraphRunner):
    """Its one split is the test's or, for a run that has none, the validation's."""

    def _perform(self, task: Task, report: Report) -> Outcome:
        assert task.job.weights
        [(split, data)], model = self.data.items(), GraphModel.from_bytes(task.job.weights.read())
        scored = model.metrics(data), model.answers(data), _network(model)
        metrics, answers = self.scorer.finished(*scored, model.decision)
        return Outcome(task.key, test=metrics if split == "test" else {}, answers=answers)


def _network(model: GraphModel) -> Network:
    return Network(len(model.wiring.active), len(model.wiring.active), model.network_outputs)


def outcome_of(
    task: Task, wiring: Wiring, fitness: float, metrics: Mapping[str, float], seconds: float = 0.0
) -> Outcome:
    params = len(wiring.active)
    return Outcome(task.key, seconds, fitness, params, metrics, weights=wiring.to_bytes())


def genome_of(job: Job) -> NodeGraph:
    assert isinstance(job.genome, NodeGraph)
    return job.genome
