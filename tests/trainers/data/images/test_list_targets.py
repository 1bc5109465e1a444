"""Lists whose images have numbers, several labels, or groups."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from photos import photo, put
from phylon import InputError
from phylon.interfaces.data_source import Sources
from phylon_trainers.cnn.settings import CnnSettings
from phylon_trainers.data.images import dataset
from phylon_trainers.pretrained.settings import PretrainedSettings

ROWS = np.arange(60)


def listed(name="list.csv", rows=ROWS, separator=",", **columns):
    for row in rows:
        put(f"{row}.png", photo(int(row)))
    frame = pd.DataFrame({"file": [f"{row}.png" for row in rows], **columns})
    frame.to_csv(name, sep=separator, index=False)
    return str(Path(name).resolve())


def read(path, kind=PretrainedSettings, test=None, **settings):
    return dataset.read(Sources(path, test=test), kind.pick(settings))


def rows_of(images):
    return np.array([int(name.removesuffix(".png")) for name in images.names])


def test_amounts_are_read_as_in_a_table_and_empty_cells_are_skipped(caplog):
    typed = ["" if row == 7 else f"{row},5 kg" for row in ROWS]
    data = read(listed(separator=";", weight=typed))
    assert "regression of 'weight'" in data.summary().description
    assert "Skipped 1 image(s) with no 'weight': '7.png'" in caplog.text
    for images in data.splits.values():
        assert images.targets[:, 0].tolist() == (rows_of(images) + 0.5).tolist()


@pytest.mark.parametrize(
    ("values", "settings", "is_regression"),
    [
        (ROWS % 5, {}, False),
        (ROWS % 5 / 2, {}, False),
        (ROWS % 5, {"task": "regression"}, True),
        (ROWS % 25, {}, False),
        (ROWS % 25 / 2, {}, True),
        (ROWS * 3, {}, True),
    ],
)
def test_the_task_follows_from_the_values(values, settings, is_regression):
    assert (read(listed(y=values), **settings).train.targets is not None) == is_regression


def test_several_labels_keep_their_spellings():
    path = listed(cat=np.where(ROWS % 2, "Yes", "No"), dog=ROWS % 3 // 2, note=ROWS)
    train = read(path, target="cat,dog").train
    rows = rows_of(train)
    assert train.targets.tolist() == np.column_stack([rows % 2, rows % 3 // 2]).tolist()
    assert train.reading["columns"]["targets"]["labels"] == [["No", "Yes"], [0, 1]]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"a": ROWS % 2, "b": ["x", "y", "z"] * 20}, {"target": "a,b"}, "'b' is a category"),
        ({"a": ROWS % 2, "b": ROWS * 0}, {"target": "a,b"}, "'b' has only one value"),
        ({"a": ROWS % 2, "b": ROWS}, {"target": "a,b", "task": "classification"}, "yes or no"),
        ({"a": [*ROWS[:-2] / 2, -999, -999]}, {}, "is -999, .* code for a missing value"),
        ({"a": ROWS % 2, "b": ROWS % 2}, {"target": "a,b", "kind": CnnSettings}, "pretrained"),
        ({"a": ROWS / 2}, {"kind": CnnSettings}, "add --task regression"),
        ({"a": ROWS % 2}, {"group_by": "patient"}, "Unknown column 'patient'"),
        ({"a": ROWS % 2, "g": ROWS * 0}, {"group_by": "g"}, "at least 3 groups"),
    ],
)
def test_unusable_targets_are_refused(columns, settings, message):
    with pytest.raises(InputError, match=message):
        read(listed(**columns), **settings)


@pytest.mark.parametrize("kind", [PretrainedSettings, CnnSettings])
def test_a_group_stays_on_one_side_of_the_split(kind):
    patients = [f"{'pP'[row % 2]}{row // 4}" for row in ROWS]
    data = read(listed(label=ROWS % 3, patient=patients), kind, group_by="patient")
    groups = [set(rows_of(images) // 4) for images in data.splits.values()]
    assert all(groups)
    assert sum(map(len, groups)) == 15


def test_a_given_test_list_that_shares_a_group_is_reported(caplog):
    train, test = ROWS[:42], ROWS[42:]
    other = listed("test.csv", test, label=test % 2, patient=test // 4)
    read(listed(rows=train, label=train % 2, patient=train // 4), test=other, group_by="patient")
    assert "1 of 5 groups of test images also have train images" in caplog.text
