"""What workers do with a block DAG: train it as a candidate or as the champion, or test it."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np
import torch

from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.space import BlockSpace
from phylon.interfaces.jobs import Failure, Job, Outcome, Report, Runner, Task
from phylon.interfaces.schedule import Schedule
from phylon_trainers.cnn.inheritance import inherit
from phylon_trainers.cnn.model import CnnModel
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.recipe import Recipe
from phylon_trainers.cnn.scoring import logits_of
from phylon_trainers.cnn.training import Examples, StoppedError, Training, seed_of
from phylon_trainers.common import objective
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.clock import working_seconds
from phylon_trainers.common.hardware import Hardware, is_out_of_memory
from phylon_trainers.common.image_model import Inputs, probabilities, score
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.data.images.dataset import fingerprint
from phylon_trainers.data.images.pictures import ImageSet

# Part of every job's key. Raise it with any change that alters what a job gives.
VERSION = 2


@dataclass(eq=False)
class CnnRunner(Runner):
    space: BlockSpace
    inputs: Inputs
    scorer: FitnessScorer
    settings: Mapping[str, Any]  # those in its jobs' keys
    recipe: Recipe
    hardware: Hardware
    data: Mapping[str, ImageSet]

    def __post_init__(self) -> None:
        self.is_private = self.scorer.is_own
        self._fingerprints = {split: fingerprint(images) for split, images in self.data.items()}

    def identity(self) -> Mapping[str, Any]:
        return {
            "runner": type(self).__name__,
            "versions": {
                "trainer": VERSION,
                "torch": str(torch.__version__),
                "numba": numba.__version__,
            },
            "settings": self.settings,
            "hardware": self.hardware.identity(),
            "inputs": self.inputs.spec(),
            "data": self._fingerprints,
        }

    def cost(self, job: Job) -> float:
        if job.genome is None or self.space.excess(_genome(job)):
            return 0
        return self.space.measure(_genome(job)).cost

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            began = working_seconds()
            outcome = self._attempt(task, report)
            params = self.space.measure(_genome(task.job)).params if task.job.genome else None
            yield replace(outcome, params=params, seconds=working_seconds() - began)
            if self.hardware.device == "cuda":
                torch.cuda.empty_cache()  # other workers share the card

    @abstractmethod
    def _perform(self, task: Task, report: Report) -> Outcome: ...

    def _attempt(self, task: Task, report: Report) -> Outcome:
        if task.job.genome and (excess := self.space.excess(_genome(task.job))):
            return Outcome(task.key, failure=Failure.TOO_LARGE, error=excess)
        try:
            self._hardware_for(task.job).apply()  # a full card can refuse even this
            return self._perform(task, report)
        except StoppedError as stop:
            return Outcome(task.key, metrics=stop.metrics, failure=stop.failure, error=stop.reason)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return Outcome(task.key, failure=Failure.OUT_OF_MEMORY, error=f"out of memory: {error}")

    def _hardware_for(self, job: Job) -> Hardware:
        return self.hardware

    @cached_property
    def _tensors(self) -> dict[str, Examples]:
        """The data goes to a card once, and stays there as bytes. Otherwise it is not copied."""
        device = self.hardware.home_of(sum(each.images.nbytes for each in self.data.values()))

        def moved(images: ImageSet) -> Examples:
            pixels, weights = images.images, self.scorer.weights(images.labels)
            return Examples(
                pixels if device == "cpu" else torch.tensor(np.asarray(pixels), device=device),
                torch.from_numpy(images.labels).to(device),
                None if weights is None else torch.from_numpy(weights).to(device),
            )

        return {split: moved(images) for split, images in self.data.items()}

    def _begin(self, task: Task, recipe: Recipe) -> Training:
        network = Network(_genome(task.job), self.space.image, self.space.classes)
        # Not from the whole key: a thread count or an unreached cap must not redraw the weights.
        seed = seed_of(network.genome.hash, task.job.seed)
        network.initialise(seed, self.inputs.mean, self.inputs.std)
        if task.job.weights:
            self._inherit(network, task.job, CnnModel.from_bytes(task.job.weights.read()))
        network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        train, valid = self._tensors["train"], self._tensors["valid"]
        return Training(network, train, valid, recipe, task.job.seed, self._hardware_for(task.job))

    def _inherit(self, network: Network, job: Job, parent: CnnModel) -> None:
        """Weights from other images may not fit, and may have seen these ones' test split."""
        if parent.trained_on == self._fingerprints["train"]:
            origins = job.options.get("origins", range(len(network.genome.blocks)))
            inherit(network, parent.network, origins)

    def _train(self, task: Task, recipe: Recipe, report: Report) -> tuple[CnnModel, Training]:
        training = self._begin(task, recipe)
        if task.snapshot:
            training.restore(task.snapshot)
        for _ in training.steps():
            report(task.key, training.step / training.total_steps, training.snapshot)
        trained_on = self._fingerprints["train"]
        return CnnModel(_genome(task.job), self.inputs, training.network, trained_on), training

    def _as_candidate(self, task: Task, model: CnnModel, training: Training) -> Outcome:
        metrics = self.scorer.completed(
            training.metrics,
            lambda: self._answers(training.valid_logits(), "valid"),
            self._described(model),
        )
        return Outcome(
            task.key, 0.0, self.scorer.rank(metrics), None, metrics, curve=training.curve
        )

    def _described(self, model: CnnModel) -> objective.Network:
        size = self.space.measure(model.genome)
        return objective.Network(size.params, size.madds, model.network_outputs)

    def _answers(self, logits: torch.Tensor, split: str) -> Answers:
        return Answers(self.data[split].labels, probabilities(logits), self.inputs.classes)


class CandidateRunner(CnnRunner):
    """A job's options override its recipe."""

    def _perform(self, task: Task, report: Report) -> Outcome:
        model, training = self._train(task, replace(self.recipe, **task.job.options), report)
        outcome = self._as_candidate(task, model, training)
        return replace(outcome, metrics={**outcome.metrics, "early_loss": training.early_loss})


@dataclass(eq=False)
class InheritingRunner(CnnRunner):
    """Goes on from a parent's weights with the final recipe, and hands its own on.

    The options are `images` to train on, and `origins` for a child or `learn` for a learner.
    A learner is alone in its generation, and so has all the threads.
    """

    alone: Hardware

    # Of a child's batch and rates. With less noise, its gain shows in fewer images.
    CHILD_SHARE = 0.5
    FEWEST_STEPS = 4

    def cost(self, job: Job) -> float:
        return super().cost(job) * float(job.options["images"])

    def identity(self) -> Mapping[str, Any]:
        return {**super().identity(), "alone": self.alone.identity()}

    def _hardware_for(self, job: Job) -> Hardware:
        return self.alone if job.options.get("learn") else self.hardware

    def _perform(self, task: Task, report: Report) -> Outcome:
        options, count = task.job.options, len(self.data["train"])
        recipe = self.recipe if options.get("learn") else self.recipe.gentler(self.CHILD_SHARE)
        images = max(options["images"], self.FEWEST_STEPS * min(recipe.batch_size, count))
        recipe = recipe.lasting(images / count, count)
        model, training = self._train(task, recipe, report)
        return replace(self._as_candidate(task, model, training), weights=model.to_bytes())


class FinalRunner(CnnRunner):
    def _perform(self, task: Task, report: Report) -> Outcome:
        schedule = Schedule.of(task.job)
        recipe = self.recipe.lasting(schedule.decisions[0][1], len(self.data["train"]))
        model, training = self._train(task, replace(recipe, schedule=schedule), report)
        answers = self._answers(training.valid_logits(), "valid")
        metrics, answers = self.scorer.finished(training.metrics, answers, self._described(model))
        artifact = replace(model, decision=answers.decision).to_bytes()
        outcome = Outcome(task.key, 0.0, self.scorer.rank(metrics), None, metrics)
        outcome = replace(outcome, curve=training.curve)
        # A network that began with inherited weights passes them on. Any other starts anew.
        return replace(outcome, artifact=artifact, weights=artifact if task.job.weights else None)


class TestRunner(CnnRunner):
    """Its one split is the test's or, for a run that has none, the validation's."""

    def _perform(self, task: Task, report: Report) -> Outcome:
        assert task.job.weights
        [split], model = self.data, CnnModel.from_bytes(task.job.weights.read())
        model.network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        examples = self._tensors[split]
        logits = logits_of(model.network, examples.images, self.hardware.lanes)
        scored = (
            score(logits, examples.labels),
            self._answers(logits, split),
            self._described(model),
        )
        metrics, answers = self.scorer.finished(*scored, model.decision)
        return Outcome(task.key, test=metrics if split == "test" else {}, answers=answers)


def _genome(job: Job) -> BlockDag:
    assert isinstance(job.genome, BlockDag)
    return job.genome
