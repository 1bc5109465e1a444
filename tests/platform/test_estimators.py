import multiprocessing
import pickle
import shutil
import threading
from contextlib import nullcontext
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import phylon
from helpers import TINY, orders, stripes
from phylon import PhylonClassifier, PhylonRegressor, estimators

QUICK = {"generations": 5, "population": 3, "settings": {"final_epochs": 1, "sample_rows": 256}}
DENSE = {"generations": 1, "settings": {"final_epochs": 1, "folds": 2}}


@parametrize_with_checks([PhylonClassifier(**DENSE), PhylonRegressor(**DENSE)])
def test_scikit_learns_checks(estimator, check, new_workspace, monkeypatch):
    # Creating tables for each of the checks' many fits would be a third of their time.
    monkeypatch.setattr(estimators, "TemporaryDirectory", lambda: nullcontext(new_workspace()))
    check(estimator)


def test_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(StandardScaler(), PhylonRegressor(random_state=0, **QUICK))
    assert cross_val_score(pipeline, *load_diabetes(return_X_y=True), cv=2).min() > 0.35


def test_a_grid_search_on_a_frame_of_text_and_dates(tmp_path):
    frame = orders(150)
    X, y = frame.drop(columns=["band", "cost"]), frame.band
    estimator = PhylonClassifier(random_state=0, **QUICK)
    best = GridSearchCV(estimator, {"max_params": [50, 200]}, cv=2).fit(X, y).best_estimator_
    assert best.summary_["champion"]["params"] <= best.max_params
    new = orders(100, seed=1)
    assert pickle.loads(pickle.dumps(best)).score(new[X.columns], new.band) > 0.7
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("labels", [[2, 10, 1], ["NA", "na", " na"], ["", "b", "a"]])
def test_probabilities_follow_the_classes(labels):
    X = np.repeat(np.eye(3), 12, axis=0)
    fitted = PhylonClassifier(generations=1).fit(X, np.repeat(labels, 12))
    assert fitted.predict(np.eye(3)).tolist() == labels


def test_a_fit_on_images_stays_in_a_workspace_as_a_run(workspace):
    settings = TINY | {"final_epochs": 8, "mlflow": False}
    estimator = PhylonClassifier(generations=1, population=2, settings=settings, random_state=0)
    estimator.set_params(workspace=workspace).fit(*stripes(200))
    summary = phylon.Workspace(workspace).run(estimator.run_name_).summary()
    assert summary["data_description"].startswith("179 training, 21 validation and 0 test images")
    assert estimator.score(*stripes(30, seed=1)) > 0.9


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_fits_side_by_side_equal_those_one_by_one(backend):
    X, y = load_diabetes(return_X_y=True)
    search = GridSearchCV(PhylonRegressor(random_state=0, **QUICK), {"generations": [1, 2]}, cv=2)
    search.set_params(refit=False, error_score="raise")
    expected = search.fit(X, y).cv_results_["mean_test_score"].tolist()
    with joblib.parallel_config(backend, n_jobs=4):
        assert search.fit(X, y).cv_results_["mean_test_score"].tolist() == expected


def test_threads_that_start_at_once_each_make_their_workspace(tmp_path):
    def make(name):
        barrier.wait()
        return phylon.Workspace(tmp_path / name, create=True).runs()

    barrier = threading.Barrier(4)
    assert joblib.Parallel(4, "threading")(map(joblib.delayed(make), "abcd")) == [[]] * 4


def test_a_child_forked_during_a_run_uses_the_workspace_and_harms_no_lock(either):
    def child():
        phylon.evolve("toy", name="child", workspace=either, **options)
        opened.gc()

    def fork(progress):
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
        assert process.exitcode == 0
        assert [row["status"] for row in opened.runs()] == ["running", "finished"]

    opened, options = phylon.Workspace(either, create=True), {"generations": 1, "mlflow": False}
    run = phylon.evolve("toy", workspace=either, callbacks=[fork], **options)
    assert run.summary()["status"] == "finished"


def test_a_fit_closes_its_files_before_it_deletes_them(monkeypatch):
    """Windows cannot delete a file that is open."""

    def rmtree(folder, **options):
        paths = [Path(each.path) for each in psutil.Process().open_files()]
        still_open.append([path for path in paths if path.is_relative_to(folder)])
        usual(folder, **options)

    still_open, usual = [], shutil.rmtree
    monkeypatch.setattr("shutil.rmtree", rmtree)
    PhylonRegressor(generations=1).fit(np.eye(4), np.arange(4))
    assert still_open == [[]]


@pytest.mark.parametrize("columns", [["count", "flag", "share"], ["count", "shop", "day"]])
def test_a_frame_reaches_the_reader_with_its_types_and_without_its_index(monkeypatch, columns):
    def evolve(data, **settings):
        given.append(data)
        return phylon.evolve(data, **settings)

    numbers = np.arange(40)
    frame = pd.DataFrame(
        {
            "count": pd.array([None, *(numbers[1:] % 7)], dtype="Int64"),
            "flag": numbers % 3 == 0,
            "share": (numbers % 11 / 10).astype("float32"),
            "shop": pd.Categorical(numbers % 4),
            "day": pd.to_datetime(numbers % 9, unit="D", utc=True),
        }
    )
    X, given = frame[columns].set_axis(pd.Index(numbers[::-1], name="row")), []
    monkeypatch.setattr("phylon.estimators.evolve", evolve)
    fitted = PhylonRegressor(generations=1).fit(X, numbers % 7)
    pd.testing.assert_frame_equal(given[0].iloc[:, :-1], frame[columns])
    assert fitted.predict(X).tolist() == fitted.predict(frame[columns]).tolist()


def recall(candidate):
    return np.mean(candidate.predicted[candidate.actual == 10] == 10)


def test_a_fitness_function_sees_the_labels_as_they_were_given():
    X, y = np.repeat(np.eye(2), 12, axis=0), np.repeat([2, 10], 12)
    fitted = PhylonClassifier(generations=1, fitness=recall, class_weight={10: 2}).fit(X, y)
    assert fitted.summary_["valid"]["fitness"] == 1
