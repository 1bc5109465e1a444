"""A model: the backbones as far as they are used, and the head, in one safetensors file."""

import inspect
import pprint
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from phylon.genomes.backbones.genome import BackboneSet
from phylon_trainers.common import saving
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.image_model import ImageModel, Inputs
from phylon_trainers.data.images.mapped import Images
from phylon_trainers.data.progress import shown
from phylon_trainers.export.bundle import Bundle
from phylon_trainers.pretrained import network, threads
from phylon_trainers.pretrained.features import CPU_BATCH, Extractor
from phylon_trainers.pretrained.head import FittedHead

# The only text in `arguments` is the names of models that timm knows.
NETWORK = """\
from typing import Any

import timm

{source}

ARGUMENTS = {arguments}


class Network(Predictor):
    def __init__(self):
        super().__init__(**ARGUMENTS)
"""


@dataclass(frozen=True)
class PretrainedModel(ImageModel):
    genome: BackboneSet
    inputs: Inputs
    arguments: Mapping[str, Any]  # of its `Predictor`
    weights: Mapping[str, NDArray[Any]]
    held_out: NDArray[Any]  # its logits in the validation, for a run without a test split
    decision: Decision = field(default_factory=Decision)

    @classmethod
    def of(cls, head: FittedHead, extractor: Extractor, inputs: Inputs) -> Self:
        backbones, branches = extractor.backbones, head.genome.branches
        weights = {f"head.{name}": each for name, each in head.weights().items()}
        for at, branch in enumerate(branches):
            whole = extractor.trunk(branch.input).state_dict()
            weights |= {
                f"trunks.{at}.{n}": whole[n].cpu().numpy() for n in backbones.names_in(branch)
            }
        arguments: dict[str, Any] = {
            "trunks": list(map(backbones.arguments, branches)),
            "head": head.arguments(),
        }
        arguments["output"] = inputs.output
        return cls(head.genome, inputs, arguments, weights, head.logits)

    def to_bytes(self) -> bytes:
        header = {"genome": self.genome.spec(), "inputs": self.inputs.spec()}
        more = {"arguments": self.arguments, **self.decision.header()}
        return saving.save({**self.weights, "held_out": self.held_out}, header | more)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        genome, inputs = BackboneSet.from_spec(header["genome"]), Inputs(**header["inputs"])
        held_out, decision = arrays.pop("held_out"), Decision.from_header(header)
        return cls(genome, inputs, header["arguments"], arrays, held_out, decision)

    def with_weights(self, weights: bytes) -> Self:
        return self.from_bytes(weights)

    def logits(self, images: Images) -> Tensor:
        predictor, starts = self._predictor, range(0, len(images), CPU_BATCH)

        @torch.no_grad()
        def answer(start: int) -> Tensor:
            return predictor.logits(torch.tensor(np.asarray(images[start : start + CPU_BATCH])))

        with closing(threads.mapped(torch.get_num_threads(), answer, starts)) as batches:
            return torch.cat(list(shown(batches, "the images", "batches", len(starts))))

    def head(self) -> network.Head:
        head = network.Head(**self.arguments["head"])
        head.load_state_dict(
            {n: torch.tensor(self.weights[f"head.{n}"]) for n in head.state_dict()}
        )
        return head

    def bundle(self) -> Bundle:
        source = inspect.getsource(network).partition("from torch import nn\n")[2].strip()
        arguments = pprint.pformat(dict(self.arguments), width=88, compact=True)
        text = NETWORK.format(source=source + "\n", arguments=arguments)
        return self._bundle(text, self.weights, "timm", "torchvision")

    @cached_property
    def _predictor(self) -> network.Predictor:
        with torch.random.fork_rng([]):
            predictor = network.Predictor(**self.arguments)
        predictor.load_state_dict({name: torch.tensor(each) for name, each in self.weights.items()})
        return predictor.eval().to(memory_format=torch.channels_last)
