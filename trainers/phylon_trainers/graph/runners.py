"""The jobs on node graphs: what all share, the final training, and its pace."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Any

import numba
import numpy as np
import safetensors.numpy

from phylon.genomes.nodes.genome import NodeGraph, Wiring
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.jobs import Failure, Outcome, Report, Runner, Task
from phylon.utils.hashing import digest
from phylon_trainers.common.clock import working_seconds
from phylon_trainers.common.objective import FitnessScorer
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

    def _wiring(self, task: Task) -> Wiring:
        if task.job.weights is not None:
            return self.space.wiring(task.job.weights)
        return self.space.inherited(genome_of(task), None, Random(task.job.seed))

    def _begin(self, task: Task) -> tuple[Wiring, Fitting]:
        wiring = self._wiring(task)
        return wiring, Fitting(pack([wiring]), self.recipe)

    def _loss(self, fitting: Fitting, split: str) -> float:
        data = self.data[split]
        return fitting.losses(data, spread(len(data.features), SCORED_ROWS))[0]

    def _model(self, wiring: Wiring) -> GraphModel:
        return GraphModel(self.schema, wiring, self.output)

    def _metrics(self, wiring: Wiring, data: Examples, rows: Rows = ALL) -> dict[str, float]:
        model, size = self._model(wiring), len(wiring.active)
        metrics = model.metrics(data, rows)
        return self.scorer.completed(
            metrics, lambda: model.answers(data, rows).candidate(metrics, size, size, model.outputs)
        )

    def _valid_metrics(self, wiring: Wiring) -> dict[str, float]:
        valid = self.data["valid"]
        return self._metrics(wiring, valid, spread(len(valid.features), SCORED_ROWS))


class FinalRunner(GraphRunner):
    """Goes on from the champion's weights, and keeps those of the best epoch on validation data."""

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            began = working_seconds()
            yield replace(self._polish(task, report), seconds=working_seconds() - began)

    def _polish(self, task: Task, report: Report) -> Outcome:
        (wiring, fitting), train = self._begin(task), self.data["train"]
        epochs, count = task.job.options["epochs"], len(train.features)
        losses = np.zeros((math.ceil(epochs) + 1, 3))  # by epoch; row 0 is before the first
        best, epoch = fitting.networks.weights.copy(), -1
        if task.snapshot:
            saved = safetensors.numpy.load(task.snapshot)
            fitting.restore([saved])
            losses[:], best[:], epoch = saved["losses"], saved["best"], saved["epoch"].item()

        def snapshot() -> bytes:
            own = {"losses": losses, "best": best, "epoch": np.array([epoch])}
            return safetensors.numpy.save({**fitting.state(), **own})

        def pause(share: float) -> None:
            report(task.key, max(0, epoch + share * min(1, epochs - epoch)) / epochs, snapshot)

        fitting.pause = pause
        if epoch < 0:
            if task.job.weights is None:  # they were not kept
                fitting.learn(train, task.job.seed)
            best[:], losses[0, 1:] = fitting.networks.weights, self._standing(wiring, fitting)
            fitting.mark()
            epoch = 0
        while epoch < epochs:
            end = min(epoch + 1, epochs)
            rng = np.random.default_rng([task.job.seed, epoch])
            rows = draw(count, math.ceil(count * (end - epoch)), rng)
            shares = [RATE_CUT * (1 - at / epochs) for at in (epoch, end)]
            rates = fitting.rates(rows, *(shares if self.recipe.anneal else (1, 1)))
            [train_loss] = fitting.train(train, rows, rates)
            fitting.mark()
            epoch += 1
            losses[epoch] = train_loss, *self._standing(wiring, fitting)
            if not np.isfinite(losses[epoch, :2]).all():
                error = f"the loss was not finite in epoch {epoch}"
                return Outcome(task.key, failure=Failure.DIVERGED, error=error)
            if losses[epoch, 2] > losses[:epoch, 2].max():
                best[:] = fitting.networks.weights

        model = self._model(wiring.with_weights(best))
        metrics = self._metrics(model.wiring, self.data["valid"])
        shown = "test" if "test" in self.data else "valid"
        test = self._metrics(model.wiring, self.data["test"]) if shown == "test" else {}
        return Outcome(
            task.key,
            fitness=self.scorer.rank(metrics),
            params=len(wiring.active),
            metrics=metrics,
            test=self.scorer.reported(test),
            answers=model.answers(self.data[shown]).digest(shown),
            curve=[
                {"epoch": epoch, "train_loss": train_loss, "valid_loss": valid_loss}
                for epoch, (train_loss, valid_loss, _) in enumerate(losses[1:].tolist(), 1)
            ],
            weights=model.wiring.to_bytes(),
            artifact=model.to_bytes(),
        )

    def _standing(self, wiring: Wiring, fitting: Fitting) -> tuple[float, float]:
        """The validation loss, and the fitness by which the best epoch is chosen."""
        loss = self._loss(fitting, "valid")
        if self.scorer.fitness == "loss":
            return loss, -loss
        fitness = self.scorer.rank(
            self._valid_metrics(wiring.with_weights(fitting.networks.weights))
        )
        return loss, fitness if math.isfinite(fitness) else -math.inf


class PaceRunner(GraphRunner):
    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        train = self.data["train"]
        rows = draw(len(train.features), min(len(train.features), 20_000), np.random.default_rng(0))
        for task in tasks:
            _, fitting = self._begin(task)
            began = working_seconds()
            fitting.train(train, rows, fitting.rates(rows, 0, 0))
            trained = working_seconds()
            self._loss(fitting, "valid")
            scoring = working_seconds() - trained
            seconds = (trained - began) * len(train.features) / len(rows) + scoring
            yield Outcome(task.key, metrics={"epoch_seconds": max(seconds, 1e-6)})


def genome_of(task: Task) -> NodeGraph:
    assert isinstance(task.job.genome, NodeGraph)
    return task.job.genome
