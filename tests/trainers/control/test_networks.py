"""The compiled forward pass and the exported one, against the definition of a node graph."""

import json
import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phylon.genomes.nodes import operators
from phylon.genomes.nodes.genome import EVOLVED, FIRST_OUTPUT, NodeGraph, ends
from phylon_trainers.control import portable
from phylon_trainers.control.model import ControlModel

FUNCTIONS = {"tanh": math.tanh, "sine": math.sin, "abs": abs, "linear": float}
FUNCTIONS |= {"relu": lambda x: max(x, 0), "gaussian": lambda x: math.exp(-x * x / 2)}


def tangled(seed):
    rng = Random(seed)
    wiring = replace(operators.perceptron(3, 2, 0.3, rng), activation="evolved")
    for _ in range(6):
        wiring, _ = operators.split_connection(wiring, rng)
        wiring, _ = operators.add_connections(wiring, 2, 0.7, rng, recurrent=rng.random() < 0.5)
    return wiring


def by_definition(wiring, rows):
    """A connection from a node with the same or a higher id carries its value of the last call."""
    before = {}
    for row in rows:
        now = dict(enumerate([1, *row]))
        for node in wiring.ids[len(now) :]:
            total = sum(
                weight * (now[source] if source < node else before.get(source, 0))
                for number, weight, *_ in wiring.active.tolist()
                for source, target in [ends(number)]
                if target == node
            )
            name = "tanh" if node >= FIRST_OUTPUT else EVOLVED[node % len(EVOLVED)]
            now[node] = FUNCTIONS[name](total)
        before = now
        yield [now[FIRST_OUTPUT], now[FIRST_OUTPUT + 1]]


@given(st.integers(0, 2**32))
@settings(max_examples=25)
def test_a_recurrent_network_with_evolved_activations_computes_its_definition(seed):
    wiring, rows = tangled(seed), np.random.default_rng(seed).normal(size=(5, 3))
    model = ControlModel(wiring.genome(), wiring.to_bytes(), {"activation": "tanh"})
    model, exported = ControlModel.from_bytes(model.to_bytes()), {}
    exec(model.export("python", "own")["own.py"], exported)
    from_json = portable.from_json(json.loads(model.export("json", "own")["own.json"]))
    for network in (model.network(), exported["load"](), from_json) * 2:
        network.reset()
        found = [network(row) for row in rows]
        np.testing.assert_allclose(found, list(by_definition(wiring, rows)), atol=1e-12)


@given(st.integers(0, 2**32))
@settings(max_examples=10)
@pytest.mark.parametrize(
    "actions", [{"first_action": 5}, {"low": [[0, -3]], "high": [[1, 9]], "type": "float32"}]
)
def test_episodes_played_at_once_get_the_actions_that_each_would_alone(actions, seed):
    wiring, seen = tangled(seed), np.random.default_rng(seed).normal(size=(6, 4, 3, 1))
    environment = {"centre": [1, 0, -1], "scale": [1, 2, 3]} | actions
    about = {"activation": "tanh", "environment": environment}
    model = ControlModel(wiring.genome(), wiring.to_bytes(), about)
    together, alone = model.network().for_episodes(4), [model.network() for _ in range(4)]
    for rows in seen:
        expected = [policy(row) for policy, row in zip(alone, rows, strict=True)]
        np.testing.assert_allclose(together(rows), expected, atol=1e-6)


@given(st.integers(0, 2**32))
def test_a_genome_keeps_its_activations_and_loops_without_its_weights(seed):
    genome = tangled(seed).genome()
    assert NodeGraph.from_spec(json.loads(json.dumps(genome.spec()))) == genome
    assert operators.untrained(genome, genome.hidden, 0, Random(0)).genome() == genome


@pytest.mark.parametrize("inputs", [[1], [1, 2], 1.0, np.ones((3, 3))])
def test_the_wrong_number_of_inputs_is_refused(inputs):
    wiring = tangled(0)
    network = ControlModel(wiring.genome(), wiring.to_bytes(), {"activation": "tanh"}).network()
    with pytest.raises(ValueError, match="takes 3 inputs"):
        network(inputs)


def test_a_loop_that_grows_stays_finite():
    node = {"activation": "linear", "sources": [0, 2], "weights": [1, 10]}
    network = portable.from_json({"inputs": 1, "outputs": 1, "nodes": [node]})
    assert [network([0])[0] for _ in range(400)][::399] == [1, portable.LIMIT]


def test_a_substrate_worked_out_by_hand_and_at_twice_the_resolution():
    """The CPPN's inputs are the source, the target, the gap and its length. Its weight is x + y."""
    nodes = [{"activation": "linear", "sources": [1, 2], "weights": [1, 1]}]
    nodes += [{"activation": "linear", "sources": [2], "weights": [2]}]
    found = {"inputs": 4, "outputs": 2, "nodes": nodes, "activation": "linear"}
    found |= {"coordinates": [[[-1], [-0.4], [0.5]], [[0.5]]], "evolved_sizes": [3, 1]}
    # -0.5 gives -1.125, 0.1 gives no connection, and 1 gives 3, for the bias too.
    assert portable.from_json(found)([1, 10, 100]) == pytest.approx([-1.125 + 300 + 3])
    finer = portable.from_json(found, [[-1, -1, -0.4, -0.4, 0.5, 0.5], [0.5]])
    assert finer([1, 1, 10, 10, 100, 100]) == pytest.approx([-1.125 + 300 + 3])
