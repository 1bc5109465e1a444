"""How a table was read. It is stored with the model, which reads later tables the same way."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.tables import numerals, parsing, sources, values
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.numerals import Decimal
from phylon_trainers.data.tables.settings import FileSettings
from phylon_trainers.data.tables.table import Table, listed

Output = Literal["linear", "binary", "softmax"]

INSIDE_THE_NETWORK = {
    *("centre", "scale", "fill", "marks_gaps", "cycles", "marks_weekdays"),
    *("own_levels", "level_means"),
}


class Schema(BaseModel, frozen=True):
    names: tuple[str, ...]  # every column, in the order of the file
    has_header: bool
    file: FileSettings = FileSettings.pick({})
    decimal: Decimal
    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    classes: tuple[bool | int | float | str, ...] = ()  # in the user's own spelling
    class_keys: tuple[float | str, ...] = ()  # as the target's column parses them
    # For several targets that are each yes or no: how the user spells each one's no and yes.
    labels: tuple[tuple[bool | int | float | str, ...], ...] = ()

    @property
    def output(self) -> Output:
        if self.classes or self.labels:
            return "softmax" if len(self.classes) > 2 else "binary"
        return "linear"

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.inputs for name in column.feature_names]

    @property
    def feature_starts(self) -> list[int]:
        """Where each input's features begin, and after them where the last one's end."""
        return [0, *accumulate(len(column.feature_names) for column in self.inputs)]

    @property
    def target_names(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def unused(self) -> list[str]:
        used = {values.key(column.name) for column in (*self.inputs, *self.targets)}
        return [name for name in self.names if values.key(name) not in used]

    @property
    def outputs(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else len(self.targets)

    def read(self, source: Any, *, labelled: bool) -> pd.DataFrame:
        file = self.file.model_copy(update={"header": self.has_header})
        table = self.aligned(sources.read(source, file, is_later=True))
        parsed = self.parse(table, labelled=labelled)
        self.warn_of_unseen(parsed, table.where)
        return parsed

    def parse(self, table: Table, *, labelled: bool) -> pd.DataFrame:
        """The parsed columns of another table, whose columns may come in another order."""
        columns = [*(self.targets if labelled else ()), *self.inputs]
        if missing := [each.name for each in columns if values.key(each.name) not in table.by_key]:
            raise InputError(f"Expected the column {missing[0]!r}. {table.listing()}")
        pairs = [(each, table.cells[table.by_key[values.key(each.name)]]) for each in columns]
        numbers = [cells for column, cells in pairs if column.kind == "number"]
        decimal = numerals.decimal_mark(numbers, table.where, self.decimal)
        parsed = pd.DataFrame({c.name: c.parse(own, decimal, table.where) for c, own in pairs})
        return with_targets(parsed, self.targets, table.where) if labelled else parsed

    def warn_of_unseen(self, parsed: pd.DataFrame, where: str) -> None:
        is_missing = parsed[[column.name for column in self.inputs]].isna()
        if empty := [repr(name) for name in is_missing.columns[is_missing.all()]]:
            log.warning("Column %s of %s has no values.", listed(empty, 10), where)
        elif len(rows := parsed.index[is_missing.all(axis=1)]):
            log.warning("%s has no value in any input in %s.", where, parsing.some_rows(rows))
        for column in self.inputs:
            parsing.warn_of_unseen(parsed[column.name], vars(column))

    def extended(self, train: pd.DataFrame) -> Self:
        """For a warm start that trains on these rows."""
        inputs = tuple(column.extended(train[column.name]) for column in self.inputs)
        targets = self.targets
        if not self.classes:
            targets = tuple(each.extended(train[each.name], is_input=False) for each in targets)
        return self.model_copy(update={"inputs": inputs, "targets": targets})

    def features(self, parsed: pd.DataFrame) -> NDArray[np.float32]:
        features = np.empty((len(parsed), len(self.feature_names)), np.float32)
        for column, (start, end) in zip(self.inputs, pairwise(self.feature_starts), strict=True):
            own = column.encode(parsed[column.name])
            with np.errstate(over="ignore"):
                features[:, start:end] = own
        if not (is_finite := np.isfinite(features).all(axis=1)).all():
            row = parsed.index[is_finite.argmin()]
            raise InputError(f"Row {row} has a number too large to use.")
        return features

    def wanted(self, parsed: pd.DataFrame) -> NDArray[np.float32]:
        """What the outputs should be: scaled targets, one-hot classes, or 0 and 1 for two."""
        for name in self.target_names if self.labels else ():
            if len(other := parsed[name][~parsed[name].isin((0, 1))]):
                raise InputError(
                    f"Row {other.index[0]} has {other.iloc[0]:g} in {name!r}. Expected 0 or 1."
                )
        if not self.classes:
            return np.hstack([t.encode(parsed[t.name]) for t in self.targets]).astype(np.float32)
        labels = parsed[self.targets[0].name]
        if values.is_numeric(labels):
            codes = pd.Index(self.class_keys).get_indexer(labels)
        else:
            codes = values.positions(labels, list(map(str, self.class_keys)))
        if (codes < 0).any():
            first = codes.argmin()
            raise InputError(
                f"Row {labels.index[first]} has the class {str(labels.iloc[first])!r}. "
                f"Expected one of the training data's: {', '.join(map(str, self.classes[:20]))}."
            )
        one_hot = np.eye(len(self.classes), dtype=np.float32)[codes]
        return np.ascontiguousarray(one_hot[:, -self.outputs :])

    def in_units(self, scaled: NDArray[Any]) -> NDArray[np.float64]:
        centres, scales = np.array([(target.centre, target.scale) for target in self.targets]).T
        in_units: NDArray[np.float64] = scaled * scales + centres
        return in_units

    def predictions(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        return np.maximum(self.in_units(outputs), self.floors)

    @property
    def floors(self) -> list[float]:
        return [0.0 if target.is_never_negative else -np.inf for target in self.targets]

    def about(self) -> dict[str, Any]:
        """What an exported network takes and gives."""
        columns = [c.model_dump(mode="json", exclude=INSIDE_THE_NETWORK) for c in self.inputs]
        return {
            "columns": [{name: value for name, value in c.items() if value} for c in columns],
            "targets": self.target_names,
            "classes": list(self.classes),
            "decimal": self.decimal,
            "orders": self._orders,
        } | ({"labels": [*map(list, self.labels)]} if self.labels else {})

    @property
    def _orders(self) -> list[list[str]]:
        """Nameless columns are in the first table's order, with or without the targets."""
        return [list(self.names), [name for name in self.names if name not in self.target_names]]

    def aligned(self, table: Table) -> Table:
        columns = list(table.cells.columns)
        index, found = columns[: table.from_index], columns[table.from_index :]
        if found != [str(position) for position in range(len(found))]:
            return table
        for names in self._orders:
            if len(names) == len(found):
                return replace(table, cells=table.cells.set_axis([*index, *names], axis=1))
        raise InputError(
            f"{table.where}: expected {len(self.names)} columns as in the training data, or "
            f"{len(self.names) - len(self.targets)} without the target; found {len(found)}."
        )


def layout_of(table: Table, settings: FileSettings) -> dict[str, Any]:
    """The fields of a `Schema` that describe the file."""
    names = tuple(table.cells.columns[table.from_index :])
    file = FileSettings.pick(settings.model_dump())
    return {"names": names, "has_header": table.has_header, "file": file}


def with_targets(parsed: pd.DataFrame, targets: tuple[Column, ...], where: str) -> pd.DataFrame:
    kept = parsed.dropna(subset=[target.name for target in targets])
    if kept.empty:
        raise InputError(f"{where}: no row has a value for {targets[0].name!r}.")
    if len(kept) < len(parsed):
        log.warning("Left out %d row(s) of %s that have no target.", len(parsed) - len(kept), where)
    return kept
