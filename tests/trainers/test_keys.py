"""No setting of any family lets a run take a cached result that it would not have computed.

Settings enrol themselves: each gets the first of `VALUES` that its family accepts.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from random import Random
from typing import Literal, get_args, get_origin

import numpy as np
import pandas as pd
import pytest

import phylon
from helpers import TINY, history, query, stripes
from photos import BACKBONE
from phylon.config import plugins
from phylon.config.plan import Plan
from phylon.genomes.cells.genome import OPS, Cell
from phylon.interfaces.data_source import Sources
from phylon.interfaces.jobs import Job, Task
from phylon.utils.hashing import digest
from phylon_trainers.lookup import nasbench

# Small numbers come first, so that a cap is reached.
VALUES = [True, False, 0, 0.5, 1, 2, 3, 5, 8, 13, 100, 200_000]
VALUES += ["balanced", "accuracy", "mae", "b", "kind", "utf-8", ","]
# Those that have no other value on every machine and for this data.
FIXED = {"cnn": {"task", "device"}, "graph": {"output"}, "cell": set(), "dense": set()}
FIXED |= {"pretrained": set(), "substrate": {"activation"}}
USUAL = {
    "cell": {"strategy": "aging"},
    "cnn": TINY | {"final_threads": 1, "candidate_epochs": 1, "candidate_images": 40},
    "dense": {"target": "label", "folds": 2},
    "graph": {"strategy": "sdag", "learning_rounds": 6, "sample_rows": 50, "target": "label"},
    "pretrained": {"backbones": BACKBONE, "candidate_images": 20, "test_fraction": 0.5},
    "substrate": {"feature_grid": 2},
}
FAMILIES = [
    name
    for name, kind in plugins.families().items()
    if "phylon_trainers" in kind.__module__
    if name not in ("problem", "control")  # whose runs share no results
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=90).round(3), "b": rng.integers(0, 9, 90)})
    frame = frame.assign(kind=rng.choice(["x", "y"], 90), label=np.where(frame.a > 0.5, "p", "q"))
    frame.to_csv(folder / "table.csv", index=False)
    images, labels = stripes(60)
    np.savez(folder / "images.npz", images=images[:-4], labels=labels[:-4] % 2)
    names = [Cell(ops).name for ops in product(OPS, repeat=6)]
    for file, split in ((nasbench.SHORT, "val"), (nasbench.FULL, "test")):
        columns = [f"{name}-{split}" for name in ("cifar10", "cifar100", "imagenet")]
        scores = pd.DataFrame(rng.uniform(1, 99, (len(names), 3)).round(1), names, columns)
        scores.to_csv(folder / file, index_label="cellstr")
    tables = dict.fromkeys(("graph", "dense"), folder / "table.csv")
    return tables | {
        "cnn": folder / "images.npz",
        "pretrained": folder / "images.npz",
        "substrate": folder / "images.npz",
        "cell": folder,
    }


def literals(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for part in get_args(annotation) for value in literals(part)]


def variants(name, data):
    """The usual family, and for each setting a value and a family that differs in that."""
    kind, found = plugins.family_named(name), {}
    usual = Plan.make(name, str(data), USUAL[name]).family
    for setting, field in kind.settings_type.model_fields.items():
        for value in [*literals(field.annotation), *VALUES]:
            with suppress(phylon.InputError):
                settings = kind.settings_type.pick(USUAL[name] | {setting: value})
                if getattr(settings, setting) != getattr(usual.settings, setting):
                    found[setting] = value, kind(Sources(str(data)), settings)
                    break
        else:
            # A reading setting may be for another kind of file.
            assert setting in {*FIXED[name], *kind.reading_settings}, f"add a value for {setting}"
    return usual, found


@pytest.mark.xdist_group("exports")  # where the backbones are already measured
@pytest.mark.parametrize("name", FAMILIES)
def test_equal_keys_mean_equal_results_for_every_setting(name, data):
    """Runs share nothing but results by key, so then a shared workspace equals a fresh one."""
    usual, others = variants(name, data[name])
    if name == "substrate":
        wiring = usual.space.perceptron(Random(0))
        genome, weights = wiring.genome(), wiring.with_weights(np.float32(1)).artifact()
    else:
        genome, weights = usual.space.sample(Random(0)), None
    jobs = {"candidates": Job(genome, 0, {}, weights)}
    jobs["final"] = Job(genome, 0, {"epochs": 1.0}, weights)
    if name == "cnn":
        jobs["children"] = Job(genome, 0, {"images": 10})
        sizes = {"depth": 1, "cells_per_stage": 1, "steps": 1, "batch_size": 8, "rate": 0.1}
        jobs["supernet"] = Job(None, 0, sizes | {"cells": [["skip_connect"] * 6]})

    def result(runner, job):
        [outcome] = runner.run([Task("0", job)], lambda *_: None)
        return replace(outcome, seconds=0)

    for role, job in jobs.items():
        own = getattr(usual, role)
        expected = result(own, job)
        assert expected.fitness is not None if job.genome else expected.weights
        for setting, (value, family) in others.items():
            runner = getattr(family, role)
            if digest(runner.identity()) == digest(own.identity()):
                assert result(runner, job) == expected, (role, setting, value)
            elif setting.startswith("final_"):
                assert role != "candidates", f"{setting} keeps a search from its cache"


@pytest.mark.parametrize("cap", [{"max_params": 12}, {"max_madds": 12}, {"max_nodes": 0}])
def test_a_network_over_a_cap_fails_though_another_run_has_scored_it(tmp_path, cap):
    options = {"strategy": "node-splitting", "first_nodes": 1, "generations": 1, "mlflow": False}
    options |= {"workspace": tmp_path, "final_epochs": 0}
    assert phylon.evolve("diabetes", **options).summary()["champion"]["params"] == 13
    with pytest.raises(phylon.PhylonError, match="over max_"):
        phylon.evolve("diabetes", **options | cap)


def test_a_search_whose_keys_changed_midway_counts_its_evaluations_alike(tmp_path, monkeypatch):
    options = {"strategy": "sdag", "population": 6, "elitism": 0.5, "learning_rounds": 2}
    options |= {"evaluations": 20, "mlflow": False, "name": "run"}
    phylon.evolve("iris", workspace=tmp_path / "unbroken", **options)
    run = phylon.evolve("iris", workspace=tmp_path / "upgraded", generations=2, **options)
    monkeypatch.setattr("phylon_trainers.graph.runners.VERSION", 1000)
    phylon.resume(run, generations=1000)
    counts = "SELECT generation, evaluations FROM generations ORDER BY 1"
    assert query(tmp_path / "upgraded", counts) == query(tmp_path / "unbroken", counts)
    assert (
        history(tmp_path / "upgraded")["population"] == history(tmp_path / "unbroken")["population"]
    )
