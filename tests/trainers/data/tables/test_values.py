"""Values as people write them."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from phylon import InputError
from phylon.config.plan import on_disk
from tables import CLEAN, FRAME, column_of, read, same, written

AMOUNTS = [100 + 7.25 * n for n in range(40)]
MOMENTS = pd.Timestamp("2023-01-13 14:05") + pd.to_timedelta(np.arange(60) * 1790, "min")


@pytest.mark.parametrize(
    ("form", "factor"),
    [
        *(
            (form, 1)
            for form in ("{} hp", "{}kg", "{} km/h", "{} m²", "{}°C", "{} sq ft", "USD {}")
        ),
        *((form, -1) for form in ("({})", "(${})", "{}-", "\u2212{} €")),
        ("{}%", 0.01),
        ("{} %", 0.01),
    ],
)
def test_a_number_with_one_unit_is_a_number(form, factor):
    _, found = column_of([form.format(each) for each in AMOUNTS])
    assert found == pytest.approx([factor * each for each in AMOUNTS], rel=1e-15)


@settings(max_examples=30, phases=[Phase.generate])
@given(
    st.lists(st.integers(-(10**8), 10**8), min_size=25, max_size=25, unique=True),
    st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
    st.sampled_from(["{}", "{} kg", "€{}", "{} €"]),
)
def test_any_amount_is_read_back(cents, marks, form):
    swap = str.maketrans(",.", marks)
    cells = [form.format(f"{each / 100:,.2f}".translate(swap)) for each in cents]
    schema = read(written(pd.DataFrame({"x": cells, "price": range(25)})), keep="x").schema
    found = schema.inputs[0].updated(codes=()).parse(pd.Series(cells), schema.decimal, "here")
    assert found.tolist() == [each / 100 for each in cents]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [("{} kg", "900 g"), ("{}", "900 g"), ("${}", "€5"), ("{}k", "950"), ("{}%", "12")],
)
def test_a_number_on_another_scale_is_named(usual, odd):
    with pytest.raises(InputError, match=f"row 42: .* found '{odd}'"):
        column_of([*map(usual.format, AMOUNTS), odd])


def test_several_units_in_a_column_are_named(caplog):
    column_of([f"{each} {unit}" for each in AMOUNTS[:12] for unit in ("kg", "g")])
    assert "several units (kg, g)" in caplog.text


def test_a_limit_among_measurements_is_read_as_its_number():
    assert column_of(["<100"] * 20 + AMOUNTS)[1] == [100] * 20 + AMOUNTS
    assert "a limit such as <5 is read as 5" in read(None).dataset.description


@pytest.mark.parametrize(
    "cells",
    [
        ["<5", ">5"],
        ["None"] * 18 + ["Fair", "Harvest"],
        ["0"] * 18 + ["a", "b"],
        ["0", "1", "2", "0", "1", "2", "3+"],
        ["3G", "4G", "5G", "4G", "5G", "LTE"],
        [*(f"{n}a" for n in range(10, 32)), "10b", "11b"] * 9,
        ["02134", "90210", "10001"],
    ],
)
def test_categories_that_look_like_numbers(cells):
    assert column_of(cells)[0].levels == tuple(sorted({each.lower() for each in cells}))


@pytest.mark.parametrize("trained_on", ["sheet", "text", "points"])
def test_a_percentage_means_the_same_in_every_format(trained_on):
    share = np.arange(60) % 47 + 0.3
    forms = {"sheet": (share / 100).round(3), "text": [f"{n:.1f}%" for n in share], "points": share}
    frame = FRAME[["size", "price"]].assign(share=forms[trained_on])
    schema = read(written(frame)).schema
    later = schema.read(pd.DataFrame({"size": [1], "share": ["12.3%"]}), labelled=False)
    assert later.share[0] == (12.3 if trained_on == "points" else 0.123)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%Y%m%dT%H%M%S", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%A, %B %d, %Y at %I:%M %p", "%a %b %d %H:%M:%S %Y"),
        *("%dth %B %Y %H:%M", "%d%b%Y %H:%M", "%d-%b-%y %H:%M", "%Y年%m月%d日 %H:%M"),
    ],
)
def test_a_date_with_its_time(form):
    column, found = column_of(MOMENTS.strftime(form).tolist())
    assert found == pytest.approx([each.timestamp() / 86400 for each in MOMENTS], abs=1e-6)
    assert {"x: sin day", "x: Sat"} <= set(column.feature_names)


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y-%m", "%m/%Y", "%b %Y", "quarter"])
def test_a_month_is_its_first_day_and_has_no_weekday(form):
    months = pd.date_range("2001-01-01", periods=60, freq="QS")
    cells = months.to_period("Q").astype(str) if form == "quarter" else months.strftime(form)
    column, found = column_of(cells.tolist())
    assert found == [each.timestamp() / 86400 for each in months]
    assert column.feature_names == ["x", "x: sin year", "x: cos year"]


@pytest.mark.parametrize(("start", "day"), [(25569, 1), (0, 86400), (0, 86_400_000)])
def test_a_date_as_a_count_is_known_by_its_name(start, day, caplog):
    counts = start + day * (FRAME.sold - pd.Timestamp(0)).dt.days
    frame = FRAME.assign(sold=counts)
    assert same(read(written(frame.rename(columns={"sold": "sold_at"}))), read())
    read(written(frame))
    assert ("If they are a spreadsheet's dates" in caplog.text) == (day == 1)


@pytest.mark.parametrize("zone", ["CET", "GMT+0100 (Central European)", "UTC+1", "+01:00"])
def test_a_zone_is_converted_to_utc(zone):
    _, found = column_of(MOMENTS.strftime(f"%b %d %Y %H:%M:%S {zone}").tolist())
    assert found == pytest.approx([each.timestamp() / 86400 - 1 / 24 for each in MOMENTS], abs=1e-6)


def test_a_short_year_in_front_is_asked_about():
    cells = MOMENTS.strftime("%y-%m-%d").tolist()
    with pytest.raises(InputError, match="is the year first or last"):
        column_of(cells)
    assert column_of(cells, date_order="ymd")[1] == [each.timestamp() // 86400 for each in MOMENTS]


def test_a_date_that_stands_for_never_is_a_gap(caplog):
    column, found = column_of(["9999-12-31", *MOMENTS.strftime("%Y-%m-%d")])
    assert (np.isnan(found[0]), column.scale < 30) == (True, True)
    assert "9999-12-31 in 'x'" in caplog.text


@pytest.mark.parametrize(
    ("usual", "odd", "value"),
    [("{} inches", "1 inch", 1), ("{} lbs", "1 lb", 1), ("${}", "$ -", 0), ("{}", "n.d.", np.nan)],
)
def test_other_ways_to_write_one_zero_and_nothing(usual, odd, value):
    found = column_of([odd] * 15 + list(map(usual.format, AMOUNTS)))[1]
    np.testing.assert_equal(found, [value] * 15 + AMOUNTS)


def test_short_codes_keep_their_case():
    assert column_of(["AA", "Aa", "aa"])[0].levels == ("AA", "Aa", "aa")


def test_class_labels_are_never_extreme():
    frame = FRAME.assign(price=[0, 1, 2, 9999] * 15)
    assert read(written(frame), task="classification").schema.classes == (0, 1, 2, 9999)


@pytest.mark.parametrize("far", [[9999] * 4, [-8888] * 4, [1e9, 2e9, 3e9, 4e9]])
def test_several_far_targets_are_asked_about(far):
    with pytest.raises(InputError, match="far from its other values"):
        read(written(FRAME.assign(price=[*far, *np.linspace(-100, 1500, 56)])))


def test_a_time_of_day_has_its_cycle_and_a_duration_has_none():
    column, found = column_of(["6:00", "18:00:00", "12:00 AM", "3 pm"])
    assert (found, "x: sin day" in column.feature_names) == ([0.25, 0.75, 0, 0.625], True)
    column, found = column_of(["36:00:00", "2 days 06:00:00", "0:45:00"])
    assert (found, column.feature_names) == ([1.5, 2.25, 0.03125], ["x"])


@pytest.mark.parametrize("name", ["NA", "-", "N/A", "Total"])
def test_a_category_may_be_spelled_like_a_gap_or_a_total(name):
    frame = FRAME.assign(town=[*(["EU", "", name] * 20)[:-1], name])
    assert f"town={name.lower()}" in read(written(frame)).schema.feature_names
    assert name in read(written(frame), target="town").schema.classes
    assert read(written(frame.replace({"": "Asia"})), group_by="town").dataset.split["test"]


def test_total_may_come_once_and_last_unless_its_row_holds_the_sums():
    assert same(
        read(CLEAN + "7,Total,2020-01-01,True,1,2\n"), read(CLEAN + "7,total,2020-01-01,True,1,2\n")
    )
    with pytest.raises(InputError, match="row of totals"):
        read(CLEAN + f"7,Total,2020-01-01,True,1,{FRAME.price.sum():.1f}\n")


def test_na_is_a_gap_where_the_tables_numbers_show_it():
    frame = FRAME.assign(town=FRAME.town.where(FRAME.index % 7 > 0))
    assert same(read(written(frame, na_rep="NA")), read(written(frame)))


def test_the_category_na_survives_pandas():
    schema = read(written(FRAME.assign(town=["EU", "NA"] * 30))).schema
    by_pandas = schema.features(schema.read(pd.read_csv("table.csv"), labelled=False))
    assert by_pandas[:, schema.feature_names.index("town=na")].tolist() == [0, 1] * 30


@pytest.mark.parametrize("code", ["-1", "-1.0", "unknown", "#N/A"])
def test_codes_for_a_gap_can_be_declared(code):
    frame = FRAME.assign(price=FRAME.price.where(FRAME.index % 9 > 0))
    declared = f"x,{code.removesuffix('.0')}"
    assert same(read(written(frame, na_rep=code), missing=declared), read(written(frame)))


@pytest.mark.parametrize(
    "labels",
    [
        ("007", "012"),
        ("007", "1.50", "7"),
        ("1.50", "2.50"),
        ("+1", "-1"),
        ("1e3", "2e3"),
        ("10%", "20%"),
        ("1 star", "2 stars", "5 stars"),
        ("08:00", "12:00"),
        ("m²", "m³"),
        ("a  b", "c"),
        (0, 1, 2),
        (0.0, 1.0),
        (0.5, 1.5),
        (False, True),
    ],
)
def test_labels_come_back_as_they_were_typed(labels):
    classes = read(written(FRAME.assign(price=labels * (60 // len(labels))))).schema.classes
    assert sorted(map(repr, classes)) == sorted(map(repr, labels))


@pytest.mark.parametrize("source", ["memory", "parquet"])
def test_declared_types_and_a_named_index_are_used(source):
    frame = pd.DataFrame(
        {
            "code": pd.Categorical([10, 20, 30] * 20),
            "zip": ["90210", "10001"] * 30,
            "long": [2**60, 2**60 + 1] * 30,
            "wait": pd.to_timedelta(np.arange(60) * 50, "min"),
            "cost": [Decimal(n) / 8 for n in range(60)],
            "count": pd.array([1, None, 3] * 20, "Int64"),
            "price": pd.Categorical([3, 4, 5, 5] * 15),
        },
        pd.Index(MOMENTS.tz_localize("Europe/Oslo"), name="when"),
    )
    frame.to_parquet("table.parquet")
    name = on_disk(frame, Path.cwd()) if source == "memory" else "table.parquet"
    schema = read(None, name, target="last").schema
    kinds = {"when": "date", "wait": "time", "cost": "number", "count": "number"}
    assert {c.name: c.kind for c in schema.inputs if c.kind != "category"} == kinds
    assert [len(c.levels) for c in schema.inputs if c.kind == "category"] == [3, 2, 2]
    assert schema.classes == (3, 4, 5)
    assert read(None, name, target=0).schema.targets[0].name == "code"  # the index has no position
    first, second = (schema.read(each, labelled=True) for each in (frame, frame.reset_index()))
    assert np.array_equal(schema.features(first), schema.features(second))
