"""The whole file is checked before anything starts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import phylon
from helpers import query
from sweep_files import GRID, write


def changed(old, new):
    assert old in GRID
    return GRID.replace(old, new)


def axis(entry):
    return changed("elitism = [0.2, 0.5]", entry)


BAD = {
    "expected a TOML file": changed('"grid"', "grid"),
    "needs 'data'": changed('data = "toy"', ""),
    "'seeds'": changed("seeds", "seedz"),
    "List the seeds": changed("seeds = [0, 1]", "seed = 1"),
    "a list for `seeds`": changed("[0, 1]", "3"),
    "Move it under [settings]": changed("[settings]", ""),
    "Move it above": GRID + "trials = 3",
    "needs `trials`": changed("seeds = [0, 1]", 'sampler = "tpe"'),
    "'grid', 'tpe' or 'random'": changed("seeds = [0, 1]", 'sampler = "bayes"'),
    "metric": changed("seeds = [0, 1]", 'metric = "f1"'),
    "'elitism'": axis("elitsm = [0.2]"),
    "Did you mean 'elitism'": axis("elitsm = { low = 0, high = 1 }"),
    "a list of tables": GRID + "[space.slacks]\nmean_slack = [0.1]",
    "At elitism=1.5": axis("elitism = [0.2, 1.5]"),
    "A fixed value goes under": axis("elitism = 0.2"),
    "expected a list of values": axis("elitism = []"),
    "a grid needs a list or a `step`": axis("elitism = { low = 0, high = 1 }"),
    "low exceeds high": axis("elitism = { low = 1, high = 0, step = 0.5 }"),
    "found the keys min, max": axis("elitism = { min = 0, max = 1 }"),
    "whole numbers": axis("min_genes = { low = 1, high = 2, step = 0.5 }"),
    "given twice": axis("population = [4, 8]"),
    "min_genes (20) exceeds": axis("min_genes = [5, 20]"),
    "the limit is 10,000": axis("elitism = { low = 0, high = 1, step = 1e-9 }"),
    "does not work on this kind of data": axis('strategy = ["greedy"]')
    .replace("= 6", "= 7")
    .replace("mutation_probability = [0.1, 0.3, 0.6]", ""),
    "Unknown strategy 'tendency'": axis('strategy = ["sdag", "tendency"]'),
    "name": changed('"grid"', '"../up"'),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_and_leaves_nothing(command, message):
    done = command("sweep", write(BAD[message]))
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert not Path(".phylon").exists()


def test_a_dry_run_lists_the_runs_and_leaves_nothing(command):
    rows = json.loads(command("sweep", write(), "--dry-run", "--json").stdout)
    assert [(row["seed"], *row["settings"].values()) for row in rows] == [
        (seed, elitism, mutation)
        for elitism in (0.2, 0.5)
        for mutation in (0.1, 0.3, 0.6)
        for seed in (0, 1)
    ]
    assert not Path(".phylon").exists()


def test_a_file_from_windows_and_a_repeated_value_change_nothing():
    untidy = "\ufeff" + axis('elitism = [0.2, 0.5, "0.5", 0.20]').replace("\n", "\r\n")
    assert phylon.plan_sweep(write(untidy)) == phylon.plan_sweep(write())


def test_data_is_found_beside_the_file_and_refused_once_changed(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    rows = [f"{x},{x % 7},{2 * x + 0.5}" for x in range(0, 300, 3)]
    (folder / "rows.csv").write_text("\n".join(["a,b,y", *rows]))
    text = 'data = "rows.csv"\ntarget = "y"\n[settings]\nmlflow = false\ngenerations = 1'
    file = write(text, folder / "one.toml")
    assert phylon.sweep(file).summary()["data"] == str(folder / "rows.csv")

    shutil.copy(folder / "rows.csv", tmp_path)
    (folder / "rows.csv").write_text("\n".join(["a,b,y", *rows[1:]]))
    with pytest.raises(phylon.InputError, match="has changed"):
        phylon.sweep(file)


@pytest.mark.parametrize("is_gone", [False, True])
def test_data_that_changes_meanwhile_stops_the_sweep_until_it_is_back(workspace, is_gone):
    rows, data = ["a,y", *(f"{x % 17},{2 * x + 0.5}" for x in range(100))], Path("rows.csv")
    data.write_text("\n".join(rows))
    settings = {"target": "y", "mlflow": False, "generations": 1}
    file = {"name": "s", "data": data, "settings": settings, "space": {"population": [3, 5]}}

    def spoil(progress):
        data.unlink(missing_ok=True) if is_gone else data.write_text("\n".join(rows[:-9]))

    with pytest.raises(phylon.InputError, match=r"rows\.csv"):
        phylon.sweep(file, workspace=workspace, progress=spoil)
    assert query(workspace, "SELECT status FROM trials") == [("complete",), ("running",)]
    data.write_text("\n".join(rows))
    assert [t["rank"] for t in phylon.sweep(file, workspace=workspace).summary()["trials"]] == [
        1,
        2,
    ]


def test_data_may_be_arrays():
    x = np.random.default_rng(0).random((60, 2))
    file = {"name": "s", "data": (x, x.sum(1)), "settings": {"valid": (x[:9] / 2, x[:9, 0])}}
    assert [row["run"] for row in phylon.plan_sweep(file)] == ["s-t0-s0"]
