import json
from itertools import pairwise

import pytest

import phylon
from helpers import complete, count, history, kill, query, set_flags, start, wait_until
from phylon.strategies.greedy import select

PHASES = "SELECT phase FROM generations ORDER BY generation"


def evolve(workspace, data="sine-cosine", **settings):
    options = {"name": "run", "family": "graph", "population": 5, "mlflow": False} | settings
    return phylon.evolve(data, workspace=workspace, **options)


def test_median_selection():
    assert select("abcde", 5) == list("aabbc")
    assert select("a", 3) == list("aaa")


def test_phases_follow_the_thesis_and_end_at_the_node_limit(workspace):
    run = evolve(workspace, preset="thesis", max_nodes=6, pruning=False, crossover_probability=0)
    cycle = ["growing"] * 3 + ["learning"]
    assert [phase for (phase,) in query(workspace, PHASES)] == ["learning", *cycle, *cycle]
    sizes = "SELECT count(*), count(DISTINCT params) FROM population GROUP BY generation"
    assert query(workspace, sizes)[:3] == [(1, 1), (5, 1), (5, 1)]
    assert run.summary()["stop_reason"] == "convergence"
    assert phylon.resume(run, generations=99).summary()["generations"] == 9


def test_pruning_follows_a_fall_in_training_loss_without_one_in_validation_loss(workspace):
    evolve(workspace, "diabetes", phases=8, max_params=9999, stale_phases=99)
    learnt = [json.loads(m) for (m,) in query(workspace, "SELECT metrics FROM evaluations")]
    losses = [(each["train_loss"], each["loss"]) for each in learnt if "train_loss" in each]
    expected = [
        "pruning" if now[0] < before[0] and now[1] >= before[1] else "growing"
        for before, now in pairwise(losses[:8])
    ]
    assert [phase for (phase,) in query(workspace, PHASES)][5::4] == expected
    assert set(expected) == {"growing", "pruning"}


def test_lineage_runs_unbroken_from_the_perceptron_to_the_best_learner(workspace):
    run = evolve(workspace, phases=4, crossover_probability=0.5)
    ancestors, champion = run.lineage(), run.summary()["champion"]
    assert [row["operator"] for row in ancestors if not row["parents"]] == ["perceptron"]
    assert {row["born"] for row in ancestors} == set(range(champion["born"] + 1))
    best = "SELECT max(fitness) FROM population JOIN generations USING (run, generation)"
    assert query(workspace, f"{best} WHERE phase = 'learning'") == [(champion["fitness"],)]
    crossed = "SELECT DISTINCT generation % 4 FROM lineage WHERE role = 'mate' ORDER BY 1"
    assert query(workspace, crossed) == [(2,), (3,)]
    genes = query(
        workspace, "SELECT inputs, target FROM genes WHERE genome = ?", champion["genome"]
    )
    nodes = enumerate(champion["spec"]["nodes"], 2)
    assert genes == [(f"[{source}]", node) for node, sources in nodes for source in sources]


@pytest.mark.parametrize("is_control", [False, True])
def test_only_the_control_picks_parents_from_below_the_median(workspace, is_control):
    evolve(workspace, phases=3, population=11, random_fitness=is_control)
    [(worst_place,)] = query(
        workspace,
        """SELECT max((SELECT count(*) FROM population q
                       WHERE q.generation = p.generation AND q.fitness > p.fitness))
           FROM lineage JOIN population p ON p.individual = parent""",
    )
    assert (worst_place > 5) == is_control


def test_divergence_is_stored_and_named(workspace):
    with pytest.raises(phylon.PhylonError, match="not a finite number"):
        evolve(workspace, optimiser="sgd", learning_rate=1000)
    assert query(workspace, "SELECT failure FROM evaluations") == [("diverged",)]


@pytest.mark.cold_start  # the other kill tests fork their processes
def test_killed_in_every_phase_equals_uninterrupted_on_any_number_of_cores(new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    # Long samples and epochs make each phase last long enough to be killed in.
    settings = {"population": 5, "max_nodes": 3, "phases": 4, "crossover_probability": 0.5}
    settings |= {"sample_rows": 200_000, "learning_rounds": 1000, "stagnation_rounds": 500}
    settings |= {"final_epochs": 8000, "mlflow": False}
    evolve(unbroken, **settings)
    phases = [phase for (phase,) in query(unbroken, PHASES)] + ["final"]

    arguments, killed_in = ["evolve", "sine-cosine", "--name", "run", *set_flags(**settings)], []
    for wanted in ["growing", "learning", "pruning", "final"] * 2:
        done = count(broken, "generations")
        if wanted in killed_in or wanted not in phases[done:]:
            continue
        moment = phases.index(wanted, done)
        process = start(broken, *arguments, NUMBA_NUM_THREADS="1", PYTHONHASHSEED=str(done))
        wait_until(lambda moment=moment: count(broken, "generations") >= moment, process)
        if wanted == "final":
            wait_until(lambda: count(broken, "runs WHERE stop_reason IS NOT NULL"), process)
        kill(process)
        killed_in.append(phases[count(broken, "generations")])
        arguments = ["resume"]
    assert (set(killed_in), count(broken, "results")) == (set(phases), 0)

    complete(broken, "resume")
    assert history(broken) == history(unbroken)
    assert count(broken, "evaluations") == count(unbroken, "evaluations")
    models = [[path.name for path in (each / "artifacts").iterdir()] for each in (broken, unbroken)]
    assert models[0] == models[1]
