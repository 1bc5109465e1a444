import pickle

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import phylon
from helpers import TINY, orders, stripes
from phylon import PhylonClassifier, PhylonRegressor

QUICK = {"generations": 5, "population": 3, "settings": {"final_epochs": 1, "sample_rows": 256}}


@parametrize_with_checks([PhylonClassifier(**QUICK), PhylonRegressor(**QUICK)])
def test_scikit_learns_checks(estimator, check):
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


def recall(candidate):
    return np.mean(candidate.predicted[candidate.actual == 10] == 10)


def test_a_fitness_function_sees_the_labels_as_they_were_given():
    X, y = np.repeat(np.eye(2), 12, axis=0), np.repeat([2, 10], 12)
    fitted = PhylonClassifier(generations=1, fitness=recall, class_weight={10: 2}).fit(X, y)
    assert fitted.summary_["valid"]["fitness"] == 1
