"""The suite that every registered search must pass."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

import phylon
import toy
from helpers import complete, count, history, kill, query, set_flags, start, wait_until
from phylon.config import plugins
from phylon.genomes.nodes.space import NodeSpace
from phylon_trainers.export.programs import build

# test_retraining.py and test_tendency.py kill and resume the two that are no searches.
SEARCHES = {n: each for n, each in plugins.strategies("graph").items() if each.command == "evolve"}
ON_TABLES = [name for name, each in SEARCHES.items() if each.space_type is NodeSpace]
every = pytest.mark.parametrize("strategy", SEARCHES)
on_tables = pytest.mark.parametrize("strategy", ON_TABLES)
# These search the toy's space, which has faults to order.
general = pytest.mark.parametrize("strategy", [n for n in SEARCHES if n not in ON_TABLES])

# So that each has something to choose from, and none ends by itself within ten generations.
SMALL = {
    "greedy": {"population": 5},
    "cascade": {"population": 3},
    "node-splitting": {},
    "forward-thinking": {"population": 3, "evolve_layers": True, "width": 8},
    "neat": {"population": 12, "node_probability": 0.3, "species_distance": 1.5},
    "nasbot": {"population": 4, "proposals": 100, "min_genes": 2, "max_genes": 5},
    "pnas": {"population": 4, "min_genes": 2, "max_genes": 5},
}
SELF_DESTRUCT = """
import itertools, os, signal
calls = itertools.count()

def fitness(candidate):
    if next(calls) == int(os.environ.get("LAST_CALL", -1)):
        os.kill(os.getpid(), signal.SIGKILL)
    return -candidate.metrics["loss"]
"""


def settings_of(strategy, **more):
    small = SMALL.get(strategy, {"population": 8})
    return {"strategy": strategy, "generations": 6, "mlflow": False} | small | more


def evolve(workspace, strategy, data=None, name="run", **settings):
    data = data or ("iris" if strategy in ON_TABLES else "toy")
    return phylon.evolve(data, name=name, workspace=workspace, **settings_of(strategy, **settings))


@general
def test_killed_equals_uninterrupted_with_other_workers_and_hash_seeds(strategy, new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    # MLflow takes seconds for each start. test_kill.py has repeated kills with it on.
    settings = {"generations": 10, "job_seconds": 0.05, "fault": "nan"}
    evolve(unbroken, strategy, "pooled-toy", workers=1, **settings)
    total = count(unbroken, "evaluations")

    moment = Random(strategy).randint(total // 4, total // 2)
    flags = ["--name", "run", "--workers", 3, *set_flags(**settings_of(strategy, **settings))]
    process = start(broken, "evolve", "pooled-toy", *flags, PYTHONHASHSEED="1")
    wait_until(lambda: count(broken, "evaluations") >= moment, process)
    kill(process)
    assert count(broken, "population") < count(unbroken, "population")
    complete(broken, "resume", "--workers", 2, PYTHONHASHSEED="7")

    assert history(broken) == history(unbroken)
    assert count(broken, "evaluations") == total


@on_tables
def test_killed_on_a_table_equals_uninterrupted(strategy, new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    Path("mine.py").write_text(SELF_DESTRUCT)
    settings = {"generations": 10, "fitness": "mine.py:fitness", "final_epochs": 2}
    evolve(unbroken, strategy, **settings)

    flags, last_call = (
        set_flags(**settings_of(strategy, **settings)),
        70 if strategy == "neat" else 3,
    )
    process = start(broken, "evolve", "iris", "--name", "run", *flags, LAST_CALL=str(last_call))
    process.communicate()
    assert process.returncode == -9
    assert 0 < count(broken, "generations") < 10
    complete(broken, "resume", PYTHONHASHSEED="7")

    assert history(broken) == history(unbroken)


@every
def test_five_generations_and_five_more_equal_ten(strategy, new_workspace):
    whole, halves = new_workspace(), new_workspace()
    evolve(whole, strategy, generations=10)
    evolve(halves, strategy, generations=5)
    phylon.resume(workspace=halves, generations=10)

    expected, found = history(whole), history(halves)
    last = [row[1:] for row in found.pop("results") if row[0] == 1]
    assert last == [row[1:] for row in expected.pop("results")]
    assert found == expected


@every
def test_another_seed_gives_another_history(strategy, workspace):
    evolve(workspace, strategy, name="a", final_epochs=0)
    evolve(workspace, strategy, name="b", final_epochs=0, seed=1)
    assert history(workspace, "a")["population"] != history(workspace, "b")["population"]


@every
def test_a_budget_of_evaluations_is_kept_and_can_be_raised(strategy, new_workspace):
    whole, halves = new_workspace(), new_workspace()
    settings = {"generations": 6, "final_epochs": 0}
    needed = evolve(whole, strategy, **settings).summary()["evaluations"]
    first = evolve(halves, strategy, evaluations=needed - 1, **settings).summary()
    assert first["stop_reason"] == "evaluations"
    assert first["evaluations"] == count(halves, "evaluations") < needed
    phylon.resume(workspace=halves, evaluations=needed + 1)
    assert history(halves) == history(whole)


@every
def test_the_lineage_is_sound(strategy, workspace):
    run = evolve(workspace, strategy, **{} if strategy in ON_TABLES else {"fault": "nan"})
    rows = history(workspace)
    born = {number: generation for number, _, generation, _ in rows["individuals"]}
    genomes = {number: genome for number, genome, *_ in rows["individuals"]}
    alive = {(generation, individual) for generation, _, individual, *_ in rows["population"]}

    assert list(born) == list(range(len(born)))
    assert {(generation, number) for number, generation in born.items()} <= alive
    for generation in range(6):
        slots = [slot for own, slot, *_ in rows["population"] if own == generation]
        assert slots == list(range(max(slots) + 1))
    for generation, _, individual, _, age, *_ in rows["population"]:
        assert age == generation - born[individual]
        assert age == 0 or (generation - 1, individual) in alive
    changed = {individual for individual, *_ in rows["mutations"]}
    for child, _, parent, _, generation in rows["lineage"]:
        assert born[parent] < generation == born[child]
        # A surrogate may favour the child of any network that it has seen.
        assert (generation - 1, parent) in alive or strategy in ("nasbot", "pnas")
        assert child in changed or genomes[child] == genomes[parent]
    children = {child for child, *_ in rows["lineage"]}
    assert changed <= children
    assert children == {
        number
        for number, _, generation, operator in rows["individuals"]
        if generation and operator not in ("random", "controller")
    }
    [best] = query(
        workspace,
        """SELECT individual FROM population JOIN generations USING (run, generation)
           WHERE phase IS NULL OR phase = 'learning' ORDER BY fitness DESC NULLS LAST, individual
           LIMIT 1""",
    )
    assert (run.summary()["champion"]["individual"],) == best


@on_tables
def test_the_champion_exports_as_it_predicts(strategy, workspace):
    run = evolve(workspace, strategy, final_epochs=2)
    assert run.summary()["champion"]["params"] > 15 or strategy == "greedy"  # no perceptron
    flowers, reader = load_iris(as_frame=True).data, {}
    files = {path.name: path.read_bytes() for path in run.export("model.py")}
    exec(files["model_io.py"], reader)
    chances = build(files)(torch.from_numpy(reader["prepare"](flowers)))
    predicted = [list(row.values())[-3:] for row in run.predict(flowers)]
    np.testing.assert_allclose(chances, predicted, atol=1e-4)


@general
def test_a_nan_is_stored_as_a_failure_and_the_run_goes_on(strategy, workspace):
    assert evolve(workspace, strategy, fault="nan").summary()["status"] == "finished"
    rows = query(workspace, "SELECT genome, fitness FROM population")
    assert {fitness is None for _, fitness in rows} == {True, False}
    assert all((fitness is None) == toy.is_faulty(genome, 0.3) for genome, fitness in rows)
    failures = "SELECT DISTINCT failure, error FROM evaluations WHERE status = 'failed'"
    assert query(workspace, failures) == [("diverged", "the result was not a finite number")]


@pytest.mark.parametrize("strategy", ["sdag", "aging", "random"])
def test_early_stopping_prunes_by_the_generation_before(strategy, workspace):
    evolve(workspace, strategy, early_stop=0.25, final_epochs=0)
    first = "(SELECT min(id) FROM core_evaluations WHERE genome = p.genome)"
    rows = query(
        workspace,
        f"""SELECT born, status, json_extract(metrics, '$.early_loss') FROM core_evaluations
            JOIN (SELECT genome, min(born) AS born FROM individuals GROUP BY 1) p USING (genome)
            WHERE id = {first}""",
    )
    assert {status for born, status, _ in rows if born == 0} == {"ok"}
    # Two of the eight founders are over the bar.
    founders = "SELECT loss FROM population WHERE generation = 0 ORDER BY loss"
    [bar] = query(workspace, founders)[-3]
    children = [(status, loss) for born, status, loss in rows if born == 1]
    assert all((status == "pruned") == (loss > bar) for status, loss in children)
    assert {status for _, status, _ in rows} == {"ok", "pruned"}


@general
def test_a_run_in_which_all_fail_says_so(strategy, workspace):
    with pytest.raises(phylon.PhylonError, match=r"Every candidate failed.*not a finite"):
        evolve(workspace, strategy, fault="nan", fault_share=1)
    assert query(workspace, "SELECT status FROM runs") == [("failed",)]
    assert count(workspace, "generations") == 6


@general
def test_an_exhausted_space_costs_one_evaluation_a_genome(strategy, workspace):
    evolve(workspace, strategy, blocks="max_pool", min_genes=1, max_genes=1, final_epochs=0)
    assert count(workspace, "evaluations") == count(workspace, "genomes") < 6 * 4
    assert query(workspace, "SELECT status FROM runs") == [("finished",)]
