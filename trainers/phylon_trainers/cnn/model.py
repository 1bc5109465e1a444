"""A trained network, with all that it needs to answer for raw images.

It is stored as one safetensors file, whose header holds the genome and `Inputs` as JSON.
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from phylon.engine.trainer import Row
from phylon.errors import InputError
from phylon.genomes.block_dag import BlockDag
from phylon.genomes.block_size import Shape
from phylon_trainers import mlflow_model, weights_file
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.training import logits_of, score
from phylon_trainers.images import sources
from phylon_trainers.images.dataset import fitted
from phylon_trainers.images.pictures import ImageSet, Label
from phylon_trainers.images.pixels import Pixels, with_channels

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

    def to_bytes(self) -> bytes:
        arrays = {name: t.cpu().numpy() for name, t in self.network.state_dict().items()}
        return weights_file.save(
            arrays, {"genome": self.genome.spec(), "inputs": asdict(self.inputs)}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = weights_file.load(content)
        genome, inputs = BlockDag.from_spec(header["genome"]), Inputs(**header["inputs"])
        shape = Shape(inputs.channels, inputs.height, inputs.width)
        network = Network(genome, shape, len(inputs.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return cls(genome, inputs, network.eval())

    def predict(self, source: object) -> list[Row]:
        found = sources.unlabelled(_path(source)).load((self.inputs.height, self.inputs.width))
        logits = self._logits(with_channels(found.images, self.inputs.channels))
        columns = [f"probability_{name}" for name in self.inputs.classes]
        return [
            {"input": name, "prediction": self.inputs.classes[best]}
            | {column: round(p, 6) for column, p in zip(columns, probabilities, strict=True)}
            for name, best, probabilities in zip(
                found.names, logits.argmax(1).tolist(), logits.softmax(1).tolist(), strict=True
            )
        ]

    def score(self, source: object) -> dict[str, float]:
        pictures = sources.held_out(_path(source), "test")
        found = pictures.load((self.inputs.height, self.inputs.width))
        found = fitted(found, pictures.where, self.inputs.channels, self.inputs.classes)
        log.info("Scoring %d images of %s.", len(found), pictures.where)
        return score(self._logits(found.images), torch.from_numpy(found.labels))

    def save_for_mlflow(self, folder: Path) -> None:
        """A pt2 program from raw pixels to class probabilities, which runs without Phylon."""
        inputs = self.inputs
        example = np.zeros((2, inputs.height, inputs.width, inputs.channels), np.uint8)
        module = nn.Sequential(self.network, nn.Softmax(dim=1))
        mlflow_model.save(module, example, {"classes": list(inputs.classes)}, folder)

    def _logits(self, images: Pixels) -> Tensor:
        found, known = int(images.max()), self.inputs.brightest
        if found > 4 * known or known > 8 * found:
            log.warning(
                "These pixels reach %d, and those of the training images reached %d. Predictions "
                "are poor if the two are on different scales.",
                found,
                known,
            )
        return logits_of(self.network, torch.from_numpy(np.ascontiguousarray(images)))


def _path(source: object) -> str:
    if not isinstance(source, str):
        raise InputError(f"Expected the name or path of images, found {type(source).__name__}.")
    return source
