"""Deleting, dropping weights, and moving a workspace."""

import os
import shutil
from pathlib import Path

import optuna
import pytest
from sklearn.datasets import load_iris

import phylon
from helpers import ROOT, count, history, mlflow_of, orders, query
from sweep_files import toy_sweep, write

TOY = {"population": 6, "generations": 3, "mlflow": False}
TABLE = {"family": "graph", "population": 5, "generations": 20, "mlflow": False, "final_epochs": 2}


def weights(workspace):
    return query(workspace, "SELECT count(*), sum(length(content)) FROM core_run_weights")[0]


def files(workspace, folder):
    return sorted(path.name for path in (workspace / folder).glob("*"))


def stop_at(generation):
    def watch(progress):
        if progress.generation == generation and progress.fraction == 1:
            raise KeyboardInterrupt  # its jobs are stored, and it is not

    return watch


def test_deleting_the_only_run_leaves_nothing(workspace, command):
    phylon.evolve(
        load_iris(return_X_y=True), name="run", workspace=workspace, **TABLE | {"mlflow": True}
    )
    assert all(files(workspace, folder) for folder in ("artifacts", "data", "mlflow"))
    assert command("delete", "run", "--workspace", workspace).stderr == "Deleted run.\n"

    tables = query(
        workspace, "SELECT name FROM sqlite_master WHERE name LIKE 'core_%' AND type = 'table'"
    )
    assert {name for (name,) in tables if count(workspace, name)} == {"core_identity"}
    assert not any(files(workspace, folder) for folder in ("artifacts", "data", "mlflow"))
    mlflow, experiment = mlflow_of(workspace)
    assert mlflow.search_runs([experiment]) == []


def test_a_run_that_used_the_deleted_ones_results_stays_whole(new_workspace):
    shared, alone = new_workspace(), new_workspace()
    phylon.evolve("iris", name="payer", workspace=shared, **TABLE)
    run = phylon.evolve("iris", name="run", workspace=shared, **TABLE)
    assert run.table("evaluations").empty
    before = run.predict("iris")
    assert phylon.Workspace(shared).delete("payer") == ["payer"]
    phylon.Workspace(shared).gc()

    assert run.predict("iris") == before
    assert query(shared, "PRAGMA foreign_key_check") == []
    phylon.resume(run, generations=25)
    phylon.resume(phylon.evolve("iris", name="run", workspace=alone, **TABLE), generations=25)
    assert history(shared) == history(alone)


def test_an_ancestor_goes_only_with_its_descendants(workspace, command):
    first = phylon.evolve("toy", name="first", workspace=workspace, **TOY)
    phylon.train(phylon.evolve(from_run=first, name="next", generations=2), name="last")
    for names, heir in ((["first"], "next"), (["first", "next"], "last")):
        done = command("delete", *names, "--workspace", workspace)
        assert (done.exit_code, f"Run '{heir}' descends from" in done.stderr) == (2, True)
    assert command("delete", "last", "absent", "--workspace", workspace).exit_code == 2
    assert count(workspace, "runs") == 3
    phylon.Workspace(workspace).delete("next", "last")
    assert len(first.lineage()) > 1
    assert query(workspace, "SELECT DISTINCT run FROM evaluations") == [("first",)]


def test_nothing_that_a_running_run_may_need_is_removed(workspace):
    phylon.evolve("toy", name="old", workspace=workspace, **TOY)
    opened, orphan = phylon.Workspace(workspace), workspace / "artifacts" / ("f" * 64)

    def meddle(progress):
        for name, message in (("new", "is running. Stop it"), ("old", "may be using its results")):
            with pytest.raises(phylon.InputError, match=message):
                opened.delete(name)
        orphan.write_text("its row comes next")
        opened.gc()
        return True

    phylon.evolve("toy", name="new", workspace=workspace, callbacks=[meddle], **TOY)
    assert orphan.exists()
    assert opened.gc()["models"] == len("its row comes next")


def test_a_sweep_is_deleted_whole_and_can_start_again(workspace):
    file = toy_sweep({"elitism": [0.1, 0.5]})
    before = phylon.sweep(file, workspace=workspace).summary()["best"]
    opened = phylon.Workspace(workspace)
    with pytest.raises(phylon.InputError, match="belongs to the sweep 's'"):
        opened.delete("s-t0-s0")
    assert opened.delete("s", dry_run=True) == opened.delete("s") == ["s-t0-s0", "s-t1-s0"]
    assert (count(workspace, "runs"), count(workspace, "sweeps")) == (0, 0)
    assert optuna.get_all_study_names(f"sqlite:///{workspace}/optuna.db") == []
    assert phylon.sweep(file, workspace=workspace).summary()["best"] == before


def test_a_run_keeps_its_weights_within_bounds_and_its_history_the_same(new_workspace):
    roomy, tight, seen = new_workspace(), new_workspace(), []
    options = TABLE | {"generations": 60, "name": "run"}
    phylon.evolve("wine", workspace=roomy, **options)
    watch = [lambda progress: seen.append(weights(tight)[1])]
    phylon.evolve("wine", workspace=tight, spare_weights=0.01, callbacks=watch, **options)

    [(largest,)] = query(roomy, "SELECT max(length(content)) FROM core_run_weights")
    bound = 10_000 * 9 / 8 + 6 * largest  # the spare ones, a generation and the champion
    assert max(seen) <= bound < weights(roomy)[1] / 4
    assert history(tight) == history(roomy)


def test_gc_keeps_what_a_resume_needs_and_repeats_no_job(new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    phylon.evolve("wine", name="run", workspace=unbroken, **TABLE)
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve("wine", name="run", workspace=broken, progress=stop_at(11), **TABLE)
    opened, (_, before) = phylon.Workspace(broken), weights(broken)
    foreseen = opened.gc(dry_run=True)["weights"]
    assert weights(broken)[1] == before
    assert opened.gc()["weights"] == foreseen == before - weights(broken)[1] > before / 2

    phylon.resume(workspace=broken)
    assert history(broken) == history(unbroken)
    assert count(broken, "evaluations") == count(unbroken, "evaluations")


def test_gc_drops_superseded_models_and_litter_and_shrinks_the_file(workspace, command, caplog):
    run = phylon.evolve("wine", name="run", workspace=workspace, **TABLE | {"generations": 2})
    phylon.resume(run, generations=60)
    for path in (f"snapshots/{'c' * 32}/key", "snapshots/mine.csv", "artifacts/mine/model.pkl"):
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text("x")
    for name, age in (("a" * 32, 7200), ("b" * 32, 0), ("mine", 7200)):
        (folder := workspace / "data" / name).mkdir(parents=True)
        os.utime(folder, (folder.stat().st_mtime - age,) * 2)
    before, pages = run.predict("wine"), query(workspace, "PRAGMA page_count")
    assert len(files(workspace, "artifacts")) == 3

    assert phylon.Workspace(workspace).gc()["snapshots"] == 1
    assert (len(files(workspace, "artifacts")), files(workspace, "snapshots")) == (2, ["mine.csv"])
    assert (workspace / "artifacts/mine/model.pkl").exists()
    assert files(workspace, "data") == ["b" * 32, "mine"]
    assert query(workspace, "PRAGMA page_count") < pages
    assert run.predict("wine") == before

    with pytest.raises(phylon.InputError, match="phylon train run --individual 7"):
        run.export(individual=7)
    again = phylon.train(run, individual=7)
    assert again.summary()["test"]["accuracy"] > 0.85
    assert again.export("seven")[0] == Path("seven/model.py")
    assert "were not kept" in caplog.text
    assert command("gc", "--workspace", workspace).stderr.startswith("Freed ")


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_project_that_was_moved_or_copied_resumes_and_shows_its_artifacts(
    workspace, how, monkeypatch
):
    old, new = Path("old").resolve(), Path("new place").resolve()
    shutil.copytree(workspace, old / ".phylon")
    monkeypatch.chdir(old)
    orders(80).to_csv("orders.csv", index=False)
    shutil.copy(ROOT / "examples" / "costly_misses.py", "mine.py")
    options = {"target": "band", "population": 3, "generations": 2, "final_epochs": 1}
    phylon.evolve("orders.csv", name="beside", fitness="mine.py:fitness", **options)
    phylon.evolve(orders(80), valid=orders(20, seed=1), name="inside", **options)
    text = 'name = "s"\ndata = "orders.csv"\ntarget = "band"\n'
    text += "[settings]\ngenerations = 1\nmlflow = false\n"
    phylon.sweep(write(f"{text}[space]\nbatch_size = [8]"))

    how(old, new)
    monkeypatch.chdir(new)
    left = {
        path: path.stat().st_mtime_ns
        for path in old.rglob("*")
        if path.is_file() and ".db-" not in path.name
    }
    for path in ("orders.csv", "mine.py") if left else ():
        (old / path).write_text("the original has changed since")
        del left[old / path]
    for name in ("beside", "inside"):
        run = phylon.resume(name, generations=4)
        mlflow, _ = mlflow_of(run.workspace)
        run_id = run.summary()["mlflow_run_id"]
        listed = {each.path for each in mlflow.list_artifacts(run_id)}
        assert listed == {"champion.json", "report.html"}
        assert mlflow.get_run(run_id).info.artifact_uri.startswith(new.as_uri())
    phylon.train("inside", mlflow=False)
    assert len(phylon.sweep(write(f"{text}[space]\nbatch_size = [8, 16]")).summary()["trials"]) == 2
    assert old.exists() == bool(left)
    assert {path: path.stat().st_mtime_ns for path in left} == left


def test_a_workspace_that_moved_alone_finds_its_data_where_it_was(workspace):
    orders(80).to_csv("orders.csv", index=False)
    phylon.evolve("orders.csv", target="band", workspace="here", **TABLE | {"generations": 2})
    shutil.move("here", workspace / "there")
    (workspace / "orders.csv").write_text("another file of that name")
    assert phylon.resume(workspace=workspace / "there", generations=3).summary()["generations"] == 3


def test_a_run_stays_in_its_workspace_and_is_not_mistaken_for_its_successor(workspace):
    run = phylon.evolve("toy", workspace=workspace, **TOY)
    with pytest.raises(phylon.InputError, match="and not in elsewhere"):
        phylon.evolve(from_run=run, workspace="elsewhere")
    phylon.Workspace(workspace).delete(run)
    assert phylon.evolve("toy", workspace=workspace, **TOY).name == run.name
    with pytest.raises(phylon.InputError, match="was deleted"):
        run.summary()
