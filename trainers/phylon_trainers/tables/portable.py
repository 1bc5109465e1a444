"""From raw rows to what an exported network takes. It is copied into exports."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon_trainers.tables.values import (
    as_frame,
    decimal_mark,
    key,
    parse,
    positions,
    typed,
    warn_of_unseen,
)


def network_input(raw: Any, about: Mapping[str, Any]) -> NDArray[np.float64]:
    """Takes a DataFrame, an array, a dict of one row, or a list of rows.

    Gives a column for each of `columns`: a number, 0 or 1 for a boolean, days since 1970 for a
    date, or a category's position in its `levels`. NaN is a gap or an unseen category.
    """
    if isinstance(raw, str | os.PathLike):
        raise InputError("Expected rows, as from pd.read_csv(path, dtype=str), and found a path.")
    frame = as_frame(raw)
    names = [str(name) for name in frame.columns]
    if names == [str(position) for position in range(len(names))]:
        names = next((order for order in about["orders"] if len(order) == len(names)), names)
    position = {key(name) or f"unnamed {at}": at for at, name in enumerate(names)}
    position |= {f"unnamed {at}": at for at, name in enumerate(names) if name == f"Unnamed: {at}"}
    if missing := [c["name"] for c in about["columns"] if key(c["name"]) not in position]:
        raise InputError(f"Expected the column {missing[0]!r}. Found: {', '.join(names)}.")
    cells = [typed(frame.iloc[:, position[key(c["name"])]]) for c in about["columns"]]
    decimal = decimal_mark(cells, "the data", about["decimal"])
    found = []
    for column, own in zip(about["columns"], cells, strict=True):
        parsed, is_bad = parse(own, column["kind"], decimal, column.get("date_order"))
        if is_bad.any():
            raise InputError(
                f"Expected a {column['kind']} in column {column['name']!r}, found "
                f"{own[is_bad].iloc[0]!r}."
            )
        if column["kind"] == "category":
            warn_of_unseen(column["name"], parsed, column.get("levels", []))
            parsed = pd.Series(positions(parsed, column.get("levels", []))).replace(-1, np.nan)
        found.append(parsed.to_numpy(float, na_value=np.nan))
    return np.stack(found, axis=1)
