"""A trained network, with all that it needs to answer for raw images.

It is stored as one safetensors file, whose header holds the genome and `Inputs` as JSON.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from phylon.genomes.blocks.genome import BlockDag
from phylon_trainers.cnn import source as network_source
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.scoring import logits_of
from phylon_trainers.common import saving
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.image_model import ImageModel, Inputs
from phylon_trainers.data.images.mapped import Images
from phylon_trainers.export.bundle import Bundle

CLASSIFIER = ("linear.weight", "linear.bias")


@dataclass(frozen=True)
class CnnModel(ImageModel):
    genome: BlockDag
    inputs: Inputs
    network: Network
    trained_on: str  # the fingerprint of its training images
    decision: Decision = field(default_factory=Decision)
    epochs_past_cap: float = 0.0  # since it grew past a cap, also after it was pruned back

    def to_bytes(self) -> bytes:
        header: dict[str, Any] = {"genome": self.genome.spec(), "inputs": self.inputs.spec()}
        header |= {"trained_on": self.trained_on, **self.decision.header()}
        header |= {"mirrors": True} if self.network.mirrors else {}
        header |= {"scale": self.network.scale} if self.network.scale != 1 else {}
        header |= {"epochs_past_cap": self.epochs_past_cap} if self.epochs_past_cap else {}
        return saving.save(self._arrays(), header)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        genome, inputs = BlockDag.from_spec(header["genome"]), Inputs(**header["inputs"])
        network = Network(genome, inputs.shape, len(inputs.classes))
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        network.mirrors, network.scale = header.get("mirrors", False), header.get("scale", 1.0)
        decision, epochs = Decision.from_header(header), header.get("epochs_past_cap", 0.0)
        return cls(genome, inputs, network.eval(), header["trained_on"], decision, epochs)

    def with_weights(self, weights: bytes) -> Self:
        return self.from_bytes(weights)

    def logits(self, images: Images) -> Tensor:
        return logits_of(self.network, images)

    def bundle(self) -> Bundle:
        shape, classes = self.inputs.shape, len(self.inputs.classes)
        source = network_source.write(self.genome, shape, classes, self.network.mirrors)
        arrays = self._arrays()
        arrays |= {name: self.network.scale * arrays[name] for name in CLASSIFIER}
        return self._bundle(source, network_source.renamed(self.genome, arrays))

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: t.cpu().numpy() for name, t in self.network.state_dict().items()}
