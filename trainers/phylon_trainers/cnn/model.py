"""A trained network, with all that it needs to answer for raw images.

It is stored as one safetensors file, whose header holds the genome and `Inputs` as JSON.
"""

import json
import logging
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from phylon.engine.trainer import Row
from phylon.genomes.base import canonical_json
from phylon.genomes.block_dag import BlockDag
from phylon.genomes.block_size import Shape
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.training import logits_of, score
from phylon_trainers.images import sources
from phylon_trainers.images.dataset import fitted
from phylon_trainers.images.pictures import ImageSet, Label
from phylon_trainers.images.pixels import Pixels, with_channels

log = logging.getLogger("phylon")

FORMAT = 1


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
        header = {"format": FORMAT, "genome": self.genome.spec(), "inputs": asdict(self.inputs)}
        tensors = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        # One key, because safetensors writes several in no fixed order.
        return safetensors.torch.save(tensors, {"phylon": canonical_json(header)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        # safetensors reads metadata only from a path. The header is JSON, after its length.
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["phylon"])
        genome, inputs = BlockDag.from_spec(header["genome"]), Inputs(**header["inputs"])
        shape = Shape(inputs.channels, inputs.height, inputs.width)
        network = Network(genome, shape, len(inputs.classes))
        network.load_state_dict(safetensors.torch.load(content))
        return cls(genome, inputs, network.eval())

    def predict(self, source: str) -> list[Row]:
        found = sources.unlabelled(source).load((self.inputs.height, self.inputs.width))
        logits = self._logits(with_channels(found.images, self.inputs.channels))
        columns = [f"probability_{name}" for name in self.inputs.classes]
        return [
            {"input": name, "prediction": self.inputs.classes[best]}
            | {column: round(p, 6) for column, p in zip(columns, probabilities, strict=True)}
            for name, best, probabilities in zip(
                found.names, logits.argmax(1).tolist(), logits.softmax(1).tolist(), strict=True
            )
        ]

    def score(self, source: str) -> dict[str, float]:
        pictures = sources.held_out(source, "test")
        found = pictures.load((self.inputs.height, self.inputs.width))
        found = fitted(found, pictures.where, self.inputs.channels, self.inputs.classes)
        log.info("Scoring %d images of %s.", len(found), pictures.where)
        return score(self._logits(found.images), torch.from_numpy(found.labels))

    def save_for_mlflow(self, folder: Path) -> None:
        """A pt2 program from raw pixels to class probabilities, which runs without Phylon."""
        import mlflow.pytorch  # late: workers import this module, and must not load MLflow
        from mlflow.models import infer_signature

        inputs = self.inputs
        # A batch of one would be fixed in the exported program.
        example = np.zeros((2, inputs.height, inputs.width, inputs.channels), np.uint8)
        with warnings.catch_warnings(action="ignore"):
            mlflow.pytorch.save_model(
                nn.Sequential(self.network, nn.Softmax(dim=1)).eval(),
                folder,
                serialization_format="pt2",
                input_example=example,
                signature=infer_signature(example, np.zeros((2, len(inputs.classes)), np.float32)),
                pip_requirements=[f"torch=={torch.__version__.split('+')[0]}"],
                metadata={"classes": list(inputs.classes)},
            )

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
