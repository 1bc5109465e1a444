"""The suite that every registered search must pass."""

import shutil
import time
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

import phylon
import toy
from helpers import complete, count, history, kill, query, set_flags, start, stripes, wait_until
from photos import BACKBONE
from phylon.config import plugins
from phylon.genomes.backbones.space import BackboneSpace
from phylon.genomes.layers.space import LayerSpace
from phylon.genomes.nodes.space import NodeSpace
from phylon.genomes.nodes.wiring_space import TaskSpace
from phylon.genomes.values.space import JsonSpace
from phylon_trainers.export.programs import build

SEARCHES = plugins.every_strategy()
ON_TABLES = [name for name, each in SEARCHES.items() if each.space_type in (NodeSpace, LayerSpace)]
ON_PROBLEMS = [name for name, each in SEARCHES.items() if each.space_type is JsonSpace]
ON_TASKS = [name for name, each in SEARCHES.items() if each.space_type is TaskSpace]
# These hand weights on, and the toy has none.
INHERITING = [name for name, each in SEARCHES.items() if each.inherits_weights]
ON_IMAGES = [name for name in INHERITING if name not in ON_TABLES + ON_PROBLEMS]
ON_PHOTOS = [name for name, each in SEARCHES.items() if each.space_type is BackboneSpace]
SHARING = [name for name, each in SEARCHES.items() if each.shares_weights]
ON_TOY = [name for name in SEARCHES if name not in ON_TABLES + INHERITING + ON_PHOTOS + ON_TASKS]


def for_each(names):
    """A strategy's tests stay in one process, since they share its reference run."""
    groups = dict.fromkeys(ON_PHOTOS, "exports")  # where the backbones are already measured
    cases = [pytest.param(n, marks=pytest.mark.xdist_group(groups.get(n, n))) for n in names]
    return pytest.mark.parametrize("strategy", cases)


every = for_each(SEARCHES)
# These can search the toy's space, which has faults to order.
general = for_each(ON_TOY + ON_IMAGES)

# So that each has something to choose from, and none ends by itself within ten generations.
SMALL = {
    "greedy": {"population": 5, "family": "graph"},
    "greedy.dense": {"folds": 2},
    "greedy.cnn": {"population": 3, "start_depth": 16, "growth": 0.2, "stale_phases": 10},
    "greedy.pretrained": {"population": 3, "backbones": BACKBONE, "max_madds": 10**7},
    "cascade": {"population": 3},
    "node-splitting": {},
    "forward-thinking": {"population": 3, "evolve_layers": True, "width": 8},
    "neat": {"population": 12, "node_probability": 0.3, "species_distance": 1.5},
    "nasbot": {"population": 4, "proposals": 100, "min_genes": 2, "max_genes": 5},
    "pnas": {"population": 4, "min_genes": 2, "max_genes": 5},
    "darts": {"population": 4},
    "enas": {"population": 4, "supernet_steps": 3, "warm_up": 2, "controller_rate": 0.1},
    "random-shared": {"population": 4, "supernet_steps": 3},
}
SELF_DESTRUCT = """
import itertools, os, signal
calls = itertools.count()

def fitness(candidate):
    if next(calls) == int(os.environ.get("LAST_CALL", -1)):
        os.kill(os.getpid(), signal.SIGKILL)
    return -candidate.metrics["loss"]
"""


def settings_of(strategy, data, **more):
    name, _, family = strategy.partition(".")
    if family and str(data).endswith("toy"):  # the bare name would give the toy another form
        name = f"{SEARCHES[strategy].__module__}:{SEARCHES[strategy].__name__}"
    small = SMALL.get(strategy, {"population": 8})
    return {"strategy": name, "generations": 6, "mlflow": False} | small | more


def evolve(workspace, strategy, data="toy", name="run", **settings):
    settings = settings_of(strategy, data, **settings)
    return phylon.evolve(data, name=name, workspace=workspace, **settings)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    """Only a run that is to be killed needs slow jobs, and that is in another process."""
    monkeypatch.setattr(toy, "time", SimpleNamespace(time=time.time, sleep=lambda seconds: None))


@pytest.fixture(scope="module")
def reference_of(new_workspace, tmp_path_factory):
    """Gives a strategy's unbroken run of ten generations, one job at a time, and its options."""
    images = tmp_path_factory.mktemp("images") / "stripes.npz"
    np.savez(images, **dict(zip(("images", "labels"), stripes(120), strict=True)))

    @cache
    def make(strategy):
        if strategy in ON_TABLES:
            options = {"data": "iris", "final_epochs": 2}
        elif strategy in ON_IMAGES:
            options = {"data": images, "final_epochs": 2, "device": "cpu", "final_threads": 1}
        elif strategy in ON_PHOTOS:
            options = {"data": images, "device": "cpu"}
        elif strategy in ON_PROBLEMS:
            options = {"data": "problems:Walk", "pause": 0.01, "edge": 1.5}
        elif strategy in ON_TASKS:
            options = {"data": "tasks:Brightest", "pause": 0.002, "valid_episodes": 2}
            if strategy != "hyperneat":
                options |= {"data": "tasks:Echo", "recurrent": True, "edge": 0.99, "delay": 1}
        else:
            options = {"data": "toy", "job_seconds": 0.05, "fault": "nan"}
        options["generations"], folder = 10, new_workspace()
        run = evolve(folder, strategy, workers=1, **options)
        assert count(folder, "generations") == 10
        return SimpleNamespace(folder=folder, run=run, options=options)

    return make


@pytest.fixture
def reference(reference_of, strategy):
    return reference_of(strategy)


@for_each(ON_TOY + ON_IMAGES + ON_PROBLEMS + ON_TASKS)
def test_killed_equals_uninterrupted_with_other_workers_and_hash_seeds(
    strategy, reference, workspace
):
    unbroken, broken = reference.folder, workspace
    total = count(unbroken, "evaluations")
    data = "pooled-toy" if strategy in ON_TOY else reference.options["data"]

    moment = Random(strategy).randint(total // 4, total // 2)
    flags = ["--name", "run", "--workers", 3]
    flags += set_flags(**settings_of(strategy, **reference.options))
    process = start(broken, "evolve", data, *flags, PYTHONHASHSEED="1")
    wait_until(lambda: count(broken, "evaluations") >= moment, process)
    kill(process)
    assert count(broken, "population") < count(unbroken, "population")
    complete(broken, "resume", "--workers", 2, PYTHONHASHSEED="7")

    assert history(broken) == history(unbroken)
    assert count(broken, "evaluations") == total


@for_each(ON_TABLES)
def test_killed_on_a_table_equals_uninterrupted(strategy, new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    Path("mine.py").write_text(SELF_DESTRUCT)
    settings = {"generations": 10, "fitness": "mine.py:fitness", "final_epochs": 2}
    evolve(unbroken, strategy, "iris", **settings)

    flags, last_call = (
        set_flags(**settings_of(strategy, "iris", **settings)),
        70 if strategy == "neat" else 3,
    )
    process = start(broken, "evolve", "iris", "--name", "run", *flags, LAST_CALL=str(last_call))
    process.communicate()
    assert process.returncode == -9
    assert 0 < count(broken, "generations") < 10
    complete(broken, "resume", PYTHONHASHSEED="7")

    assert history(broken) == history(unbroken)


@every
def test_five_generations_and_five_more_equal_ten(strategy, reference, workspace):
    evolve(workspace, strategy, **reference.options | {"generations": 5})
    phylon.resume(workspace=workspace, generations=10)

    expected, found = history(reference.folder), history(workspace)
    last = [row[1:] for row in found.pop("results") if row[0] == 1]
    assert last == [row[1:] for row in expected.pop("results")]
    assert found == expected


@every
def test_another_seed_gives_another_history(strategy, reference):
    copy = shutil.copytree(reference.folder, Path("copy").resolve())
    changed = {"generations": 6, "final_epochs": 0, "seed": 1}
    evolve(copy, strategy, name="other", **reference.options | changed)
    first_six = [row for row in history(copy)["population"] if row[0] < 6]
    assert history(copy, "other")["population"] != first_six


@every
def test_a_budget_of_evaluations_is_kept_and_can_be_raised(strategy, reference, workspace):
    needed = reference.run.summary()["evaluations"]
    options = reference.options | {"final_epochs": 0, "evaluations": needed - 1}
    first = evolve(workspace, strategy, **options).summary()
    assert first["stop_reason"] == "evaluations"
    computed = count(workspace, "evaluations")
    assert first["evaluations"] <= computed < needed
    # Only a generation with two rounds of jobs can be given up after some were done.
    has_two_rounds = "contenders" in first["settings"] or strategy in SHARING
    assert first["evaluations"] == computed or has_two_rounds
    phylon.resume(workspace=workspace, evaluations=needed + 1)
    assert history(workspace) == history(reference.folder) | {"results": []}


@every
def test_the_lineage_is_sound(strategy, reference):
    rows = history(reference.folder)
    born = {number: generation for number, _, generation, _ in rows["individuals"]}
    genomes = {number: genome for number, genome, *_ in rows["individuals"]}
    alive = {(generation, individual) for generation, _, individual, *_ in rows["population"]}

    assert list(born) == list(range(len(born)))
    assert {(generation, number) for number, generation in born.items()} <= alive
    for generation in range(10):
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
        if generation and operator not in ("random", "controller", "derivation", "assembly")
    }
    champion = reference.run.summary()["champion"]["individual"]
    contenders = "phase IS NULL OR phase = 'learning'"
    contenders += " OR phase = 'growing'" * (strategy == "greedy.cnn")
    if strategy in SHARING:  # whose earlier scores no longer count
        contenders = "generation = 9 AND fitness IS NOT NULL"
    order = "slot" if strategy == "darts" else "fitness DESC NULLS LAST, individual"
    [best] = query(
        reference.folder,
        f"""SELECT individual FROM population JOIN generations USING (run, generation)
            WHERE {contenders} ORDER BY {order} LIMIT 1""",
    )
    assert (champion,) == best or strategy in ON_TASKS  # where other episodes choose it


@for_each(ON_TABLES + ON_IMAGES)
def test_the_champion_exports_as_it_predicts(strategy, reference):
    run, reader = reference.run, {}
    assert run.summary()["champion"]["params"] > 15 or strategy == "greedy"  # no perceptron
    inputs = load_iris(as_frame=True).data if strategy in ON_TABLES else stripes(20, seed=1)[0]
    files = {path.name: path.read_bytes() for path in run.export("model.py")}
    exec(files["model_io.py"], reader)
    chances = build(files)(torch.from_numpy(reader["prepare"](inputs)))
    predicted = [list(row.values())[-3:] for row in run.predict(inputs)]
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
    # Without a first network there are no weights to go on from.
    assert count(workspace, "generations") == (1 if strategy in ON_IMAGES else 6)


@for_each([name for name in ON_TOY if name not in (*SHARING, "leaf")])  # whose own tests have this
def test_an_exhausted_space_costs_one_evaluation_a_genome(strategy, workspace):
    evolve(workspace, strategy, blocks="max_pool", min_genes=1, max_genes=1, final_epochs=0)
    assert count(workspace, "evaluations") == count(workspace, "genomes") < 6 * 4
    assert query(workspace, "SELECT status FROM runs") == [("finished",)]


@for_each(ON_IMAGES)
def test_in_an_exhausted_space_the_one_network_goes_on_training(strategy, reference, workspace):
    options = reference.options | {"blocks": "conv", "conv_kernels": 1, "start_depth": 1}
    options |= {"generations": 1, "final_epochs": 0}
    np.savez("dots.npz", images=stripes(60, 2, side=1)[0][..., :1], labels=np.arange(60) % 2)
    options |= {"data": "dots.npz", "activations": "selu", "max_activations": 2}
    evolve(workspace, strategy, **options | {"generations": 6})
    assert (count(workspace, "genomes"), count(workspace, "evaluations")) == (1, 6)
    assert query(workspace, "SELECT status FROM runs") == [("finished",)]
