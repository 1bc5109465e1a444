"""The jobs: a candidate's head on the search's sample, the final head, and the test.

Only fine-tuning has snapshots. A resumed job finds the features in the cache.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, cast

import numpy as np
import scipy
import torch
from numpy.typing import NDArray

from phylon.genomes.backbones.genome import BackboneSet, Input
from phylon.genomes.backbones.space import BackboneSpace
from phylon.interfaces.jobs import Failure, Job, Outcome, Report, Runner, Task
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.image_model import Inputs
from phylon_trainers.common.loss import Loss
from phylon_trainers.common.objective import FitnessScorer, Network
from phylon_trainers.pretrained import threads
from phylon_trainers.pretrained.backbones import VERSIONS
from phylon_trainers.pretrained.chunks import Chunks
from phylon_trainers.pretrained.examples import Examples
from phylon_trainers.pretrained.features import Extractor, Piece
from phylon_trainers.pretrained.head import FittedHead, HeadFitter
from phylon_trainers.pretrained.model import PretrainedModel

NOT_FINITE = "a backbone gave features that were not finite"
# For each weight of a model: the work of storing it, reading it back and giving it to MLflow.
SAVING_SECONDS = 1e-7


@dataclass(eq=False)
class PretrainedRunner(Runner):
    space: BackboneSpace
    extractor: Extractor
    fitter: HeadFitter
    examples: Examples
    inputs: Inputs
    scorer: FitnessScorer
    decisive: Mapping[str, Any]  # the settings and the data's fingerprints

    in_process = True  # the images and their features are in this machine's cache

    def __post_init__(self) -> None:
        self.is_private = self.scorer.is_own

    def identity(self) -> Mapping[str, Any]:
        weights = {name: each.sha256 for name, each in self.extractor.backbones.weights.items()}
        libraries = {"numpy": np.__version__, "scipy": scipy.__version__}
        versions = VERSIONS | libraries | weights
        return {
            "runner": f"pretrained.{type(self).__name__}",
            "versions": versions,
            **self.decisive,
        }

    def _inputs(self, jobs: Sequence[Job]) -> list[Input]:
        return [
            *dict.fromkeys(e for job in jobs if not self._excess(job) for e in _genome(job).inputs)
        ]

    def _missing(self, jobs: Sequence[Job], *sets: Chunks | None) -> list[Piece]:
        inputs = self._inputs(jobs)
        return [piece for each in sets if each for piece in self.extractor.missing(inputs, each)]

    def _excess(self, job: Job) -> str | None:
        return self.space.excess(_genome(job))

    def _prepare(self, tasks: Sequence[Task], pieces: Sequence[Piece], report: Report) -> None:
        """The tasks share this work, and the first one keeps its snapshots."""
        inputs, tuner = self._inputs([task.job for task in tasks]), self.extractor.tuner
        untuned, done = [*filter(tuner.is_missing, inputs)], 0

        def on_progress(fraction: float, snapshot: Callable[[], bytes] = bytes) -> None:
            for task in tasks:
                own = snapshot if task is tasks[0] else bytes
                report(task.key, 0.9 * (done + fraction) / (len(untuned) + 1), own)

        self.extractor.keep_only(inputs)
        self.fitter.keep_only({*inputs})
        for each in untuned:
            tuner.trunk(each, tasks[0].snapshot, on_progress)
            done += 1
        self.extractor.compute(pieces, on_progress)
        taps = dict.fromkeys(tap for task in tasks for tap in _genome(task.job).taps)
        list(threads.mapped(self.extractor.lanes, self.fitter.prepare, taps))

    def _finished(
        self,
        model: PretrainedModel,
        logits: torch.Tensor,
        actual: NDArray[Any],
        decision: Decision | None = None,
    ) -> tuple[dict[str, float], Answers]:
        network = Network(*self.space.size(model.genome), model.network_outputs)
        metrics, answers = self.inputs.metrics(logits, actual), self.inputs.answers(logits, actual)
        return self.scorer.finished(metrics, answers, network, decision)

    def _outcome(self, task: Task, metrics: Mapping[str, float] | None) -> Outcome:
        if metrics is None:
            return Outcome(task.key, failure=Failure.DIVERGED, error=NOT_FINITE)
        params = self.space.size(_genome(task.job)).params
        return Outcome(task.key, 0.0, self.scorer.rank(metrics), params, metrics)

    def _model(self, head: FittedHead) -> PretrainedModel:
        return PretrainedModel.of(head, self.extractor, self.inputs)


class SearchRunner(PretrainedRunner):
    _head_seconds = 0.0

    def seconds(self, jobs: Sequence[Job]) -> float:
        pieces = self._missing(jobs, self.examples.sample, self.examples.valid)
        heads = math.ceil(len(jobs) / self.extractor.lanes) * self._head_seconds
        tuner = self.extractor.tuner
        tuning = sum(map(tuner.seconds, filter(tuner.is_missing, self._inputs(jobs))))
        return tuning + self.extractor.seconds(pieces) + heads

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            if excess := self._excess(task.job):
                yield Outcome(task.key, failure=Failure.TOO_LARGE, error=excess)
        tasks, began = [task for task in tasks if not self._excess(task.job)], monotonic()
        sets, lanes = (self.examples.sample, self.examples.valid), self.extractor.lanes
        self._prepare(tasks, self._missing([task.job for task in tasks], *sets), report)
        shared = (monotonic() - began) * lanes / max(1, len(tasks))

        def fit(task: Task) -> tuple[FittedHead | None, float]:
            began = monotonic()
            return self.fitter.fit(_genome(task.job), 0, Loss.calibration), monotonic() - began

        with closing(threads.mapped(lanes, fit, tasks)) as heads:
            for task, (head, seconds) in zip(tasks, heads, strict=True):
                self._head_seconds = seconds
                outcome = self._outcome(task, self._metrics(head) if head else None)
                yield replace(outcome, seconds=shared + seconds)

    def _metrics(self, head: FittedHead) -> dict[str, float]:
        """The model is made only if a user's fitness function asks for its outputs."""
        scored = torch.from_numpy(head.logits), self.examples.judged.actual
        size = self.space.size(head.genome)
        network = Network(*size, lambda source: self._model(head).network_outputs(source))
        metrics = self.scorer.completed(
            self.inputs.metrics(*scored), lambda: self.inputs.answers(*scored), network
        )
        return metrics | {"madds": float(size.madds)}


class FinalRunner(PretrainedRunner):
    """Its epochs are the share of the images beyond the sample that the head learns from too."""

    def seconds(self, jobs: Sequence[Job]) -> float:
        return self.extractor.seconds(self._missing(jobs, self.examples.rest))

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            began, genome, examples = monotonic(), _genome(task.job), self.examples
            more = math.ceil(min(1, task.job.options["epochs"]) * len(examples.rest))
            pieces = self._missing([task.job], examples.sample, examples.valid)
            pieces += self.extractor.missing(genome.inputs, examples.rest, more)
            self._prepare([task], pieces, report)
            metrics, artifact = None, None
            if head := self._fit(genome, more):
                model, logits = self._model(head), torch.from_numpy(head.logits)
                metrics, answers = self._finished(model, logits, examples.judged.actual)
                artifact = replace(model, decision=answers.decision).to_bytes()
            outcome = self._outcome(task, metrics)
            yield replace(outcome, artifact=artifact, seconds=monotonic() - began)

    def _fit(self, genome: BackboneSet, more: int) -> FittedHead | None:
        def fit(genome: BackboneSet) -> FittedHead | None:
            return self.fitter.fit(genome, more, Loss.cautious_calibration)

        [head] = threads.mapped(1, fit, [genome])
        return head


@dataclass(eq=False)
class TestRunner(PretrainedRunner):
    """Without a test split, it gives the answers that the model had in the validation."""

    test: tuple[Chunks, NDArray[Any]] | None  # with their labels or targets

    def seconds(self, jobs: Sequence[Job]) -> float:
        """For the one that would take longest."""

        def of(job: Job) -> float:
            saving = SAVING_SECONDS * self.space.size(_genome(job)).params
            return saving + self.extractor.seconds(self._missing([job], self.test and self.test[0]))

        return max((of(job) for job in jobs if not self._excess(job)), default=0.0)

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            assert task.job.weights
            model = PretrainedModel.from_bytes(task.job.weights.read())
            yield self._tested(replace(task, job=Job(model.genome, 0)), model, report)

    def _tested(self, task: Task, model: PretrainedModel, report: Report) -> Outcome:
        if not self.test:
            answers = self.inputs.answers(torch.tensor(model.held_out), self.examples.judged.actual)
            return Outcome(task.key, answers=answers.under(model.decision))
        genome, (chunks, actual) = model.genome, self.test
        self.extractor.compute(
            self._missing([task.job], chunks), lambda f: report(task.key, f, bytes)
        )
        head = model.head()

        def answer(at: int) -> torch.Tensor:
            found = (
                self.extractor.features(*tap, chunks, range(at, at + 1)) for tap in genome.taps
            )
            return cast(torch.Tensor, head(list(map(torch.from_numpy, found))))

        logits = torch.cat(list(threads.mapped(self.extractor.lanes, answer, range(len(chunks)))))
        metrics, answers = self._finished(model, logits, actual, model.decision)
        return Outcome(task.key, test=metrics, answers=answers)


def _genome(job: Job) -> BackboneSet:
    assert isinstance(job.genome, BackboneSet)
    return job.genome
