"""Which hidden nodes of a child are its parent's, worked out by replaying the recorded changes.

Changes name nodes by their ids, and genomes number them without gaps. So the ids have to be known
for the parent. A replay counts only if it gives exactly the child's genome.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from phylon.genomes.nodes.genome import FIRST_HIDDEN, FIRST_OUTPUT, NodeGraph, ends, innovation
from phylon.genomes.nodes.operators import NODE_GAP, spaced_ids
from phylon.interfaces.genome import Change

Ids = tuple[int, ...]  # of a genome's hidden nodes, in order

# `NodeSpace.mutate` and `cross` each end with one of these.
LAST_KINDS = ("connect", "prune", "crossover", "trim")


class Replay(NamedTuple):
    ids: Ids  # the child's
    origins: tuple[int | None, ...]  # for each of those, its place among the parent's


def founder_ids(genome: NodeGraph) -> list[Ids]:
    """A network without a parent began as one layer, or as a genome with new weights."""
    layer = tuple(FIRST_HIDDEN + NODE_GAP * (node + 1) for node in range(genome.hidden))
    return list(dict.fromkeys([layer, spaced_ids(genome.hidden, genome.hidden)]))


def with_ids(
    parent: NodeGraph, ids: Ids, changes: Sequence[Change], child: NodeGraph
) -> Replay | None:
    """For a child that took its parent's weights, and with them its ids."""
    active = _changed(_connections(parent, ids), changes)
    if active is None:
        return None
    return _checked(active, {node: place for place, node in enumerate(ids)}, child)


def from_scratch(
    parent: NodeGraph, room: int, changes: Sequence[Change], child: NodeGraph
) -> Replay | None:
    """For a child bred from genomes alone, where each operator gives the nodes new ids.

    `room` is the most hidden nodes of any parent.
    """
    ids = spaced_ids(parent.hidden, room)
    active: set[int] | None = _connections(parent, ids)
    places = {node: place for place, node in enumerate(ids)}
    for count, step in enumerate(_by_operator(changes)):
        assert active is not None
        if count:
            hidden = _hidden(active)
            new = dict(zip(hidden, spaced_ids(len(hidden), len(hidden)), strict=True))
            active = {innovation(*(new.get(end, end) for end in ends(each))) for each in active}
            places = {new[node]: place for node, place in places.items() if node in new}
        if (active := _changed(active, step)) is None:
            return None
    assert active is not None
    return _checked(active, places, child)


def _by_operator(changes: Sequence[Change]) -> list[list[Change]]:
    steps: list[list[Change]] = []
    for change in changes:
        if not steps or (steps[-1][-1].kind in LAST_KINDS and change.kind != "trim"):
            steps.append([])
        steps[-1].append(change)
    return steps


def _changed(active: set[int], changes: Sequence[Change]) -> set[int] | None:
    """None if they switch off what is not there, and so speak of other ids."""
    for change in changes:
        if not active.issuperset(off := change.detail.get("off", ())):
            return None
        active.difference_update(off)
        active.update(change.detail.get("on", ()))
    return active


def _checked(active: set[int], places: dict[int, int], child: NodeGraph) -> Replay | None:
    ids = _hidden(active)
    if len(ids) != child.hidden or _connections(child, ids) != active:
        return None
    return Replay(ids, tuple(map(places.get, ids)))


def _connections(genome: NodeGraph, hidden: Ids) -> set[int]:
    outputs = range(FIRST_OUTPUT, FIRST_OUTPUT + genome.outputs)
    ids = np.array([*range(genome.inputs + 1), *hidden, *outputs])
    sources = ids[np.fromiter(chain.from_iterable(genome.nodes), np.int64)]
    targets = ids[genome.inputs + 1 :].repeat(list(map(len, genome.nodes)))
    return set(innovation(sources, targets).tolist())


def _hidden(active: set[int]) -> Ids:
    ids = np.unique(np.concatenate(ends(np.fromiter(active, np.int64))))
    return tuple(ids[(ids >= FIRST_HIDDEN) & (ids < FIRST_OUTPUT)].tolist())
