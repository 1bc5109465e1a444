"""A trained network, with all that it needs to answer for raw images.

It is stored as one safetensors file, whose header holds the genome and `Inputs` as JSON.
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from phylon.engine.trainer import Row
from phylon.genomes.block_dag import BlockDag
from phylon.genomes.block_size import Shape
from phylon_trainers import weights_file
from phylon_trainers.cnn import source as network_source
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.scoring import logits_of, score
from phylon_trainers.export import mlflow_model
from phylon_trainers.export.bundle import Bundle
from phylon_trainers.export.portable import answer_rows
from phylon_trainers.images import memory, pixels, portable, sources
from phylon_trainers.images.dataset import fitted
from phylon_trainers.images.pictures import ImageSet, Label
from phylon_trainers.images.pixels import Pixels, Sides, with_channels

log = logging.getLogger("phylon")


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

    @property
    def shape(self) -> Shape:
        return Shape(self.channels, self.height, self.width)

    @classmethod
    def fit(cls, train: ImageSet) -> Self:
        _, height, width, channels = train.images.shape
        # Histograms are exact, and need no copy of the images in floats.
        counts = np.zeros((channels, 256), np.int64)
        for chunk in np.array_split(train.images, 1 + train.images.size // 2**22):
            counts += [np.bincount(chunk[..., c].ravel(), minlength=256) for c in range(channels)]
        levels, total = np.arange(256), counts[0].sum()
        mean = counts @ levels / total
        std = np.sqrt((counts @ levels**2 / total - mean**2).clip(1e-2))
        brightest = int(counts.nonzero()[1].max())
        return cls(channels, height, width, train.classes, mean.tolist(), std.tolist(), brightest)


@dataclass(frozen=True)
class CnnModel:
    genome: BlockDag
    inputs: Inputs
    network: Network
    trained_on: str  # the fingerprint of its training images

    def to_bytes(self) -> bytes:
        header = {"genome": self.genome.spec(), "inputs": asdict(self.inputs)}
        return weights_file.save(self._arrays(), header | {"trained_on": self.trained_on})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = weights_file.load(content)
        genome, inputs = BlockDag.from_spec(header["genome"]), Inputs(**header["inputs"])
        network = Network(genome, inputs.shape, len(inputs.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return cls(genome, inputs, network.eval(), header["trained_on"])

    def predict(self, source: Any) -> list[Row]:
        found = self._unlabelled(source)
        rows = answer_rows(self.probabilities(self._logits(found.images)), self._about)
        return [{"input": name} | row for name, row in zip(found.names, rows, strict=True)]

    def outputs(self, source: Any) -> NDArray[np.float64]:
        return self.probabilities(self._logits(self._unlabelled(source).images))

    def score(self, source: Any) -> dict[str, float]:
        pictures = (
            sources.held_out(source, "test")
            if isinstance(source, str)
            else memory.read(source, labelled=True, sides=self._sides)
        )
        found = pictures.load(self._sides)
        found = fitted(found, pictures.where, self.inputs.channels, self.inputs.classes)
        log.info("Scoring %d images of %s.", len(found), pictures.where)
        return score(self._logits(found.images), torch.from_numpy(found.labels))

    def with_weights(self, weights: bytes) -> Self:
        return self.from_bytes(weights)

    def export(self, format: str, stem: str) -> dict[str, bytes]:
        return self._bundle().files(format, stem)

    def save_for_mlflow(self, folder: Path) -> None:
        mlflow_model.save(self._bundle(), folder)

    @staticmethod
    def probabilities(logits: Tensor) -> NDArray[np.float64]:
        return logits.cpu().double().softmax(dim=1).numpy()

    @property
    def _sides(self) -> Sides:
        return self.inputs.height, self.inputs.width

    @property
    def _about(self) -> dict[str, Any]:
        return {**self.inputs.shape._asdict(), "classes": list(self.inputs.classes)}

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: t.cpu().numpy() for name, t in self.network.state_dict().items()}

    def _bundle(self) -> Bundle:
        return Bundle(
            network=network_source.write(self.genome, self.inputs.shape, len(self.inputs.classes)),
            weights=network_source.renamed(self._arrays()),
            example=np.zeros((2, *self._sides, self.inputs.channels), np.uint8),
            about=self._about,
            readers=(pixels, portable),
            needs=("numpy", "pillow"),
        )

    def _unlabelled(self, source: Any) -> ImageSet:
        pictures = (
            sources.unlabelled(source)
            if isinstance(source, str)
            else memory.read(source, labelled=False, sides=self._sides)
        )
        return pictures.load(self._sides)

    def _logits(self, images: Pixels) -> Tensor:
        found, known = int(images.max()), self.inputs.brightest
        if found > 4 * known or known > 8 * found:
            log.warning(
                "These pixels reach %d, and those of the training images reached %d. Predictions "
                "are poor if the two are on different scales.",
                found,
                known,
            )
        batch = torch.tensor(with_channels(images, self.inputs.channels))
        return logits_of(self.network, batch)
