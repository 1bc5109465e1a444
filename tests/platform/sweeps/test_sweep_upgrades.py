"""A sweep goes on with its own split after the readers have changed."""

import numpy as np
import pytest

import phylon
from helpers import count, orders, query
from phylon.config.plan import Plan
from phylon.engine.changed_keys import has_other_versions
from phylon_trainers.data.tables import splits

SETTINGS = {"target": "cost", "generations": 1, "final_epochs": 1, "mlflow": False}


def test_new_trials_get_the_split_of_the_first_and_changed_data_is_still_refused(
    workspace, monkeypatch
):
    def sweep(*sizes):
        file = {"name": "s", "data": "orders.csv", "settings": SETTINGS}
        return phylon.sweep(file | {"space": {"batch_size": list(sizes)}}, workspace=workspace)

    orders(80).to_csv("orders.csv", index=False)
    sweep(8)
    monkeypatch.setattr(splits, "strata", lambda target, is_class: np.zeros(len(target), int))
    assert len(sweep(8, 16).summary()["trials"]) == 2
    phylon.evolve("orders.csv", workspace=workspace, **SETTINGS)
    found = query(workspace, "SELECT count(*) FROM runs GROUP BY dataset ORDER BY 1")
    assert found == [(1,), (2,)]

    for changed in (orders(81), orders(80)[:9]):
        changed.to_csv("orders.csv", index=False)
        with pytest.raises(phylon.InputError, match="has changed"):
            sweep(8, 16, 32)


def interrupted(file, workspace, after):
    def stop(progress):
        if count(workspace, "runs") > after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        phylon.sweep(file, workspace=workspace, progress=stop)


def test_a_way_to_read_the_data_that_had_no_run_yet_is_read_anew(workspace, monkeypatch):
    orders(80).to_csv("orders.csv", index=False)
    file = {"name": "s", "data": "orders.csv", "settings": SETTINGS}
    file["space"] = {"valid_fraction": [0.1, 0.2, 0.3]}
    interrupted(file, workspace, after=1)
    monkeypatch.setattr(splits, "strata", lambda target, is_class: np.zeros(len(target), int))
    trials = phylon.sweep(file, workspace=workspace).summary()["trials"]
    assert [trial["status"] for trial in trials] == ["complete"] * 3


def test_a_sweep_without_a_score_starts_over_on_changed_data(workspace):
    file = {"name": "s", "data": "orders.csv", "settings": SETTINGS, "space": {"batch_size": [8]}}
    orders(80).to_csv("orders.csv", index=False)
    interrupted(file, workspace, after=0)
    orders(90).to_csv("orders.csv", index=False)
    assert phylon.sweep(file, workspace=workspace).summary()["best"]


def test_a_run_resumes_on_a_file_that_was_only_sorted(workspace):
    orders(80).to_csv("orders.csv", index=False)
    run = phylon.evolve("orders.csv", workspace=workspace, **SETTINGS)
    orders(80).sort_values("cost").to_csv("orders.csv", index=False)
    assert phylon.resume(run, generations=2).summary()["generations"] == 2


def test_a_run_without_recorded_versions_is_compared_by_its_packages():
    now = Plan.make("graph", "iris", {}).environment()
    then = {"jobs": "made in another way", "packages": now["packages"]}
    assert not has_other_versions(then, now)
    assert has_other_versions(then | {"packages": now["packages"] | {"numba": "0.1"}}, now)
