"""A run that starts from another is not tested on rows that its ancestors learned from."""

import json

import numpy as np
import pandas as pd
import pytest

import phylon
from helpers import outside_connection, query

SHORT = {"generations": 1, "final_epochs": 1}


def rows(count, seed):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3)).round(9))
    return frame.set_axis(["a", "b", "y"], axis=1)


def saved(frame, name="table.csv"):
    frame.to_csv(name, index=False)
    return name


def splits(run, frame):
    held = phylon.Workspace(run.workspace).sql(
        f"SELECT split FROM datasets JOIN runs ON dataset = fingerprint WHERE name = '{run.name}'"
    )[0]["split"]
    held = json.loads(held)
    found = {split: set(frame.a.iloc[np.array(lines) - 2]) for split, lines in held.items()}
    return {"valid": set()} | found | {"train": set(frame.a).difference(*found.values())}


@pytest.fixture(params=[{"family": "graph"}, {"family": "dense", "folds": 2}], ids=str)
def first(request, workspace):
    options = SHORT | request.param | {"mlflow": False, "workspace": workspace}
    return phylon.evolve(saved(rows(200, 0)), target="y", **options)


@pytest.mark.parametrize("command", ["evolve", "train"])
def test_rows_of_every_ancestor_stay_out_of_the_test(first, command, caplog):
    def resume(run, frame, **settings):
        if command == "train":
            return phylon.train(run, data=saved(frame), epochs=1, **settings)
        return phylon.evolve(saved(frame), from_run=run, **SHORT, **settings)

    old = splits(first, rows(200, 0))
    second = resume(first, rows(100, 1))
    assert second.summary()["overlap"] == 0
    between = splits(second, rows(100, 1))
    # The same file, with its columns and rows in another order, and its targets corrected.
    grown = pd.concat([rows(200, 0), rows(100, 1), rows(100, 2)]).sample(frac=1, random_state=0)
    grown = grown.assign(y=grown.y + 0.5).iloc[:, ::-1]
    third = resume(second, grown, split_seed=5)
    new = splits(third, grown)

    trained = old["train"] | between["train"]
    learnt = trained | old["valid"] | between["valid"]
    assert len(new["test"]) > 70
    assert not new["test"] & learnt
    assert not new["valid"] & trained
    overlaps = query(first.workspace, "SELECT overlap FROM runs ORDER BY started_at")
    assert overlaps == [(None,), (0,), (len(learnt),)]
    said = [each.getMessage() for each in caplog.records if not hasattr(each, "is_stored")]
    assert not [each for each in said if "test" in each or "ancestor" in each]
    if command == "evolve":
        assert phylon.resume(third, generations=2).summary()["generations"] == 2


def test_unchanged_data_keeps_its_split(first):
    assert splits(phylon.train(first, epochs=1), rows(200, 0)) == splits(first, rows(200, 0))


@pytest.mark.parametrize("change", ["none", "appended", "replaced"])
def test_an_ancestor_without_a_record_of_its_rows_is_read_again(first, change, caplog):
    with outside_connection(first.workspace) as db:  # as schema 0001 left it
        db.execute("UPDATE core_datasets SET seen_in_train = NULL, seen_in_valid = NULL")
    old, grown = splits(first, rows(200, 0)), pd.concat([rows(200, 0), rows(100, 1)])
    grown = grown[::-1] if change == "replaced" else grown
    run = phylon.train(first, data=saved(grown, "new.csv" if change == "none" else "table.csv"))
    assert run.summary()["overlap"] == (160 if change == "none" else None)
    assert ("too optimistic" in caplog.text) == (change == "replaced")
    if change != "replaced":
        assert not splits(run, grown)["test"] & (old["train"] | old["valid"])


def test_rows_still_match_at_another_precision(first):
    rows(200, 0).astype("float32").to_parquet("table.parquet")
    assert phylon.train(first, data="table.parquet", epochs=1).summary()["overlap"] == 160


def test_a_given_test_file_loses_them_too(first, caplog):
    old = splits(first, rows(200, 0))
    test = saved(pd.concat([rows(200, 0)[:50], rows(30, 1)]), "test.csv")
    run = phylon.evolve(saved(rows(100, 2)), from_run=first, test=test, **SHORT)
    unseen = len(old["test"] & set(rows(200, 0).a[:50]))
    assert f"{30 + unseen} test rows" in run.summary()["data_description"]
    assert run.summary()["overlap"] == 50 - unseen
    assert f"Left out {50 - unseen} of the 80 rows" in caplog.text
    assert phylon.resume(run, generations=2).summary()["generations"] == 2


def test_without_a_new_row_there_is_no_test_score(first, caplog):
    old = rows(200, 0)
    run = phylon.train(first, data=saved(old[old.a.isin(splits(first, old)["train"])]), epochs=1)
    assert not run.summary()["test"]
    assert "this run has no test split" in caplog.text


def test_among_few_values_as_many_rows_are_known_as_the_ancestor_had(workspace):
    frame = (rows(600, 0) > 0).astype(int)
    options = {"target": "y", "mlflow": False, "workspace": workspace}
    first = phylon.evolve(saved(frame[:300]), **options, **SHORT)
    summary = phylon.evolve(saved(frame), from_run=first, **SHORT).summary()
    assert summary["overlap"] == 240
    assert "120 test rows" in summary["data_description"]
