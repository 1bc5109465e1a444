import shutil

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import phylon
from helpers import SLOWLY, complete, count, history, kill, query, start, stripes, wait_until
from sweep_files import mlflow_runs


@pytest.fixture
def source(workspace):
    settings = {"population": 8, "generations": 3, "final_epochs": 0, "fault": "nan"}
    return phylon.evolve("toy", name="source", workspace=workspace, mlflow=False, **settings)


@pytest.fixture
def copy(trained, tmp_path):
    """The trained workspace, without MLflow's store, whose paths are absolute."""
    return shutil.copytree(trained, tmp_path / "copy", ignore=shutil.ignore_patterns("mlflow*"))


def parents(workspace, run):
    return query(workspace, "SELECT parent_run, parent FROM lineage WHERE run = ?", run.name)


def test_the_champion_is_trained_as_a_new_run_that_descends_from_it(source, workspace):
    before, champion = history(workspace, "source"), source.summary()["champion"]
    run = phylon.train(source, epochs=7)
    summary = run.summary()

    assert (run.name, summary["model"]["epochs"]) == ("source-train-1", 7)
    assert summary["champion"]["genome"] == champion["genome"]
    assert parents(workspace, run) == [("source", champion["individual"])]
    assert history(workspace, "source") == before


def test_of_a_last_generation_the_best_on_validation_data_is_tested(copy):
    run = phylon.train("demo", last_generation=True, epochs=1, workspace=copy, mlflow=False)
    last = "SELECT DISTINCT run, individual FROM population WHERE run = 'demo' AND generation = 3"
    assert sorted(parents(copy, run)) == sorted(query(copy, last))
    [(lowest,)] = query(copy, "SELECT min(loss) FROM population WHERE run = ?", run.name)
    assert run.summary()["valid"]["loss"] == lowest
    tested = "SELECT count(DISTINCT individual) FROM results WHERE run = ?"
    assert query(copy, tested, run.name) == [(1,)]


def test_any_individual_that_did_not_fail_can_be_trained(source, workspace):
    rows = dict(
        query(workspace, "SELECT fitness IS NULL, min(individual) FROM population GROUP BY 1")
    )
    assert parents(workspace, phylon.train(source, individual=rows[0])) == [("source", rows[0])]
    with pytest.raises(phylon.InputError, match=f"Individual {rows[1]} failed"):
        phylon.train(source, individual=rows[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"individual": 999}, "no individual 999"),
        ({"individual": 0, "last_generation": True}, "not both"),
        ({"generations": 5}, "no search"),
        ({"epochs": 0}, "final_epochs"),
        ({"data": "iris"}, "need toy"),
    ],
)
def test_bad_arguments_leave_no_run(source, workspace, arguments, message):
    with pytest.raises(phylon.InputError, match=message):
        phylon.train(source, **arguments)
    assert count(workspace, "runs") == 1


def test_a_killed_training_on_other_images_ends_as_an_unbroken_one(copy, tmp_path):
    images, labels = stripes(900, classes=4, side=12)
    np.savez(tmp_path / "more.npz", images=images, labels=labels)
    broken = shutil.copytree(copy, tmp_path / "broken")
    options = {"data": "more.npz", "epochs": 25, "name": "run", "final_threads": 1}
    run = phylon.train("demo", workspace=copy, mlflow=False, **options)
    assert run.summary()["test"]["accuracy"] > 0.9

    arguments = ["train", "demo", "--data", "more.npz", "--epochs", 25, "--name", "run"]
    arguments += ["--set", "final_threads=1", "--set", "snapshot_seconds=0.05"]
    process = start(broken, *arguments, **SLOWLY)
    wait_until(lambda: any((broken / "snapshots").glob("*/" + "[0-9a-f]" * 32)), process)
    kill(process)
    assert not history(broken)["results"]
    complete(broken, "resume")
    assert history(broken) == history(copy)
    assert mlflow_runs(broken) == [("run", "FINISHED", None)]


def test_a_tables_network_goes_on_from_its_weights_and_needs_the_same_columns(workspace):
    frame = load_diabetes(as_frame=True).frame
    run = phylon.evolve(frame[:200], workspace=workspace, generations=5, mlflow=False)
    summary = phylon.train(run, data=frame, epochs=1).summary()
    assert (summary["test"]["r2"] > 0.25, summary["overlap"]) == (True, 160)
    with pytest.raises(phylon.InputError, match="depend on its columns"):
        phylon.train(run, data=frame.drop(columns="bmi"))
