import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import pearsonr

import phylon
from helpers import SLOWLY, complete, count, history, kill, query, start, wait_until
from phylon.reports.tendency import analyse

STUDY = [
    *("tendency", "digits", "--name", "run", "--lengths", "2,4", "--networks", 5, "--epochs", 4),
    *("--set", "depths=4,8", "--set", "candidate_images=400", "--set", "snapshot_seconds=0.05"),
]


def curves(train, valid):
    return [
        [{"train_loss": t, "valid_loss": v} for t, v in zip(*each, strict=True)]
        for each in zip(train.tolist(), valid.tolist(), strict=True)
    ]


def test_the_correlations_are_pearsons_against_the_populations_best_epoch():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(50, 5)) * [2, 1, 0.1, 0.1, 0.1]
    valid = rng.normal(size=(50, 1)) + noise + [9, 7, 5, 3, 6]
    train = valid + rng.normal(size=(50, 5))
    row, epochs = analyse([*curves(train, valid), []], 0.9)

    assert (row["networks"], row["failed"], row["m"], row["suggested_epochs"]) == (50, 1, 4, 3)
    for n, epoch in enumerate(epochs):
        pairs = {
            "rho_tn_vn": (train[:, n], valid[:, n]),
            "rho_tn_vm": (train[:, n], valid[:, 3]),
            "rho_vn_vm": (valid[:, n], valid[:, 3]),
        }
        assert all(epoch[k] == pytest.approx(pearsonr(*pair)[0]) for k, pair in pairs.items())
    interval = pearsonr(valid[:, 0], valid[:, 3]).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(interval, abs=1e-4)


def test_too_few_networks_or_equal_ones_give_no_correlation():
    assert analyse(curves(np.eye(3), np.eye(3)), 0.8)[0]["rho_v1_vm"] is None
    assert analyse(curves(np.ones((5, 3)), np.ones((5, 3))), 0.8)[0]["rho_v1_vm"] is None


def test_a_killed_study_reports_as_an_unbroken_one(new_workspace, command):
    unbroken, broken = new_workspace(), new_workspace()
    done = command(*STUDY, "--workspace", unbroken, "--workers", 1)
    assert done.exit_code == 0, done.stderr
    process = start(broken, *STUDY, **SLOWLY)
    wait_until(lambda: count(broken, "evaluations") >= 6, process)
    kill(process)
    assert count(broken, "generations") == 1
    output = complete(broken, "resume", "--workers", 1)

    assert output.replace(str(broken), "") == done.stdout.replace(str(unbroken), "")
    assert history(broken) == history(unbroken)
    genes = """SELECT generation, json_array_length(spec, '$.genes'), count(*)
               FROM population JOIN genomes ON hash = genome GROUP BY 1, 2"""
    assert query(broken, genes) == [(0, 2, 5), (1, 4, 5)]
    stored = query(broken, "SELECT curve FROM evaluations")
    assert {len(json.loads(curve)) for (curve,) in stored} == {4}
    found = phylon.Workspace(broken).run("run").tendency()
    assert f"candidate_epochs={found['suggested_epochs']}" in output
    assert Image.open(found["plot"]).format == "PNG"
    assert any(path.suffix == ".png" for path in Path(broken, "mlflow").rglob("*"))


def test_a_table_has_no_tendency_study(command):
    done = command("tendency", "iris")
    assert (done.exit_code, "does not work on this kind of data" in done.stderr) == (2, True)
