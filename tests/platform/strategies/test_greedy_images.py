"""`greedy` on images, with real networks."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import phylon
from helpers import (
    SLOWLY,
    TINY_GREEDY,
    complete,
    count,
    history,
    kill,
    query,
    set_flags,
    start,
    wait_until,
)
from phylon.strategies.greedy_images import winner

pytestmark = pytest.mark.xdist_group("greedy-images")

SETTINGS = TINY_GREEDY | {"final_epochs": 3, "final_images": 400, "mlflow": False}
GENERATIONS = 4
PHASES = "SELECT phase FROM generations WHERE run = 'run' ORDER BY generation"


def evolve(workspace, name="run", data="digits", **settings):
    return phylon.evolve(data, name=name, workspace=workspace, workers=1, **SETTINGS | settings)


def worst_parents(workspace, run):
    return count(
        workspace,
        f"""population p WHERE run = '{run}' AND generation > 0
            AND individual IN (SELECT parent FROM lineage WHERE run = p.run)
            AND fitness = (SELECT min(fitness) FROM population
                           WHERE run = p.run AND generation = p.generation)""",
    )


@pytest.fixture(scope="module")
def unbroken(new_workspace):
    workspace = new_workspace()
    evolve(workspace, generations=GENERATIONS)
    return workspace


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


@pytest.mark.parametrize(
    ("ranks", "costs", "slot"),
    [([-9, -7, -8], [12, 12, 12], 1), ([-9, -6, -7], [10, 20, 12], 2), ([-9, -9], [12, 10], 1)],
    ids=["equal costs", "gain for cost", "a tie"],
)
def test_the_winner(ranks, costs, slot):
    members = [SimpleNamespace(rank=rank) for rank in ranks]
    assert winner(members, costs) is members[slot]


def test_weights_descend_unbroken_from_the_starter_to_a_larger_champion(unbroken):
    run = phylon.Workspace(unbroken).run("run")
    ancestors, champion = run.lineage(), run.summary()["champion"]
    assert sorted(row["born"] for row in ancestors) == list(range(champion["born"] + 1))
    assert [row["operator"] for row in ancestors if not row["parents"]] == ["starter"]
    [(fitness, params)] = query(unbroken, "SELECT fitness, params FROM population LIMIT 1")
    assert champion["fitness"] > fitness
    assert champion["params"] > 2 * params


def test_a_generation_is_distinct_children_of_the_winner_of_the_one_before(workspace):
    # Rounding can change the winner. With this seed, each possible one has three distinct children.
    evolve(workspace, seed=5, generations=GENERATIONS, final_epochs=0)
    assert query(workspace, PHASES) == [("learning",)] + [("growing",)] * (GENERATIONS - 1)
    children = """SELECT count(DISTINCT genome), count(DISTINCT parent), operator
        FROM lineage JOIN individuals USING (run, operator)
        WHERE individual = child GROUP BY born"""
    assert query(workspace, children) == [(3, 1, "mutation")] * (GENERATIONS - 1)
    assert worst_parents(workspace, "run") == 0


def test_the_control_breeds_from_the_worst_child_too(copy):
    evolve(copy, "control", generations=7, trial_images=1, random_fitness=True, stale_phases=9)
    assert worst_parents(copy, "control") > 0


def test_killed_and_then_extended_equals_uninterrupted(unbroken, workspace):
    settings = SETTINGS | {"generations": GENERATIONS - 1, "final_threads": 1}
    flags = ["--name", "run", *set_flags(**settings)]
    process = start(workspace, "evolve", "digits", *flags, **SLOWLY)
    wait_until(lambda: count(workspace, "evaluations") > 1, process)
    kill(process)
    assert count(workspace, "generations") < GENERATIONS - 1
    complete(workspace, "resume", "--generations", GENERATIONS, "--workers", 2)
    assert history(workspace) == history(unbroken)
    [model] = (workspace / "artifacts").iterdir()
    assert model.read_bytes() == (unbroken / "artifacts" / model.name).read_bytes()


def test_another_run_takes_the_weights_only_for_the_same_training_images(copy, caplog):
    def first_loss(name, **settings):
        settings |= {"generations": 1, "final_epochs": 0, "trial_images": 1}
        phylon.evolve(from_run="run", name=name, workspace=copy, **settings)
        return query(copy, "SELECT loss FROM population WHERE run = ?", name)[0][0]

    same = first_loss("same")
    assert "new weights" not in caplog.text
    assert same < first_loss("other", split_seed=1) / 2
    assert "new weights" in caplog.text


def test_retraining_goes_on_from_the_model_and_keeps_the_caps_of_its_search(copy):
    before = phylon.Workspace(copy).run("run").summary()
    still = {"final_learning_rate": 1e-9, "final_muon_rate": 0}
    after = phylon.train("run", workspace=copy, epochs=1, **still).summary()
    assert after["valid"]["loss"] == pytest.approx(before["valid"]["loss"], rel=0.1)
    assert after["settings"]["max_params"] == 20_000_000


def test_with_no_phases_the_starter_gets_the_final_training(copy):
    summary = evolve(copy, "plain", phases=0).summary()
    assert (summary["generations"], summary["stop_reason"]) == (1, "convergence")
    assert summary["model"]["epochs"] == 3


def test_a_network_that_cannot_grow_is_pruned(workspace):
    pixels = np.random.default_rng(0).integers(256, size=(60, 4, 4), dtype=np.uint8)
    np.savez("noise.npz", images=pixels, labels=np.arange(60) % 2)
    caps = {"start_depth": 48, "max_params": 700}
    evolve(workspace, data="noise.npz", generations=2, final_epochs=0, **caps)
    assert query(workspace, PHASES) == [("learning",), ("pruning",)]
    changes = query(workspace, "SELECT kind, detail FROM mutations")
    assert {(kind, json.loads(detail)["to"]) for kind, detail in changes} == {
        ("narrow", 32),
        ("kernel", 1),
    }
