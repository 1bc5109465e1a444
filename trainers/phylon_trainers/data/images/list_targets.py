"""The targets of listed images that are not one class: numbers, or several yes/no labels.

They are read as a table's are. What a model needs to read them again is JSON: their `columns`, the
`decimal` mark and, for labels, each one's spellings of no and yes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.tables import numerals, outliers, parsing, targets
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.kinds import FEW, Kinds
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.data.tables.table import Table


def inferred(table: Table, names: Sequence[str], task: str | None) -> dict[str, Any] | None:
    """None for one column of classes."""
    cells = [table.cells[name] for name in names]
    if not names[1:] and (task == "classification" or (not task and cells[0].nunique() <= FEW)):
        return None
    decimal = numerals.decimal_mark(cells, table.where, None, table.separator)
    kinds = Kinds(table, TableSettings(), decimal)
    columns = [kinds.column(name) for name in names]
    if not names[1:] and not task and columns[0].kind != "number":
        return None
    if others := [each for each in columns if each.kind not in ("number", "boolean")]:
        raise InputError(
            f"{table.where}: the target {others[0].name!r} is a {others[0].kind}. A regression "
            "needs numbers, and several targets must all be numbers, or all yes or no."
        )
    parsed = [c.parse(table.cells[c.name], decimal, table.where).dropna() for c in columns]
    if not names[1:] and not task and _are_classes(kinds, parsed[0], names[0]):
        return None
    if constant := [name for name, own in zip(names, parsed, strict=True) if own.nunique() < 2]:
        raise InputError(f"The target {constant[0]!r} has only one value. Leave it out.")
    found = {"columns": [each.model_dump(mode="json") for each in columns], "decimal": decimal}
    if task != "regression" and all(own.isin((0, 1)).all() for own in parsed):
        pairs = zip(columns, parsed, strict=True)
        return found | {"labels": [[*targets.classes(table, *pair).values()] for pair in pairs]}
    if task == "classification":
        raise InputError(f"{table.where}: to be classified, several targets must all be yes or no.")
    for name, own in zip(names, parsed, strict=True):
        _refuse_codes(table, name, own)
    return found


def read(table: Table, reading: Mapping[str, Any]) -> NDArray[np.float64]:
    """A column for each target, with NaN where it is missing."""
    decimal, found = reading["decimal"], []
    columns = [Column.model_validate(each) for each in reading["columns"]]
    cells = [table.cells[table.column(each.name)] for each in columns]
    decimal = numerals.decimal_mark(cells, table.where, decimal, table.separator)
    for column, own in zip(columns, cells, strict=True):
        found.append(parsed := column.parse(own, decimal, table.where))
        if "labels" in reading and not (is_label := parsed.isin((0, 1)) | parsed.isna()).all():
            raise InputError(
                f"{table.where}, row {own.index[~is_label][0]}: expected yes or no in "
                f"{column.name!r}, found {own[~is_label].iloc[0]!r}."
            )
    return np.column_stack(found)


def _are_classes(kinds: Kinds, parsed: pd.Series, name: str) -> bool:
    """Many sets number their classes. So whole numbers that recur are classes, unless told."""
    count = parsed.nunique()
    if kinds.has_padded_codes(name) or count <= FEW:
        return True
    if (parsed % 1).any() or count > len(parsed) / 2:
        return False
    message = "The %d whole numbers in %r are taken as classes. For amounts, add --task regression."
    log.warning(message, count, name)
    return True


def _refuse_codes(table: Table, name: str, parsed: pd.Series) -> None:
    distance = 2 if parsed.nunique() > outliers.FEW else outliers.FAR
    if codes := outliers.usual_codes(parsed.to_numpy(), distance):
        raise InputError(
            f"{table.where}: the target {name!r} is {outliers.shown(codes[0])}, far from its other "
            f"values, in {parsing.some_rows(parsed.index[parsed == codes[0]])}. That looks like a "
            "code for a missing value. Leave such cells empty."
        )
