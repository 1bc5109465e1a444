"""What the architecture searches need of a space, on each space that has it."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phylon.genomes.blocks.operators import BlockChoices
from phylon.genomes.blocks.size import Shape, Size
from phylon.genomes.blocks.space import BlockSpace
from phylon.genomes.blocks.unit_space import UnitSpace
from phylon.genomes.cells.genome import Cell
from phylon.genomes.cells.space import CellSpace
from phylon.interfaces.spaces import at_random

SIZED = (BlockChoices(min_genes=1, max_genes=5, depths=(3, 8)), Shape(3, 16, 16), 10)
CAPS = Size(3000, 10**9, 10**9, 100)
SPACES = {
    "blocks": BlockSpace(*SIZED, CAPS),
    "units": (UNITS := UnitSpace(*SIZED, CAPS)),
    "cells": CellSpace(max_params=600_000),
}
every = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
rngs = st.integers(0, 2**32).map(Random)


@every
@settings(max_examples=40)
@given(rng=rngs)
def test_every_operation_gives_a_genome_that_survives_json(space, rng):
    one, other = space.sample(rng), space.decide(at_random(rng))
    assert not space.excess(one)
    for genome, changes in space.mutate(one, rng), space.cross(one, other, rng):
        assert space.load(json.loads(json.dumps(genome.spec()))) == genome
        assert changes or genome == one
        assert space is SPACES["cells"] or not space.excess(genome)
        assert all(genome.describe_changes([change]) != change.kind for change in changes)


@every
@settings(max_examples=40)
@given(rng=rngs)
def test_every_layer_of_a_graph_lies_between_its_input_and_its_output(space, rng):
    graph = space.graph(space.sample(rng))
    assert (graph[0].kind, graph[-1].kind) == ("input", "output")
    assert all(each.sources and max(each.sources) <= at for at, each in enumerate(graph[1:]))
    assert {source for each in graph for source in each.sources} == set(range(len(graph) - 1))


@every
@settings(max_examples=10)
@given(rng=rngs)
def test_expansions_grow_within_the_caps_until_there_are_none(space, rng):
    genome, layers = None, 2
    while grown := [each for each, _ in space.expansions(genome)]:
        assert len(set(grown)) == len(grown)
        assert all(not space.excess(each) and len(space.graph(each)) > layers for each in grown)
        genome = rng.choice(grown)
        layers = len(space.graph(genome))
    assert genome


def test_a_skip_unit_adapts_its_shortcut_only_where_the_depth_changes():
    genome = UNITS.genome([(8, 3), "max_pool", (3, 8)])
    assert [(block.op, block.kernel, set(block.inputs)) for block in genome.blocks] == [
        *(("conv", 3, {-1}), ("conv", 3, {0}), ("sum", 0, {1, -1}), ("max_pool", 0, {2})),
        *(("conv", 3, {3}), ("conv", 3, {4}), ("conv", 1, {3}), ("sum", 0, {5, 6})),
    ]


@given(rngs)
def test_units_stay_units_and_are_crossed_at_one_point(rng):
    outer, inner = UNITS.sample(rng), UNITS.sample(rng)
    assert UNITS.units(UNITS.mutate_genes(outer, 0.7, rng)[0])
    child, [cut] = UNITS.cross(outer, inner, rng)
    head, tail = cut.detail["head"], cut.detail["tail"]
    assert UNITS.units(child) == UNITS.units(outer)[:head] + UNITS.units(inner)[-tail:]


def test_a_cell_has_the_benchmarks_name_and_size():
    cell = Cell((*["nor_conv_3x3"] * 3, "skip_connect", "nor_conv_1x1", "nor_conv_3x3"))
    assert cell.name == (
        "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+"
        "|skip_connect~0|nor_conv_1x1~1|nor_conv_3x3~2|"
    )
    assert cell.params == 1_073_466
