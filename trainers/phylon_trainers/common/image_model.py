"""What the models of all image families share: from raw images to a network, and to answers."""

import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from phylon.genomes.blocks.size import Shape
from phylon.interfaces.family import Row
from phylon.utils.logs import log
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.metrics import of_amounts, of_classes, of_labels
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images import (
    cached_decoding,
    depth,
    files,
    lists,
    mapped,
    memory,
    pixels,
    portable,
    sources,
)
from phylon_trainers.data.images.depth import STEPS_A_LEVEL
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.lists import Columns
from phylon_trainers.data.images.loading import fitted
from phylon_trainers.data.images.pictures import ImageSet, Label, Pictures, some
from phylon_trainers.export.bundle import Bundle
from phylon_trainers.export.model import ExportableModel
from phylon_trainers.export.portable import answer_rows

Output = Literal["softmax", "binary", "linear"]


@dataclass(frozen=True)
class Inputs:
    """What was learnt of the data, from the training split alone."""

    channels: int
    height: int
    width: int
    classes: Sequence[Label]
    mean: Sequence[float]
    std: Sequence[float]
    brightest: int
    reading: Mapping[str, Any] = field(default_factory=dict)  # of deep or listed images

    @property
    def shape(self) -> Shape:
        return Shape(self.channels, self.height, self.width)

    @property
    def targets(self) -> Mapping[str, Any]:
        """How a list's numbers or yes/no labels are read. Empty for classes."""
        found: Mapping[str, Any] = self.reading.get("columns", {}).get("targets", {})
        return found

    @property
    def output(self) -> Output:
        return "softmax" if not self.targets else "binary" if "labels" in self.targets else "linear"

    def answers(self, logits: Tensor, actual: NDArray[Any]) -> Answers:
        """A regression's logits are its targets."""
        classes = () if self.targets else self.classes
        return Answers(actual, self.outputs(logits), classes, self.targets.get("labels", ()))

    def outputs(self, logits: Tensor) -> NDArray[np.float64]:
        if self.output == "softmax":
            return probabilities(logits)
        return (logits.double().sigmoid() if self.output == "binary" else logits.double()).numpy()

    def metrics(self, logits: Tensor, actual: NDArray[Any]) -> dict[str, float]:
        if self.output == "softmax":
            return score(logits, torch.from_numpy(actual))
        found = logits.double().numpy()
        if self.output == "binary":
            return of_labels(actual.astype(int), found)
        errors = (found - actual) / self.reading["target_scales"]
        return of_amounts(actual, found, float((errors**2).mean()))

    def spec(self) -> dict[str, Any]:
        """Without an empty `reading`, which would change stored runs' job keys and model files."""
        return {name: value for name, value in asdict(self).items() if value != {}}

    @classmethod
    def fit(cls, train: ImageSet) -> Self:
        images = train.images
        _, height, width, channels = images.shape
        (sums, squares), brightest = np.zeros((2, channels)), []
        # Chunks need no copy of all the images, and whole numbers add up alike on every machine.
        for rows in np.array_split(range(len(images)), min(len(images), 1 + images.size // 2**22)):
            chunk = np.asarray(images[rows])
            brightest.append(chunk.max())
            for channel in range(channels):
                steps = (chunk[..., channel].ravel() * np.float32(STEPS_A_LEVEL)).astype(np.int64)
                sums[channel] += steps.sum() / STEPS_A_LEVEL
                squares[channel] += steps @ steps / STEPS_A_LEVEL**2
        total = len(train) * height * width
        mean = sums / total
        std = np.sqrt((squares / total - mean**2).clip(1e-2))
        statistics = mean.tolist(), std.tolist(), int(max(brightest))
        return cls(channels, height, width, train.classes, *statistics, train.reading)


class ImageModel(ExportableModel):
    inputs: Inputs
    decision: Decision

    @abstractmethod
    def logits(self, images: mapped.Images) -> Tensor: ...

    def predict(self, source: Any) -> list[Row]:
        names, _, logits = self._answered(source, labelled=False)
        rows = answer_rows(self.decision.calibrated(self.inputs.outputs(logits)), self._about)
        return [{"input": name} | row for name, row in zip(names, rows, strict=True)]

    def outputs(self, source: Any) -> NDArray[np.float64]:
        return self.decision.calibrated(self.network_outputs(source))

    def chosen(self, outputs: NDArray[np.float64]) -> NDArray[np.int64]:
        return self.decision.chosen(outputs)

    def network_outputs(self, source: Any) -> NDArray[np.float64]:
        return self.inputs.outputs(self._answered(source, labelled=False)[2])

    def score(self, source: Any) -> dict[str, float]:
        _, actual, logits = self._answered(source, labelled=True)
        answers = self.inputs.answers(logits, actual).under(self.decision)
        return self.inputs.metrics(logits, actual) | answers.metrics()

    def _bundle(self, network: str, weights: Mapping[str, NDArray[Any]], *needs: str) -> Bundle:
        shape = (2, *self._sides, self.inputs.channels)
        bundle = Bundle(
            network=network,
            weights=weights,
            example=np.zeros(shape, np.float32 if self._scale else np.uint8),
            about=self._about,
            readers=(files, pixels, depth, portable),
            needs=("numpy", "pillow", *(["tifffile", "imagecodecs"] if self._scale else [])),
            network_needs=needs,
        )
        return bundle.calibrated(self.decision.factors)

    @property
    def _sides(self) -> Sides:
        return self.inputs.height, self.inputs.width

    @property
    def _scale(self) -> Mapping[str, float] | None:
        """Only a model of deep images has one."""
        return self.inputs.reading.get("scale")

    @property
    def _about(self) -> dict[str, Any]:
        about: dict[str, Any] = self.inputs.shape._asdict()
        if targets := self.inputs.targets:
            about["targets"] = [each["name"] for each in targets["columns"]]
            about |= {"labels": targets["labels"]} if "labels" in targets else {}
        else:
            about["classes"] = list(self.inputs.classes)
            about |= self.decision.about(self.inputs.classes)
        return about | ({"scale": self._scale} if self._scale else {})

    def _answered(
        self, source: Any, *, labelled: bool
    ) -> tuple[Sequence[int | str], NDArray[Any], Tensor]:
        """The images' names, labels or targets, and logits."""
        pictures = self._find(source, labelled=labelled)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            found = self._load(pictures, Cache(Path(folder)))
            if labelled:
                found = fitted(found, pictures.where, self.inputs.channels, self.inputs.classes)
                log.info("Scoring %d images of %s.", len(found), pictures.where)
            names, actual, logits = found.names, found.actual, self.logits(found.images)
            del found  # Windows cannot remove a file that is mapped
        return names, actual, logits

    def _find(self, source: Any, *, labelled: bool) -> Pictures:
        columns = Columns(trained=self.inputs.reading.get("columns"), classes=self.inputs.classes)
        if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
            return lists.read(source, columns, labelled=labelled)
        if not isinstance(source, str):
            return memory.read(source, labelled=labelled, sides=self._sides, deep=bool(self._scale))
        if labelled:
            return sources.held_out(source, "test", columns)
        return sources.unlabelled(source, columns)

    def _load(self, pictures: Pictures, cache: Cache) -> ImageSet:
        found = cached_decoding.load(pictures, self._sides, bool(self._scale), cache)
        found = replace(found, images=mapped.with_channels(found.images, self.inputs.channels))
        if self._scale:
            found = found.scaled(self._scale)
            _warn_of_other_range(found, self._scale)
        else:
            brightest = max(int(image.max()) for image in found.images)
            _warn_of_other_brightness(brightest, self.inputs.brightest)
        return found


def probabilities(logits: Tensor) -> NDArray[np.float64]:
    return logits.cpu().double().softmax(dim=1).numpy()


def score(logits: Tensor, labels: Tensor) -> dict[str, float]:
    logits, labels = logits.cpu(), labels.cpu()
    losses = functional.cross_entropy(logits, labels, reduction="none").double().numpy()
    metrics = of_classes(labels.numpy(), logits.argmax(dim=1).numpy(), losses)
    with np.errstate(invalid="ignore"):  # the engine stores NaN as a divergence
        return metrics | {"loss_std": float(losses.std())}


def _warn_of_other_brightness(found: int, known: int) -> None:
    if found > 4 * known or known > 8 * found:
        log.warning(
            "These pixels reach %d, and those of the training images reached %d. Predictions "
            "are poor if the two are on different scales.",
            found,
            known,
        )


def _warn_of_other_range(found: ImageSet, scale: Mapping[str, float]) -> None:
    if scale["black"] and found.is_eight_bit.any():
        log.warning(
            "Some of these images have 8 bits, and the training images had values from %g to %g. "
            "0 to 255 is taken to stand for that range; if it does not, predictions are poor.",
            scale["black"],
            scale["white"],
        )
    # Scaling has made the training range 0 to 255. These have no pixel near it.
    far = [
        name
        for name, image in zip(found.names, found.images, strict=True)
        if not ((image > -128) & (image < 384)).any()
    ]
    if far:
        log.warning(
            "The values of the training images ran mostly from %g to %g, and those of %s lie far "
            "outside that. Predictions are poor if the two are on different scales.",
            scale["low"],
            scale["high"],
            some(far),
        )
