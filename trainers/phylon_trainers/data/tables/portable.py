"""From raw rows to what an exported network takes. It is copied into exports."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon_trainers.data.tables.numerals import decimal_mark
from phylon_trainers.data.tables.parsing import cell_error, parse, warn_of_unseen
from phylon_trainers.data.tables.values import as_frame, index_columns, key, positions, typed


def network_input(raw: Any, about: Mapping[str, Any]) -> NDArray[np.float64]:
    """Takes a DataFrame, an array, a dict of one row, or a list of rows.

    Gives a column for each of `columns`: a number, 0 or 1 for a boolean, days since 1970 for a
    date, days for a time, or a category's position in its `levels`. NaN is a missing value or
    an unseen category.
    """
    if isinstance(raw, str | os.PathLike):
        raise InputError("Expected rows, as from pd.read_csv(path, dtype=str), and found a path.")
    frame = as_frame(raw)
    present = {key(name): cells for name, cells in index_columns(frame).items()}
    headings = [str(name) for name in frame.columns]
    if headings == [str(position) for position in range(len(headings))]:
        headings = next((each for each in about["orders"] if len(each) == len(headings)), headings)
    frame = frame.reset_index(drop=True)
    for at, name in enumerate(headings):
        present[key(name)] = cells = frame.iloc[:, at]
        if key(name) in ("", f"unnamed: {at}"):  # the second is pandas' name for it
            present[f"unnamed {at}"] = cells
    if missing := [c["name"] for c in about["columns"] if key(c["name"]) not in present]:
        raise InputError(f"Expected the column {missing[0]!r}. Found: {', '.join(headings)}.")
    columns = [(column, typed(present[key(column["name"])])) for column in about["columns"]]
    numbers = [cells for column, cells in columns if column["kind"] == "number"]
    decimal = decimal_mark(numbers, "the data", about["decimal"])
    found = []
    for column, cells in columns:
        parsed, is_bad = parse(cells, column, decimal)
        if is_bad.any():
            row = int(is_bad.argmax())
            raise InputError(f"Row {row}: {cell_error(cells.iloc[row], column)}")
        warn_of_unseen(parsed, column)
        if column["kind"] == "category":
            places = positions(parsed, column.get("levels", []), column.get("gap_level"))
            found.append(np.where(places < 0, np.nan, places))
        else:
            found.append(parsed.to_numpy(float))
    return np.stack(found, axis=1)
