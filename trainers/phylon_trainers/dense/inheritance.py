"""A child's first weights: its parent's wherever the two have a part in common."""

from collections.abc import Hashable, Sequence

import numpy as np

from phylon_trainers.dense.encoding import Floats
from phylon_trainers.dense.network import Layout

NEW_SHARE = 0.1  # of its usual size, at which a new weight into a trained unit starts


def inherit(child: Layout, fresh: Floats, parent: Layout, trained: Floats) -> None:
    """Overwrite the child's `fresh` weights."""
    new, old = child.parts(fresh), parent.parts(trained)
    scales = old["scales"][_common(parent.plain, child.plain)]
    new["scales"][_common(child.plain, parent.plain)] = scales
    _inherit_numbers(child, new["numbers"], parent, trained)
    for at in child.coded.keys() & parent.coded.keys():
        size = min(child.coded[at][1], parent.coded[at][1])
        new[f"levels.{at}"][:, :size] = old[f"levels.{at}"][:, :size]

    depth, old_depth = len(child.genome.layers), len(parent.genome.layers)
    pairs = [(at, at) for at in range(min(depth, old_depth))]
    if child.genome.target == parent.genome.target and bool(depth) == bool(old_depth):
        pairs.append((depth, old_depth))
    for at, old_at in pairs:
        weight, source = new[f"weight.{at}"], old[f"weight.{old_at}"]
        rows = old_rows = list(range(min(len(weight), len(source))))
        if at == 0:
            rows = _common(child.input_names, parent.input_names)
            old_rows = _common(parent.input_names, child.input_names)
        units = min(weight.shape[1], source.shape[1])
        weight[:, :units] *= NEW_SHARE
        weight[rows, :units] = source[old_rows, :units]
        new[f"bias.{at}"][:units] = old[f"bias.{old_at}"][:units]
    for at in range(old_depth, depth):  # a new layer with a skip starts by changing little
        if child.genome.layers[at].has_skip:
            new[f"weight.{at}"] *= NEW_SHARE
            new[f"bias.{at}"] *= NEW_SHARE


def _common(own: Sequence[Hashable], other: Sequence[Hashable]) -> list[int]:
    """The positions in `own` of what both have. Both list that in the same order."""
    shared = set(other)
    return [at for at, each in enumerate(own) if each in shared]


def _inherit_numbers(child: Layout, numbers: Floats, parent: Layout, trained: Floats) -> None:
    """The same curves, sampled at the edges of the child's bins."""
    table, size = parent.table(trained), child.genome.number_size
    edges, old_edges = (np.linspace(0, 1, each.genome.bins + 1) for each in (child, parent))
    rise = child.basis[1, 0] - child.basis[0, 0]
    columns = _common(child.embedded, parent.embedded), _common(parent.embedded, child.embedded)
    for at, old_at in zip(*columns, strict=True):
        for k in range(min(size, parent.genome.number_size)):
            curve = np.interp(edges, old_edges, table[:, old_at, k])
            numbers[:, at * size + k] = np.diff(curve) / rise
