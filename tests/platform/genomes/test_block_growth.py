"""The first network, its growth and its pruning, as genomes."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.growth import narrower, wider
from phylon.genomes.blocks.operators import BlockChoices
from phylon.genomes.blocks.size import Shape, Size
from phylon.genomes.blocks.space import BlockSpace
from phylon.strategies.greedy_images import GreedyImages

CHOICES = BlockChoices(
    **{name: own for name, own in GreedyImages.implies.items() if name in BlockChoices.model_fields}
)
PHOTO, NO_CAPS = Shape(3, 32, 32), Size(10**9, 10**12, 10**9, 200)


def space(image=PHOTO, **caps):
    return BlockSpace(CHOICES, image, 10, NO_CAPS._replace(**caps))


def test_widths_go_up_and_down_the_same_steps():
    widths = [1]
    while widths[-1] < 256:
        widths.append(wider(widths[-1]))
    assert widths[7:] == [
        8,
        12,
        16,
        20,
        24,
        32,
        40,
        48,
        56,
        64,
        80,
        96,
        112,
        128,
        160,
        192,
        224,
        256,
    ]
    assert list(map(narrower, widths[1:])) == widths[:-1]
    assert (narrower(50), wider(50)) == (48, 56)


@pytest.mark.parametrize(
    ("image", "last", "depths", "whiten"),
    [
        (PHOTO, 128, [32, 32, 64, 64, 128, 128], True),
        (PHOTO, 32, [16, 16, 16, 16, 32, 32], False),
        (Shape(1, 8, 8), 64, [64, 64], True),
        (Shape(3, 2, 3), 64, [64, 64], True),
        (Shape(3, 96, 96), 64, [32] * 8 + [64, 64], False),
    ],
)
def test_the_first_network(image, last, depths, whiten):
    genome = space(image).starter(last)
    assert ([block.depth for block in genome.blocks], genome.whiten) == (depths, whiten)


@pytest.mark.parametrize("cap", [{"params": 50_000}, {"madds": 5_000_000}], ids=["params", "madds"])
@settings(max_examples=8)
@given(rng=st.integers(0, 2**32).map(Random))
def test_growth_stays_near_a_cap_and_any_pruning_leads_back_within_it(cap, rng):
    capped, [(name, most)] = space(**cap), cap.items()
    genome, has_passed = capped.starter(64), False
    for _ in range(5):
        assert not capped.excess(genome)
        genome = capped.grow(genome, 0.8, rng).genome
        assert getattr(capped.measure(genome), name) <= 1.75 * most
        has_passed |= bool(capped.excess(genome))
        while mutants := capped.prunings(genome, None):
            genome = rng.choice(mutants).genome
    assert has_passed
    assert not capped.excess(genome)


@pytest.mark.parametrize("image", [PHOTO, Shape(1, 28, 28)], ids=str)
@pytest.mark.parametrize(("name", "most"), [("params", 50_000), ("madds", 3_000_000)])
def test_cheap_widening_passes_a_cap_by_more_than_it_adds_to_the_cost(image, name, most):
    capped = space(image, **{name: most})
    parent = capped.starter(64)
    before, after = capped.measure(parent), capped.measure(capped.widen_cheaply(parent, 0.8).genome)
    assert 1.5 * most < getattr(after, name) <= 1.75 * most
    assert after.cost / before.cost < getattr(after, name) / getattr(before, name)
    assert capped.widen_cheaply(parent, 1e-6) is None


def test_a_tight_cap_on_parameters_or_arithmetic_makes_the_convolutions_separable():
    def kinds(**caps):
        return [block.op for block in space(**caps).starter(64).blocks]

    assert kinds() == kinds(activations=50_000) == ["conv"] * 6
    assert kinds(params=50_000) == kinds(madds=5_000_000) == ["separable"] * 6
    assert kinds(params=5_000) == ["conv"] + ["separable"] * 5  # too narrow for the stem


@pytest.mark.parametrize("image", [PHOTO, Shape(1, 28, 28), Shape(3, 96, 64)], ids=str)
@pytest.mark.parametrize(
    ("name", "most"), [("params", 3_000), ("params", 50_000), ("madds", 5_000_000)]
)
def test_the_first_network_uses_most_of_a_tight_cap(image, name, most):
    capped = space(image, **{name: most})
    assert 0.75 * most < getattr(capped.measure(capped.starter(64)), name) <= most


def test_a_plain_first_network_is_narrowed_by_the_steps_of_pruning():
    for most in range(20_000, 140_000, 10_000):
        capped = space(activations=most)
        genome = capped.starter(64)
        last = genome.blocks[-1].depth
        assert (capped.excess(genome), narrower(wider(last))) == (None, last)


def test_a_genome_that_uses_no_later_option_keeps_the_hash_that_it_was_stored_with():
    genome = BlockDag((Block("conv", (-1,), 3, 8), Block("max_pool", (0,))), global_pool=False)
    assert genome.spec() == {
        "genes": [
            {"op": "conv", "inputs": [-1], "kernel": 3, "depth": 8},
            {"op": "max_pool", "inputs": [0]},
        ],
        "global_pool": False,
    }
