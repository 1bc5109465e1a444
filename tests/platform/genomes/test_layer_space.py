"""Every operator on dense networks gives a sound genome, and records what it changed."""

import json
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from phylon.genomes.layers.size import Column
from phylon.genomes.layers.space import MOST_WORK, LayerSpace

columns = st.sampled_from(
    [(1, 100, 0), (1, 2, 0), (2, 9, 9), (12, 129, 0), (0, 0, 3), (0, 0, 9000)]
)
spaces = st.builds(
    LayerSpace,
    st.lists(columns, min_size=1, max_size=30).map(
        lambda own: tuple(Column(f"c{at}", *each) for at, each in enumerate([(1, 50, 0), *own]))
    ),
    outputs=st.integers(1, 9),
    rows=st.sampled_from([1, 100, 20_000, 5_000_000]),
    may_be_log=st.booleans(),
    max_params=st.sampled_from([None, 2000, 30_000]),
    max_madds=st.sampled_from([None, 2000]),
)


def check(space, genome):
    assert space.load(json.loads(json.dumps(genome.spec()))).hash == genome.hash
    assert space.excess(genome) is None
    assert all(own in c.treatments for c, own in zip(space.columns, genome.columns, strict=True))
    assert set(genome.columns) != {"unused"}
    assert space.may_be_log or genome.target == "plain"
    widths = [None, *(layer.width for layer in genome.layers)]
    assert all(each.width == widths[at] for at, each in enumerate(genome.layers) if each.has_skip)
    assert genome.drawing({})[-1].kind == "output"


@settings(max_examples=60)
@given(spaces, st.integers(0, 2**32))
def test_every_operator(space, seed):
    rng = Random(seed)
    for genome in (space.first, *space.variants(), *dict(space.expansions(space.first))):
        check(space, genome)
    check(space, genome := space.sample(rng))
    for _ in range(5):
        children = [
            space.mutate_genes(genome, 0.3, rng),
            space.cross(genome, space.sample(rng), rng),
        ]
        for child, changes in [*children, mutant := space.mutate(genome, rng)]:
            check(space, child)
            assert 0 < space.work(child) <= MOST_WORK * 1.001
            assert bool(changes) == (child != genome) == (space.graph(child) != space.graph(genome))
            assert all(map(genome.describe_change, changes))
        genome = mutant[0]
