"""A network as source code and weights. Every format is made from that one form."""

import ast
import inspect
import pprint
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from phylon.utils.names import module_name
from phylon_trainers.export import portable

MODULE = '''\
"""A network that Phylon evolved. It needs only {needs}.

    from {stem} import load
    from {stem}_io import answers, prepare

    rows = answers(load()(torch.from_numpy(prepare(raw))))
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
{network}

def load(weights=Path(__file__).with_suffix(".safetensors")):
    network = Network()
    network.load_state_dict(load_file(weights))
    return network.eval()
'''

IO = '''\
"""Reads raw input as Phylon did, for the network that was exported beside this file.

    rows = answers(network(prepare(raw)))

`ABOUT` says what the network takes and gives. This file needs {needs}.
"""

{imports}

ABOUT = {about}


def prepare(raw):
    """Raw input as the array that the network takes."""
    return network_input(raw, ABOUT)


def answers(outputs):
    """The network's outputs as the rows that `phylon predict` gives."""
    return answer_rows(outputs, ABOUT)


InputError = ValueError

{parts}
'''


CALIBRATED = '''

class Network(WeightedNetwork):
    """It was trained with class weights. This takes them out of its probabilities again."""

    def __init__(self):
        super().__init__()
        self.register_buffer("class_factors", torch.ones({classes}))

    def forward(self, inputs):
        scaled = super().forward(inputs) * self.class_factors
        return scaled / scaled.sum(dim=1, keepdim=True)
'''


@dataclass(frozen=True)
class Bundle:
    network: str  # the source of a class `Network`, which contains no text from the user
    weights: Mapping[str, NDArray[Any]]
    example: NDArray[Any]  # of two rows: a batch of one would be fixed in a program
    about: Mapping[str, Any]
    readers: Sequence[ModuleType]  # they define `network_input`, and import only each other
    needs: Sequence[str]  # the packages that they use
    network_needs: Sequence[str] = ()  # besides torch and safetensors
    # For a table's network: the arguments of `numpy_network.Network`, besides the weights.
    numpy_arguments: Mapping[str, Any] | None = None

    def calibrated(self, factors: Sequence[float] | None) -> "Bundle":
        if factors is None:
            return self
        network = self.network.replace("class Network(", "class WeightedNetwork(")
        weights = {**self.weights, "class_factors": np.array(factors, np.float32)}
        network += CALIBRATED.format(classes=len(factors))
        return replace(self, network=network, weights=weights)

    def files(self, format: str, stem: str) -> dict[str, bytes]:
        reading = {f"{module_name(stem)}_io.py": self._io().encode()}
        if format == "python":
            return self._python(stem) | reading
        from phylon_trainers.export import programs  # late: nothing else here needs torch

        convert = {"pt2": programs.to_pt2, "onnx": programs.to_onnx}[format]
        network = programs.build(self._python("model"))
        return {f"{stem}.{format}": convert(network, self.example, self.about)} | reading

    def _python(self, stem: str) -> dict[str, bytes]:
        dense = {name: np.array(array, order="C") for name, array in self.weights.items()}
        needs = ", ".join(["torch", *self.network_needs]) + " and safetensors"
        source = MODULE.format(stem=module_name(stem), network=self.network, needs=needs)
        return {
            f"{stem}.py": source.encode(),
            f"{stem}.safetensors": safetensors.numpy.save(dense),
        }

    def _io(self) -> str:
        """Phylon's own readers, joined into one file, so that an export reads as Phylon does."""
        imports, parts = set(), []
        for module in (portable, *self.readers):
            source = inspect.getsource(module)
            statements = ast.parse(source).body
            found = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
            imports |= {line for line in map(ast.unparse, found) if "from phylon" not in line}
            parts.append("\n".join(source.splitlines()[found[-1].end_lineno :]).strip())
        return IO.format(
            needs=" and ".join(self.needs),
            imports="\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))),
            about=pprint.pformat(dict(self.about), width=90, compact=True, sort_dicts=False),
            parts="\n\n\n".join(parts),
        )
