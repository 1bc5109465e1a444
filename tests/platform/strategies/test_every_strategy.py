"""The suite that every registered search must pass."""

from random import Random

import pytest

import phylon
import toy
from helpers import complete, count, history, kill, query, set_flags, start, wait_until
from phylon import plugins
from phylon.genomes.base import Space


def is_general(strategy):
    """Whether it searches any space from scratch, and so can run on the toy's."""
    return plugins.strategy_named(strategy, "graph").space_type is Space


# test_retraining.py and test_tendency.py kill and resume the two that are no searches.
SEARCHES = [name for name, each in plugins.strategies("graph").items() if each.command == "evolve"]
every = pytest.mark.parametrize("strategy", SEARCHES)
# These need the toy's faults. test_greedy.py has their counterparts on node graphs.
general = pytest.mark.parametrize("strategy", list(filter(is_general, SEARCHES)))


def evolve(workspace, strategy, data="toy", **settings):
    options = {"population": 8, "generations": 6, "name": "run", "mlflow": False} | settings
    return phylon.evolve(data, strategy=strategy, workspace=workspace, **options)


def evolve_any(workspace, strategy, **settings):
    if is_general(strategy):
        return evolve(workspace, strategy, **settings)
    options = {"population": 5, "generations": 6, "name": "run", "mlflow": False} | settings
    return phylon.evolve("iris", strategy=strategy, workspace=workspace, **options)


@general
def test_killed_equals_uninterrupted_with_other_workers_and_hash_seeds(strategy, new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    settings = {"population": 8, "generations": 10, "job_seconds": 0.05, "fault": "nan"}
    settings["mlflow"] = False  # seconds for each start; test_kill.py has the kills with it on
    evolve(unbroken, strategy, "pooled-toy", workers=1, **settings)
    total = count(unbroken, "evaluations")

    rng = Random(strategy)
    arguments = ["evolve", "pooled-toy", "--name", "run", *set_flags(strategy=strategy, **settings)]
    for hash_seed, moment in enumerate([rng.randint(2, total // 4), total // 2]):
        process = start(broken, *arguments, "--workers", 3, PYTHONHASHSEED=str(hash_seed))
        wait_until(lambda moment=moment: count(broken, "evaluations") >= moment, process)
        kill(process)
        assert count(broken, "population") < count(unbroken, "population")
        arguments = ["resume"]
    complete(broken, "resume", "--workers", 2, PYTHONHASHSEED="7")

    assert history(broken) == history(unbroken)
    assert count(broken, "evaluations") == total


@every
def test_five_generations_and_five_more_equal_ten(strategy, new_workspace):
    whole, halves = new_workspace(), new_workspace()
    evolve_any(whole, strategy, generations=10)
    evolve_any(halves, strategy, generations=5)
    phylon.resume(workspace=halves, generations=10)

    expected, found = history(whole), history(halves)
    last = [row[1:] for row in found.pop("results") if row[0] == 1]
    assert last == [row[1:] for row in expected.pop("results")]
    assert found == expected


@every
def test_another_seed_gives_another_history(strategy, workspace):
    evolve_any(workspace, strategy, name="a")
    evolve_any(workspace, strategy, name="b", seed=1)
    assert history(workspace, "a")["individuals"] != history(workspace, "b")["individuals"]


@general
def test_the_lineage_is_sound(strategy, workspace):
    run = evolve(workspace, strategy, fault="nan")
    rows = history(workspace)
    born = {number: generation for number, _, generation, _ in rows["individuals"]}
    alive = {(generation, individual) for generation, _, individual, *_ in rows["population"]}

    assert list(born) == list(range(len(born)))
    assert [row[:2] for row in rows["population"]] == [(g, s) for g in range(6) for s in range(8)]
    for generation, _, individual, _, age, *_ in rows["population"]:
        assert age == generation - born[individual]
        assert age == 0 or (generation - 1, individual) in alive
    for child, _, parent, _, generation in rows["lineage"]:
        assert parent < child
        assert generation == born[child]
        assert (generation - 1, parent) in alive
    children = {child for child, *_ in rows["lineage"]}
    assert children == {n for n, _, _, operator in rows["individuals"] if operator != "random"}
    assert children == {individual for individual, *_ in rows["mutations"]}
    best = "SELECT individual FROM population ORDER BY fitness DESC NULLS LAST, individual LIMIT 1"
    assert [(run.summary()["champion"]["individual"],)] == query(workspace, best)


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
    assert count(workspace, "population") == 6 * 8


@general
def test_an_exhausted_space_costs_one_evaluation_a_genome(strategy, workspace):
    evolve(workspace, strategy, blocks="max_pool", min_genes=1, max_genes=1, final_epochs=0)
    assert count(workspace, "population") == 6 * 8
    assert count(workspace, "evaluations") == count(workspace, "genomes") < 6 * 8
