"""No split lets a network score by remembering a row."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phylon import InputError
from tables import FRAME, in_split, read, written

SPLITS = ("train", "valid", "test")


def patients(count, seed=0, columns=4):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, columns)).round(2)).add_prefix("x")
    return frame.assign(price=rng.choice(["ill", "well"], count))


def shared_inputs(frame, data):
    rows = [set(map(tuple, in_split(frame, data, s).filter(like="x").to_numpy())) for s in SPLITS]
    return sum(map(len, rows)) - len(set.union(*rows))


def test_splits_by_class_group_and_time():
    rare = read(written(FRAME.assign(price=["rare"] * 10 + ["common"] * 50)))
    assert [int(targets.sum()) for _, targets in rare.splits.values()] == [7, 2, 1]
    grouped = read(group_by="town")
    towns = [in_split(FRAME, grouped, split).town for split in ("valid", "test")]
    assert all(
        len(own) == (FRAME.town == own.iloc[0]).sum() and own.nunique() == 1 for own in towns
    )
    timed = read(time_by="sold")
    valid, test = in_split(FRAME, timed, "valid"), in_split(FRAME, timed, "test")
    assert FRAME.drop([*valid.index, *test.index]).sold.max() < valid.sold.min()
    assert (valid.sold.max() < test.sold.min(), len(test)) == (True, 12)


def test_the_training_file_is_refused_as_the_test():
    with pytest.raises(InputError, match="Every test row is in another split"):
        read(test="table.csv")


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.sampled_from([2, 6]),
    st.sampled_from([{}, {"group_by": "by"}, {"time_by": "by"}, {"split_by_order": True}]),
    st.booleans(),
)
def test_copies_never_lie_on_both_sides(seed, columns, copies, how, is_relabelled):
    rng, first = np.random.default_rng(seed), patients(150, seed, columns)
    first = first.assign(x0=rng.permutation(150) / 8, by=np.arange(150) // 3)
    frame = first.loc[first.index.repeat(copies)].reset_index(drop=True)
    frame.loc[rng.random(len(frame)) < 0.05, "by"] = rng.integers(50)  # some in another group
    if is_relabelled and columns > 1:
        frame.loc[rng.random(len(frame)) < 0.1, "price"] = "well"
    frame["Visit"] = np.arange(len(frame)) + 500  # copies need not share a serial number
    data = read(written(frame), **how, drop=() if "by" in how.values() else "by")
    assert shared_inputs(frame, data) == 0
    assert all(len(features) for features, _ in data.splits.values())
    if "group_by" in how:
        groups = [set(in_split(frame, data, split).by) for split in SPLITS]
        assert sum(map(len, groups)) == len(set.union(*groups))


def test_groups_that_copies_would_all_join_lose_those_rows_from_the_test():
    frame = patients(200).assign(by=np.arange(200) // 10)
    frame.loc[::10, ["x0", "x1", "x2", "x3"]] = 0
    data = read(written(frame), group_by="by")
    assert shared_inputs(frame, data) == 0
    assert (len(data.dataset.split["test"]), len(data.dataset.split["unused"])) == (36, 6)
    assert "6 held-out rows that the network would know" in data.dataset.description


def test_copies_of_rows_of_yes_and_no_stay_together():
    frame = patients(40, columns=10)
    frame = pd.concat([(frame.filter(like="x") > 0).assign(price=frame.price)] * 6)
    assert shared_inputs(frame, read(written(frame.reset_index(drop=True)))) == 0


@pytest.mark.parametrize("kind", ["coin", "rule", "amount", "shop"])
def test_inputs_with_few_values_are_split_row_by_row_and_that_is_said(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 3, (1000, 3))).add_prefix("x")
    if kind == "shop":
        shop = rng.integers(0, 50, 1000)
        frame = pd.DataFrame({"x0": [f"s{n}" for n in shop], "x1": shop * 1.5})
    price = {"coin": rng.integers(0, 2, 1000), "rule": frame.x0 == frame.x1}
    frame["price"] = price.get(kind, rng.normal(size=1000))
    data = read(written(frame))
    seen, test = (
        set(map(tuple, in_split(frame, data, s).iloc[:, :-1].values)) for s in SPLITS[::2]
    )
    assert test <= seen
    assert len(data.dataset.split["test"]) == 200
    assert "the inputs have few different values" in data.dataset.description


def test_whole_rows_with_a_measured_target_are_copies_even_among_few_values():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x0": rng.integers(0, 4, 200), "price": rng.normal(size=200)})
    frame = pd.concat([frame] * 3, ignore_index=True)
    data = read(written(frame))
    assert not set(in_split(frame, data, "train").price) & set(in_split(frame, data, "test").price)


def test_the_last_rows_are_held_out_by_their_order():
    data = read(split_by_order=True)
    assert data.dataset.split == {"test": list(range(50, 62)), "valid": list(range(42, 50))}


STEPS = np.random.default_rng(1)
SERIALS = {
    "from 1001": np.arange(1001, 1201),
    "with gaps": 70 + STEPS.integers(1, 5, 200).cumsum(),
    "with wide gaps": 10**6 + STEPS.integers(1, 900, 200).cumsum(),
    "in tens": np.arange(200) * 10,
    "downwards": np.arange(5000, 4800, -1),
    "in two ranges": np.r_[100:200, 9000:9100],
    "like years": np.arange(1801, 2001),
    "padded": [f"{n:05}" for n in range(200)],
    "with a letter after": [f"{n}a" for n in range(200)],
    "with empty cells": np.where(np.arange(200) % 9, np.arange(300, 500), np.nan),
}


@pytest.mark.parametrize("serials", SERIALS)
@pytest.mark.parametrize("price", [["ill"] * 90 + ["well"] * 110, np.arange(200) ** 1.5])
def test_a_serial_number_is_left_out_whatever_it_is_called(serials, price, caplog):
    frame = patients(200).assign(price=price, Nr=SERIALS[serials])
    if serials in ("in tens", "like years") and isinstance(price, np.ndarray):  # it may be a series
        assert "Nr" in read(written(frame)).schema.feature_names
        assert "If that is wrong, use --drop Nr" in caplog.text
        return
    assert "Nr (ids" in read(written(frame)).dataset.description
    assert "Nr (ids" in read(written(frame.loc[frame.index.repeat(3)])).dataset.description


@pytest.mark.parametrize(
    "serials",
    [
        SERIALS["with gaps"],
        SERIALS["with wide gaps"],
        np.arange(200) // 2 + 500,
        np.arange(200) + 500 + (np.arange(200) % 25 == 0),
    ],
    ids=["with gaps", "with wide gaps", "for two rows", "mistyped"],
)
def test_a_serial_number_is_left_out_after_a_shuffle(serials):
    frame = patients(200).sort_values("price").assign(Nr=serials)
    assert "Nr (ids)" in read(written(frame.sample(frac=1, random_state=0))).dataset.description


def test_a_measurement_that_decides_the_class_of_a_sorted_file_is_kept_with_a_warning(caplog):
    income = np.sort(np.random.default_rng(0).choice(range(20_000, 99_000), 200, replace=False))
    frame = patients(200).assign(income=income, price=income > 60_000)
    assert "income" in read(written(frame)).schema.feature_names
    assert "--drop income" in caplog.text


@pytest.mark.parametrize("flipped", [0.02, 0.15])
def test_copies_with_a_patients_code_and_some_other_labels_stay_together(flipped):
    frame = pd.concat([patients(200).assign(who=[f"P{n}" for n in range(200)])] * 5)
    frame.loc[np.random.default_rng(0).random(1000) < flipped, "price"] = "ill"
    assert shared_inputs(frame, read(written(frame.reset_index(drop=True)))) == 0


def test_measurements_that_are_whole_and_all_different_are_kept():
    rng = np.random.default_rng(0)
    area, year = np.sort(rng.choice(10**5, 120, replace=False)), np.arange(1900, 2020)
    frame = pd.DataFrame({"area": area, "year": year, "price": area + rng.normal(0, 9000, 120)})
    assert read(written(frame)).schema.feature_names == ["area", "year"]
