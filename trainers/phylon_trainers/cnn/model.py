"""A trained network, with all that it needs to answer for raw images.

It is stored as one safetensors file, whose header holds the genome and `Inputs` as JSON.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.size import Shape
from phylon.interfaces.family import Row
from phylon.utils.logs import log
from phylon_trainers.cnn import source as network_source
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.scoring import logits_of, score
from phylon_trainers.common import saving
from phylon_trainers.data.images import depth, files, lists, memory, pixels, portable, sources
from phylon_trainers.data.images.depth import STEPS_A_LEVEL
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.lists import Columns
from phylon_trainers.data.images.loading import fitted
from phylon_trainers.data.images.pictures import ImageSet, Label, Pictures, some
from phylon_trainers.data.images.pixels import with_channels
from phylon_trainers.export.bundle import Bundle
from phylon_trainers.export.model import ExportableModel
from phylon_trainers.export.portable import answer_rows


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

    def spec(self) -> dict[str, Any]:
        """Without an empty `reading`, which would change stored runs' job keys and model files."""
        return {name: value for name, value in asdict(self).items() if value != {}}

    @classmethod
    def fit(cls, train: ImageSet) -> Self:
        _, height, width, channels = train.images.shape
        sums, squares = np.zeros((2, channels))
        # Chunks need no copy of all the images, and whole numbers add up alike on every machine.
        for chunk in np.array_split(train.images, 1 + train.images.size // 2**22):
            for channel in range(channels):
                steps = (chunk[..., channel].ravel() * np.float32(STEPS_A_LEVEL)).astype(np.int64)
                sums[channel] += steps.sum() / STEPS_A_LEVEL
                squares[channel] += steps @ steps / STEPS_A_LEVEL**2
        total = len(train) * height * width
        mean = sums / total
        std = np.sqrt((squares / total - mean**2).clip(1e-2))
        statistics = mean.tolist(), std.tolist(), int(train.images.max())
        return cls(channels, height, width, train.classes, *statistics, train.reading)


@dataclass(frozen=True)
class CnnModel(ExportableModel):
    genome: BlockDag
    inputs: Inputs
    network: Network
    trained_on: str  # the fingerprint of its training images

    def to_bytes(self) -> bytes:
        header = {"genome": self.genome.spec(), "inputs": self.inputs.spec()}
        return saving.save(self._arrays(), header | {"trained_on": self.trained_on})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        genome, inputs = BlockDag.from_spec(header["genome"]), Inputs(**header["inputs"])
        network = Network(genome, inputs.shape, len(inputs.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return cls(genome, inputs, network.eval(), header["trained_on"])

    def predict(self, source: Any) -> list[Row]:
        found = self._load(self._find(source, labelled=False))
        rows = answer_rows(self.probabilities(self._logits(found)), self._about)
        return [{"input": name} | row for name, row in zip(found.names, rows, strict=True)]

    def outputs(self, source: Any) -> NDArray[np.float64]:
        return self.probabilities(self._logits(self._load(self._find(source, labelled=False))))

    def score(self, source: Any) -> dict[str, float]:
        pictures = self._find(source, labelled=True)
        found = self._load(pictures)
        found = fitted(found, pictures.where, self.inputs.channels, self.inputs.classes)
        log.info("Scoring %d images of %s.", len(found), pictures.where)
        return score(self._logits(found), torch.from_numpy(found.labels))

    def with_weights(self, weights: bytes) -> Self:
        return self.from_bytes(weights)

    @staticmethod
    def probabilities(logits: Tensor) -> NDArray[np.float64]:
        return logits.cpu().double().softmax(dim=1).numpy()

    @property
    def _sides(self) -> Sides:
        return self.inputs.height, self.inputs.width

    @property
    def _scale(self) -> Mapping[str, float] | None:
        """Only a model of deep images has one."""
        return self.inputs.reading.get("scale")

    @property
    def _about(self) -> dict[str, Any]:
        about = {**self.inputs.shape._asdict(), "classes": list(self.inputs.classes)}
        return about | ({"scale": self._scale} if self._scale else {})

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: t.cpu().numpy() for name, t in self.network.state_dict().items()}

    def bundle(self) -> Bundle:
        shape = (2, *self._sides, self.inputs.channels)
        return Bundle(
            network=network_source.write(self.genome, self.inputs.shape, len(self.inputs.classes)),
            weights=network_source.renamed(self._arrays()),
            example=np.zeros(shape, np.float32 if self._scale else np.uint8),
            about=self._about,
            readers=(files, pixels, depth, portable),
            needs=("numpy", "pillow", *(["tifffile", "imagecodecs"] if self._scale else [])),
        )

    def _find(self, source: Any, *, labelled: bool) -> Pictures:
        columns = Columns(trained=self.inputs.reading.get("columns"), classes=self.inputs.classes)
        if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
            return lists.read(source, columns, labelled=labelled)
        if not isinstance(source, str):
            return memory.read(source, labelled=labelled, sides=self._sides, deep=bool(self._scale))
        if labelled:
            return sources.held_out(source, "test", columns)
        return sources.unlabelled(source, columns)

    def _load(self, pictures: Pictures) -> ImageSet:
        found = pictures.load(self._sides, deep=bool(self._scale))
        found = replace(found, images=with_channels(found.images, self.inputs.channels))
        if self._scale:
            found = found.scaled(self._scale)
            _warn_of_other_range(found, self._scale)
        else:
            _warn_of_other_brightness(int(found.images.max()), self.inputs.brightest)
        return found

    def _logits(self, found: ImageSet) -> Tensor:
        return logits_of(self.network, torch.tensor(found.images))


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
