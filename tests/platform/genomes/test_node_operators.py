from random import Random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphs import forward, grown
from phylon.genomes.nodes import operators
from phylon.genomes.nodes.genome import NodeGraph
from phylon.genomes.nodes.space import NodeChoices, NodeSpace

seeds = st.integers(0, 2**32)
POSITIVE = np.random.default_rng(0).random((20, 3))
SIGNED = POSITIVE * 4 - 2


def numbers(wiring):
    return set(wiring.active["innovation"].tolist())


@given(seeds)
def test_every_operator_leaves_an_acyclic_graph_and_records_what_it_did(seed):
    rng, wiring = Random(seed), operators.aged(grown(seed))
    for child, changes in [
        operators.split_connection(wiring, rng),
        operators.add_silent_node(wiring, 2, rng),
        operators.add_connections(wiring, 3, 1.0, rng),
        operators.prune(wiring, 4, 0.5, rng),
        operators.prune_node(wiring, rng),
        operators.trim(wiring),
        operators.cross(wiring, grown(seed + 1), rng),
    ]:
        genome = child.genome()
        assert NodeGraph.from_spec(genome.spec()) == genome
        assert all(s < node for node, own in enumerate(genome.nodes, 4) for s in own)
        assert (np.diff(child.links["innovation"]) > 0).all()
        on, off = ({n for c in changes for n in c.detail.get(side, [])} for side in ("on", "off"))
        assert numbers(child) == numbers(wiring) - off | on


@given(seeds)
def test_silent_growth_and_trimming_keep_the_function(seed):
    rng, wiring = Random(seed), operators.aged(grown(seed))
    larger, _ = NodeSpace(NodeChoices(max_params=999), 3, 2).grow(wiring, rng)
    assert len(larger.hidden) == len(wiring.hidden) + 1
    novel = larger.active["innovation"][larger.active["novel"]]
    assert set(novel.tolist()) == numbers(larger) - numbers(wiring)
    np.testing.assert_allclose(forward(larger, SIGNED), forward(wiring, SIGNED), atol=1e-9)

    holed, _ = operators.prune(wiring, 12, 1.0, rng)
    trimmed, _ = operators.trim(holed)
    np.testing.assert_allclose(forward(trimmed, SIGNED), forward(holed, SIGNED), atol=1e-9)
    assert operators.trim(trimmed)[1] == []


@given(seeds)
def test_a_split_keeps_the_function_where_inputs_are_not_negative(seed):
    wiring = grown(seed)
    child, _ = operators.split_connection(wiring, Random(seed))
    np.testing.assert_allclose(forward(child, POSITIVE), forward(wiring, POSITIVE), atol=1e-9)
    assert (~child.links["active"]).sum() == (~wiring.links["active"]).sum() + 1


def test_the_same_split_has_the_same_innovation_numbers_in_any_individual():
    wiring = operators.perceptron(1, 1, 0.0, Random(0))
    children = [operators.split_connection(wiring, Random(seed))[0] for seed in range(20)]
    assert len({frozenset(numbers(child)) for child in children}) == 2


@given(seeds)
def test_crossover_takes_each_entry_from_a_parent_and_keeps_those_of_both(seed):
    first, second = grown(seed), grown(seed + 1)
    child, _ = operators.cross(first, second, Random(seed))
    assert set(child.links.tolist()) <= {*first.links.tolist(), *second.links.tolist()}
    assert numbers(first) & numbers(second) <= numbers(child)


@given(seeds, st.sampled_from(["silent", "split"]))
def test_growth_stays_within_the_limits(seed, mutation):
    space = NodeSpace(NodeChoices(max_nodes=5, max_params=40, node_mutation=mutation), 3, 2)
    rng = Random(seed)
    wiring = space.perceptron(rng)
    for _ in range(30):
        wiring, _ = space.grow(wiring, rng)
        assert space.fits(wiring)
    assert not space.can_grow(wiring)


def test_a_network_that_was_trimmed_to_nothing_can_be_pruned_and_grown():
    rng, space = Random(0), NodeSpace(NodeChoices(max_params=50), 2, 1)
    perceptron = space.perceptron(rng)
    empty = perceptron.with_links(perceptron.links[:0])
    assert space.prune(empty, rng) == (empty, [])
    assert len(space.grow(empty, rng)[0].hidden) == 1
