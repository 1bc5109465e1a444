"""Real runs whose champions have modules: on a supernet, and under `leaf`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import phylon
from helpers import (
    TINY,
    complete,
    count,
    history,
    kill,
    query,
    set_flags,
    start,
    stripes,
    wait_until,
)
from phylon.config.plan import Plan
from phylon.genomes.blocks.genome import Block, BlockDag, TrainingFactors
from phylon.interfaces.jobs import Job, Task
from phylon_trainers.export.programs import build

pytestmark = pytest.mark.xdist_group("exports")  # where the exporters are already imported

USUAL = {"device": "cpu", "precision": "float32", "mlflow": False, "final_threads": 1}
USUAL |= {"generations": 3, "final_epochs": 2, "population": 3}
SUPERNET = USUAL | {"cell_depth": 4, "supernet_depth": 2, "supernet_steps": 3, "supernet_batch": 32}
METHODS = {
    "darts": SUPERNET | {"strategy": "darts", "order": 2},
    "enas": SUPERNET | {"strategy": "enas", "warm_up": 0, "controller_steps": 2},
    "random-shared": SUPERNET | {"strategy": "random-shared"},
    "leaf": TINY | USUAL | {"strategy": "leaf", "candidate_epochs": 1},
}
STALLING = """
import os, time
from pathlib import Path

def fitness(candidate):
    with Path("calls").open("a") as file:
        file.write(".")
    if Path("calls").stat().st_size >= float(os.environ.get("LAST_CALL", "inf")):
        Path("waiting").touch()
        time.sleep(600)
    return -candidate.metrics["loss"]
"""


@pytest.fixture(autouse=True)
def _images():
    np.savez("stripes.npz", **dict(zip(("images", "labels"), stripes(120), strict=True)))


def evolve(workspace, method, **more):
    return phylon.evolve("stripes.npz", name="run", workspace=workspace, **METHODS[method] | more)


@pytest.mark.parametrize("method", METHODS)
def test_the_champion_exports_as_it_predicts_with_each_module_once(workspace, method):
    run, images = evolve(workspace, method, workers=1), stripes(20, seed=1)[0]
    files = {path.name: path.read_bytes() for path in run.export("model.py")}
    predicted = [list(row.values())[-3:] for row in run.predict(images)]
    np.testing.assert_allclose(build(files)(torch.from_numpy(images)), predicted, atol=1e-4)
    spec, source = run.summary()["champion"]["spec"], files["model.py"].decode()
    assert source.count("class Module") == len(spec["modules"]) > 0
    assert source.count(" = Module") == sum(gene["op"] == "call" for gene in spec["genes"])
    if method == "random-shared":
        session = onnxruntime.InferenceSession(run.export("other.onnx")[0])
        [found] = session.run(None, {session.get_inputs()[0].name: images})
        np.testing.assert_allclose(found, predicted, atol=1e-4)


@pytest.mark.parametrize("method", ["darts", "enas"])
def test_a_killed_search_ends_as_an_unbroken_one_with_other_threads(new_workspace, method):
    Path("mine.py").write_text(STALLING)
    unbroken, broken = new_workspace(), new_workspace()
    settings = METHODS[method] | {"fitness": "mine.py:fitness", "final_threads": 2}
    flags = ["--name", "run", "--workers", 2, *set_flags(**settings)]
    last_call = "5" if method == "darts" else "9"
    process = start(broken, "evolve", "stripes.npz", *flags, LAST_CALL=last_call)
    wait_until(Path("waiting").exists, process)
    kill(process)
    assert count(broken, "generations") == 1
    complete(broken, "resume", PYTHONHASHSEED="7")

    evolve(unbroken, method, fitness="mine.py:fitness", workers=1)
    assert history(broken) == history(unbroken)
    mixing = "SELECT * FROM mixing_weights ORDER BY 2, 3, 4"
    assert query(broken, mixing) == query(unbroken, mixing)
    totals = query(broken, "SELECT sum(weight) FROM mixing_weights GROUP BY generation, decision")
    assert totals == [(pytest.approx(1),)] * 3 * 6


def test_shared_scores_are_apart_and_any_of_the_best_can_be_trained(workspace, command):
    run = evolve(workspace, "random-shared", workers=1, final_epochs=0)
    slots = run.table("population")
    assert slots.fitness.notna().all()
    assert slots[["loss", "accuracy"]].isna().all(axis=None)
    best = [each["individual"] for each in run.summary()["shortlist"]]
    last = slots.query("generation == 2").sort_values("fitness", ascending=False)
    assert best == list(last.individual)
    assert command("show", "run", "--workspace", workspace).stdout.count("~0|+|") == 1 + len(best)

    alone = phylon.train(run, individual=best[1], epochs=1, workers=1)
    assert alone.summary()["champion"]["genome"] == last.genome.iloc[1]
    assert alone.table("population").accuracy.notna().all()
    assert alone.table("lineage").gain.isna().all()
    grown = phylon.evolve(from_run=alone, strategy="greedy", generations=2, workers=1)
    assert grown.summary()["status"] == "finished"


def test_a_supernets_training_goes_on_exactly_from_a_snapshot():
    runner = Plan.make("cnn", "stripes.npz", METHODS["darts"]).runner
    mixing = {"order": 1, "rate": 0.1, "decay": 0, "beta": 1}
    options = {"depth": 2, "cells_per_stage": 1, "steps": 4, "batch_size": 32, "rate": 0.1}
    task, snapshots = Task("0", Job(None, 0, options | {"mixing": mixing})), []
    [whole] = runner.run([task], lambda key, fraction, snapshot: snapshots.append(snapshot()))
    [rest] = runner.run([replace(task, snapshot=snapshots[1])], lambda *_: snapshots.append(None))
    assert (rest.weights, len(snapshots)) == (whole.weights, 4 + 2)


def test_a_supernet_that_diverges_says_so(workspace):
    with pytest.raises(phylon.PhylonError, match=r"supernet's training failed.*supernet_rate"):
        evolve(workspace, "random-shared", workers=1, supernet_rate=1e30)


def test_evolved_factors_multiply_the_training_settings():
    def fitness(factors, **settings):
        genome = BlockDag((Block("conv", (-1,), 3, 4),), training=factors)
        runner = Plan.make("cnn", "stripes.npz", METHODS["leaf"] | settings).runner
        make = runner._model
        runner._model = lambda job, parent: replace(make(plain, parent), genome=genome)
        [outcome] = runner.run([Task("0", Job(genome, 0))], lambda *_: None)
        return outcome.fitness

    plain = Job(BlockDag((Block("conv", (-1,), 3, 4),)), 0)  # so that all start from its weights
    scaled = fitness(TrainingFactors(2, 0.5), learning_rate=0.01, batch_size=20)
    assert scaled == fitness(TrainingFactors(), learning_rate=0.02, batch_size=10)
    assert scaled != fitness(TrainingFactors(), learning_rate=0.01, batch_size=20)
