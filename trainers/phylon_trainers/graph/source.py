"""A node graph written out as PyTorch source, with the encoding of its columns inside it.

Nodes at one depth make a layer. So the source stays short however many connections there are.
"""

from collections.abc import Sequence

import numpy as np

from phylon.genomes.nodes.genome import Wiring
from phylon_trainers.common.table_source import (
    ANSWERS,
    Arrays,
    Source,
    declared,
    encoding,
    target_buffers,
)
from phylon_trainers.data.tables.schema import Schema

NETWORK = '''\

FEATURES = {features}
WIDTHS = {widths}  # the hidden nodes at each depth


class Network(nn.Module):
    """Takes N x {columns} raw values as float64, with NaN if missing, and gives {gives}.

    Each layer reads the features and all earlier layers. A weight of 0 is no connection.
    """

    def __init__(self):
        super().__init__()
{buffers}
        self.hidden, known = nn.ModuleList(), FEATURES
        for width in WIDTHS:
            self.hidden.append(nn.Linear(known, width))
            known += width
        self.output = nn.Linear(known, {outputs})

    def features(self, rows):
        parts = []
{encoding}
        return torch.cat([part.float() for part in parts], dim=1)

    def logits(self, rows):
        x = self.features(rows)
        for layer in self.hidden:
            x = torch.cat([x, {activation}], dim=1)
        return self.output(x)

    def forward(self, rows):
        x = self.logits(rows)
        return {answer}
'''
ACTIVATIONS = {
    "relu": "layer(x).relu()",
    "tanh": "layer(x).tanh()",
    "gaussian": "(-layer(x).square() / 2).exp()",
    "steep_sigmoid": "(4.9 * layer(x)).sigmoid()",
}


def write(schema: Schema, wiring: Wiring, output: str) -> Source:
    steps, buffers, order = encoding(schema)
    buffers |= target_buffers(schema, output)
    widths, layers = _layers(wiring, order)
    source = NETWORK.format(
        features=len(order),
        widths=widths,
        columns=len(schema.inputs),
        gives="class probabilities" if schema.classes else "the targets",
        buffers=declared(buffers),
        outputs=wiring.outputs,
        encoding="\n".join(steps),
        activation=ACTIVATIONS[wiring.activation],
        answer=ANSWERS[output],
    )
    return Source(source, buffers | layers, {"output": output, "activation": wiring.activation})


def _layers(wiring: Wiring, features: Sequence[int]) -> tuple[list[int], Arrays]:
    edges, first = wiring.edges(), wiring.inputs + 1
    hidden = np.arange(first, edges.nodes - wiring.outputs)
    depth = np.zeros(edges.nodes, int)
    depth[hidden] = 1
    for source, target in zip(edges.sources, edges.targets, strict=True):
        depth[target] = max(depth[target], depth[source] + 1)
    dense = np.zeros((edges.nodes - first, edges.nodes), np.float32)
    dense[edges.targets - first, edges.sources] = wiring.active["weight"]

    layers = [hidden[depth[hidden] == each] for each in np.unique(depth[hidden])]
    named = {f"hidden.{count}": nodes for count, nodes in enumerate(layers)}
    known, arrays = [feature + 1 for feature in features], Arrays()  # node 0 is the bias
    for name, nodes in (named | {"output": np.arange(edges.nodes)[-wiring.outputs :]}).items():
        rows = dense[nodes - first]
        arrays |= {f"{name}.weight": rows[:, known], f"{name}.bias": rows[:, 0]}
        known += nodes.tolist()
    return [len(nodes) for nodes in layers], arrays
