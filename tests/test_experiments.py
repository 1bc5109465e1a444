"""The files in experiments/ are the thesis's experiments, at every scale."""

import runpy

import numpy as np
import pytest

import phylon
from helpers import ROOT, query, stripes
from phylon.config.plan import check

RUNNER = runpy.run_path(str(ROOT / "experiments" / "run.py"))
load = RUNNER["load"]
POINTS = [24, 4, 15, 15, 4, 8, 8, 16, 16, 3 * 16, 3, 3]


@pytest.fixture(autouse=True)
def _images():
    np.savez("stripes.npz", **dict(zip(("images", "labels"), stripes(120), strict=True)))


@pytest.mark.parametrize("scale", RUNNER["SCALES"])
def test_each_has_the_thesiss_number_of_points(scale):
    experiments = [load(name, scale, "stripes.npz") for name in RUNNER["NAMES"][1:]]
    assert [len(each.get("retrain") or phylon.plan_sweep(each)) for each in experiments] == POINTS


def test_the_thesiss_scale_is_its_own():
    for name in RUNNER["NAMES"]:
        file = load(name)
        groups = check("cnn", {"strategy": file.get("strategy", "sdag")} | file["settings"])
        found = {key: value for group in groups for key, value in group}
        if name == "tendency":
            expected = {"lengths": (5, 10, 15, 20, 25, 30), "networks": 100, "epochs": 100}
        elif name in ("exp05", "exp12"):
            expected = {"final_images": None, "final_epochs": 50}
        else:
            expected = {"population": 100, "generations": 100, "candidate_images": 4500}
        assert found | expected == found, name


def test_a_retraining_runs_its_sweeps_first_and_nothing_twice(tmp_path):
    for _ in range(2):
        RUNNER["perform"]("exp12", "tiny", "stripes.npz")
    sources = "SELECT run, sweep FROM lineage JOIN runs ON name = parent_run WHERE run != name"
    assert query(tmp_path / ".phylon", sources) == [
        (f"exp12-tiny-stripes-{name}", f"{name}-tiny-stripes")
        for name in ("exp06", "exp07", "exp11")
    ]
    statuses = "SELECT status, count(*) FROM runs GROUP BY 1"
    assert query(tmp_path / ".phylon", statuses) == [("finished", 8 + 8 + 3 + 3)]
