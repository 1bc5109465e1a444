"""Replaying recorded changes finds the nodes that a child shares with its parent."""

import numpy as np
import pytest

import phylon
from helpers import query
from phylon.genomes.nodes.genome import LINK, Wiring
from phylon.reports import tree
from phylon.store import ancestry
from phylon.store.store import Store

INPUTS = 10  # of the diabetes table


def replayed(run):
    store = Store(run.workspace, create=False)
    with store.database.read() as session:
        row = store.run(run.name)
        found = ancestry.individuals(session, row.id)
        drawn = tree.data(session, row, found, {}, None)["individuals"]
    return found, {(row.id, each["number"]): each["nodes"] for each in drawn if each["nodes"]}


def hidden_ids(run):
    """Of everyone in the workspace, from their weights, which the replay does not use."""
    sql = """SELECT m.run_id, individual, content FROM core_members m
             JOIN core_evaluations e ON e.id = evaluation_id
             JOIN core_run_weights ON hash = weights"""
    rows = query(run.workspace, sql)
    return {row[:2]: Wiring(INPUTS, 1, np.frombuffer(row[2], LINK)).hidden for row in rows}


@pytest.mark.parametrize(
    "method",
    [
        {"strategy": "greedy", "max_nodes": 3},
        {"strategy": "neat", "node_probability": 0.5},
        {"strategy": "cascade"},
        {"strategy": "forward-thinking", "evolve_layers": True, "width": 8},
        {"strategy": "sdag", "generations": 1},
    ],
    ids=lambda method: method["strategy"],
)
def test_the_replay_agrees_with_the_weights_in_a_run_and_in_its_descendant(tmp_path, method):
    options = {"population": 5, "generations": 10, "final_epochs": 0, "learning_rounds": 2}
    options |= {"workspace": tmp_path, "mlflow": False}
    first = phylon.evolve("diabetes", **options | method)
    second = phylon.evolve(from_run=first, strategy="greedy", **options)
    ids = hidden_ids(second)
    for found, changes in map(replayed, (first, second)):
        assert changes.keys() == {key for key, one in found.items() if one.parents}
        for key, (role, new, gone) in changes.items():
            own, theirs = ids[key], ids[found[key].parents[role]]
            assert new == [at for at, node in enumerate(own, INPUTS) if node not in theirs]
            assert gone == [at for at, node in enumerate(theirs, INPUTS) if node not in own]


def test_a_crossover_and_then_a_mutation_from_scratch(tmp_path):
    options = {"population": 8, "generations": 5, "final_epochs": 0, "learning_rounds": 1}
    run = phylon.evolve("iris", strategy="sdag", workspace=tmp_path, mlflow=False, **options)
    found, changes = replayed(run)
    assert changes.keys() == {key for key, one in found.items() if one.parents}
    assert "outer" in {role for role, _, _ in changes.values()}
