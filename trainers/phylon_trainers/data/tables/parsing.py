"""Reading a column's cells as its kind, and warning of values that a model has not seen.

A `column` has the fields of `Column`, of which an export keeps only those that are set.
This file is copied into exports.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from phylon_trainers.data.tables.dates import (
    clock_days,
    counted_days,
    date_order,
    days,
    with_offset,
)
from phylon_trainers.data.tables.numerals import NO_NUMBER, SIGNS, Decimal, numeral, plain_numbers
from phylon_trainers.data.tables.values import (
    BOOLEANS,
    MISSING,
    NO_VALUE,
    SHEET_ERROR,
    as_categories,
    distinct,
    is_numeric,
    names,
    positions,
    spelled,
)

log = logging.getLogger("phylon")

Flags = NDArray[np.bool_]

# Beside `1.2k` or `12%`, a bare `950` is on another scale.
SCALES = {"%": 1, "k": 0, "m": 0, "mn": 0, "b": 0, "bn": 0}  # the largest bare number that is clear


def parse(cells: pd.Series, column: Mapping[str, Any], decimal: Decimal) -> tuple[pd.Series, Flags]:
    """Floats, or for a category its names, with NaN if missing; and which cells cannot be read."""
    if column["kind"] in ("category", "label"):
        return _categories(cells, column)
    if column["kind"] == "number" and is_numeric(cells):
        found = cells.to_numpy(float)
        is_bad = np.isinf(found)
    else:
        codes, texts = distinct(cells)
        found, is_bad = (each[codes] for each in _floats(texts, column, decimal))
    is_missing = (found[:, None] == column.get("codes", ())).any(axis=1)
    return pd.Series(
        np.where(is_missing | is_bad, np.nan, found), cells.index
    ), is_bad & ~is_missing


def cell_error(cell: Any, column: Mapping[str, Any]) -> str:
    """What is wrong with a cell that `parse` could not read."""
    name, unit = column["name"], column.get("unit")
    if cell == NO_VALUE:
        return (
            f"column {name!r} has a formula whose value was not saved. Open the file in a "
            "spreadsheet program and save it again."
        )
    if SHEET_ERROR.fullmatch(names([str(cell)])[0]):
        return (
            f"column {name!r} has the spreadsheet error {cell}. Fix or empty that cell. If it "
            f"means that there is no value, evolve with --set 'missing={cell}'."
        )
    kind = f"{column['kind']} in {unit!r}" if unit else column["kind"]
    return (
        f"expected a {kind} in column {name!r}, found {str(cell)[:100]!r}. Fix or empty that cell. "
        "When evolving, you can also --drop the column, list it in the setting `categorical`, or "
        "list the value in the setting `missing`."
    )


def warn_of_unseen(parsed: pd.Series, column: Mapping[str, Any]) -> None:
    """Names the rows with a new category, or with a number beyond the column's bounds."""
    if column["kind"] == "category":
        unseen = parsed[parsed.notna() & (positions(parsed, column.get("levels", ())) < 0)]
        if len(unseen):
            message = "Column %r has a rare or unseen category, such as %r, in %s."
            log.warning(message, column["name"], unseen.iloc[0][:100], some_rows(unseen.index))
    elif bounds := column.get("bounds"):
        found = parsed.to_numpy()
        if (is_far := (found < bounds[0]) | (found > bounds[1])).any():
            log.warning(
                "Column %r is far outside the range of the training data in %s, such as %s. The "
                "model reads it as if it were from %s to %s, so do not rely on those predictions.",
                column["name"],
                some_rows(parsed.index[is_far]),
                *(shown(value, column["kind"]) for value in (found[is_far][0], *bounds)),
            )


def some_rows(rows: Sequence[Any]) -> str:
    more = f" and {len(rows) - 10:,} more" if len(rows) > 10 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:10]))}{more}"


def shown(value: float, kind: str) -> str:
    return str(np.datetime64(int(value), "D")) if kind == "date" else f"{value:.10g}"


def _missing_and_errors(written: Sequence[str], column: Mapping[str, Any]) -> tuple[Flags, Flags]:
    """Models from before `refuses_errors` were trained with a spreadsheet's errors as missing."""
    usual = {"label": {""}, "number": NO_NUMBER}.get(column["kind"], MISSING)
    spellings = {*usual}.difference(column.get("not_missing", ())).union(column.get("missing", ()))
    is_missing = np.array([name in spellings for name in written], bool)
    is_error = ~is_missing & np.array([bool(SHEET_ERROR.fullmatch(name)) for name in written], bool)
    if column.get("refuses_errors"):
        return is_missing | is_error, is_error
    levels = set(column.get("levels", ()))
    is_level = np.array([name in levels for name in written], bool)
    return is_missing | (is_error & ~is_level), np.zeros_like(is_error)


def _categories(cells: pd.Series, column: Mapping[str, Any]) -> tuple[pd.Series, Flags]:
    codes, texts = distinct(cells)
    written = names(raw := texts.to_pylist())
    is_missing, is_error = _missing_and_errors(written, column)
    if column["kind"] == "label":
        kept = [text.strip() for text in raw]
    elif column.get("keeps_case"):
        kept = [spelled(text) for text in raw]
    else:  # pandas writes the code 10 as 10.0 where a column has missing values
        kept = [name[:-2] if re.fullmatch(r"-?\d+\.0", name) else name for name in written]
    known = [None if missing else name for name, missing in zip(kept, is_missing, strict=True)]
    return as_categories(codes, known, cells), is_error[codes]


def _floats(
    texts: pa.Array, column: Mapping[str, Any], decimal: Decimal
) -> tuple[NDArray[np.float64], Flags]:
    kind = column["kind"]
    found = np.full(len(texts), np.nan)
    if kind == "number":
        found = plain_numbers(texts, decimal)
    elif column.get("is_counted"):
        found = counted_days(np.fmax(plain_numbers(texts, "point"), plain_numbers(texts, "comma")))
    is_bad = np.zeros(len(texts), bool)
    if not len(rest := np.flatnonzero(np.isnan(found))):
        return found, is_bad
    written = names(texts.take(rest).to_pylist())
    is_missing, is_bad[rest] = _missing_and_errors(written, column)
    rest, written = rest[~is_missing], [written[at] for at in np.flatnonzero(~is_missing)]
    if kind == "number":
        found[rest], has_unit = _numbers(written, column, decimal)
        if column.get("unit") in SCALES and any(has_unit):
            is_bare = np.ones(len(found), bool)
            is_bare[rest[has_unit]] = False
            is_bad |= is_bare & (np.abs(found) > SCALES[column["unit"]])
    elif kind == "date":
        written = list(map(with_offset, written)) if column.get("reads_zones") else written
        found[rest] = days(written, date_order(written, column["name"], column.get("date_order")))
    elif kind == "time":
        found[rest] = [clock_days(name) for name in written]
    else:
        truths = BOOLEANS | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
        found[rest] = [truths.get(name, np.nan) for name in written]
    is_bad[rest] |= ~np.isfinite(found[rest])
    return found, is_bad


def _numbers(
    written: Sequence[str], column: Mapping[str, Any], decimal: Decimal
) -> tuple[NDArray[np.float64], Flags]:
    """The numbers, with NaN for any that is not in the column's unit; and which have a unit."""
    units = {"", *([column["unit"]] if column.get("unit") else SIGNS)}
    found, has_unit = np.full(len(written), np.nan), np.zeros(len(written), bool)
    for at, each in enumerate(map(numeral, written)):
        if each and each.unit in units and (column.get("has_limits") or not each.is_limit):
            is_share = each.unit == "%" and column.get("is_fraction")
            found[at], has_unit[at] = each.value(decimal, -2 if is_share else 0), bool(each.unit)
    return found, has_unit
