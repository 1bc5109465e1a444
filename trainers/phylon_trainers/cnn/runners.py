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
from phylon_trainers.cnn.inheritance import inherit, recalibrate
from phylon_trainers.cnn.model import CnnModel
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.recipe import SCORING_SHARE, Recipe
from phylon_trainers.cnn.scoring import batch_of, logits_of
from phylon_trainers.cnn.stem import whitening_filters
from phylon_trainers.cnn.training import Examples, StoppedError, Training, seed_of
from phylon_trainers.common import objective
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.clock import working_seconds
from phylon_trainers.common.decision import fitted_scale
from phylon_trainers.common.hardware import Hardware, is_out_of_memory
from phylon_trainers.common.image_model import Inputs, probabilities, score
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.data.images.dataset import fingerprint
from phylon_trainers.data.images.pictures import ImageSet

# Part of every job's key. Raise it with any change that alters what a job gives.
VERSION = 6
CALIBRATION_IMAGES = 128  # from which a pruned child is refitted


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
        if job.genome is None or self._excess(job):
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
        if task.job.genome and (excess := self._excess(task.job)):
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

    def _excess(self, job: Job) -> str | None:
        return self.space.excess(_genome(job))

    def _hardware_for(self, job: Job) -> Hardware:
        return self.hardware

    @cached_property
    def _stem_filters(self) -> torch.Tensor:
        return whitening_filters(self.data["train"].images, self.inputs.std)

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

    def _model(self, job: Job, parent: CnnModel | None) -> CnnModel:
        network = Network(_genome(job), self.space.image, self.space.classes)
        # Not from the whole key: a thread count or an unreached cap must not redraw the weights.
        seed = seed_of(network.genome.hash, job.seed)
        network.initialise(seed, self.inputs.mean, self.inputs.std)
        if parent:
            origins = job.options.get("origins", range(len(network.blocks)))
            inherit(network, parent.network, origins, self._calibration_images().cpu())
        elif network.genome.whiten:
            network.stem.load_state_dict({"weight": self._stem_filters})
        model = CnnModel(
            _genome(job), self.inputs, self._placed(network), self._fingerprints["train"]
        )
        # New weights need the full rate, however long the others have trained.
        params = self.space.measure(model.genome).params
        if parent and params <= self.space.measure(parent.genome).params:
            return replace(model, epochs_past_cap=parent.epochs_past_cap)
        return model

    def _calibration_images(self) -> torch.Tensor:
        train = self._tensors["train"]
        return batch_of(train.images, torch.arange(len(train.labels))[:CALIBRATION_IMAGES])

    def _placed(self, network: Network) -> Network:
        return network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]

    def _parent(self, job: Job) -> CnnModel | None:
        """Weights from other images may not fit, and may have seen these ones' test split."""
        model = CnnModel.from_bytes(job.weights.read()) if job.weights else None
        return model if model and model.trained_on == self._fingerprints["train"] else None

    def _lasting(self, epochs: float, model: CnnModel) -> Recipe:
        """The full rate would undo much of what a pruned network learned before."""
        return self.recipe.lasting(epochs, len(self.data["train"]), model.epochs_past_cap)

    def _train(self, task: Task, model: CnnModel, recipe: Recipe, report: Report) -> Training:
        job, train, valid = task.job, self._tensors["train"], self._tensors["valid"]
        recipe = recipe.scaled(model.genome.training)
        training = Training(model.network, train, valid, recipe, job.seed, self._hardware_for(job))
        if task.snapshot:
            training.restore(task.snapshot)
        for _ in training.steps():
            report(task.key, training.step / training.total_steps, training.snapshot)
        return training

    def _as_candidate(self, task: Task, model: CnnModel, logits: torch.Tensor) -> Outcome:
        metrics = self.scorer.completed(
            score(logits, self._tensors["valid"].labels),
            lambda: self._answers(logits, "valid"),
            self._described(model),
        )
        return Outcome(task.key, 0.0, self.scorer.rank(metrics), None, metrics)

    def _described(self, model: CnnModel) -> objective.Network:
        size = self.space.measure(model.genome)
        madds = size.madds * (2 if model.network.mirrors else 1)
        return objective.Network(size.params, madds, model.network_outputs)

    def _answers(self, logits: torch.Tensor, split: str) -> Answers:
        return Answers(self.data[split].labels, probabilities(logits), self.inputs.classes)


class CandidateRunner(CnnRunner):
    """A job's options override its recipe."""

    def _perform(self, task: Task, report: Report) -> Outcome:
        model = self._model(task.job, self._parent(task.job))
        training = self._train(task, model, replace(self.recipe, **task.job.options), report)
        outcome = self._as_candidate(task, model, training.valid_logits())
        metrics = {**outcome.metrics, "early_loss": training.early_loss}
        return replace(outcome, metrics=metrics, curve=training.curve)


@dataclass(eq=False)
class InheritingRunner(CnnRunner):
    """Goes on from a parent's weights with the final recipe, and hands its own on.

    The options are the `images` to train on, the recipe's `part`, the `origins` of a child's
    blocks, and `may_pass_caps` for one that cannot become the champion. A job with no images is
    only scored. One that trains is alone in its generation, and so has all the threads.
    """

    alone: Hardware

    FEWEST_STEPS = 4

    def cost(self, job: Job) -> float:
        scored = len(self.data["valid"]) + 3 * CALIBRATION_IMAGES * (not job.options["images"])
        return super().cost(job) * float(job.options["images"] + SCORING_SHARE * scored)

    def epoch_cost(self, job: Job) -> float:
        return self.cost(job) / len(self.data["train"])

    def identity(self) -> Mapping[str, Any]:
        return {**super().identity(), "alone": self.alone.identity()}

    def _excess(self, job: Job) -> str | None:
        return None if job.options.get("may_pass_caps") else super()._excess(job)

    def _hardware_for(self, job: Job) -> Hardware:
        return self.alone if job.options["images"] else self.hardware

    def _perform(self, task: Task, report: Report) -> Outcome:
        if not (images := task.job.options["images"]):
            return self._untrained(task)
        count = len(self.data["train"])
        epochs = max(images, self.FEWEST_STEPS * min(self.recipe.batch_size, count)) / count
        model = self._model(task.job, self._parent(task.job))
        part = task.job.options.get("part")
        recipe = self.recipe.as_part(part, epochs, count) if part else self._lasting(epochs, model)
        training = self._train(task, model, recipe, report)
        if task.job.options.get("may_pass_caps") or model.epochs_past_cap:
            model = replace(model, epochs_past_cap=model.epochs_past_cap + epochs)
        outcome = self._as_candidate(task, model, training.valid_logits())
        return replace(outcome, curve=training.curve, weights=model.to_bytes())

    def _untrained(self, task: Task) -> Outcome:
        parent = self._parent(task.job)
        assert parent
        model = self._model(task.job, parent)
        images = self._calibration_images().to(self.hardware.device)
        recalibrate(model.network, self._placed(parent.network), images)
        logits = logits_of(model.network, self._tensors["valid"].images)
        return replace(self._as_candidate(task, model, logits), weights=model.to_bytes())


@dataclass(eq=False)
class FinalRunner(CnnRunner):
    may_mirror: bool  # if the model then stays within its cap on multiply-adds

    def _perform(self, task: Task, report: Report) -> Outcome:
        schedule, model = Schedule.of(task.job), self._model(task.job, self._parent(task.job))
        recipe = self._lasting(schedule.decisions[0][1], model)
        fits = 2 * self.space.measure(_genome(task.job)).madds <= self.space.caps.madds
        recipe = replace(recipe, schedule=schedule, mirror_average=self.may_mirror and fits)
        training = self._train(task, model, recipe, report)
        # Label smoothing leaves a network less certain than it should be.
        logits, labels = training.valid_logits().cpu(), self.data["valid"].labels
        scale = fitted_scale(logits.double().numpy(), labels, self.scorer.weights(labels))
        model.network.scale, logits = scale, scale * logits
        answers, described = self._answers(logits, "valid"), self._described(model)
        scores = score(logits, torch.from_numpy(labels))
        metrics, answers = self.scorer.finished(scores, answers, described)
        metrics = {**metrics, "madds": described.madds}
        # Its cycle is over, so a later training of this model begins a new one.
        artifact = replace(model, decision=answers.decision, epochs_past_cap=0.0).to_bytes()
        outcome = Outcome(task.key, 0.0, self.scorer.rank(metrics), None, metrics)
        outcome = replace(outcome, curve=training.curve)
        # A network that began with inherited weights passes them on. Any other starts anew.
        return replace(outcome, artifact=artifact, weights=artifact if task.job.weights else None)


class TestRunner(CnnRunner):
    """Its one split is the test's or, for a run that has none, the validation's."""

    def _perform(self, task: Task, report: Report) -> Outcome:
        assert task.job.weights
        [split], model = self.data, CnnModel.from_bytes(task.job.weights.read())
        examples = self._tensors[split]
        logits = logits_of(self._placed(model.network), examples.images, self.hardware.lanes)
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
