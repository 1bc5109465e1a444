"""All that was understood of a table. It travels with the model, and reads later tables alike."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from phylon.errors import InputError
from phylon_trainers.tables import sources, values
from phylon_trainers.tables.columns import Column
from phylon_trainers.tables.sources import Table
from phylon_trainers.tables.values import Decimal

log = logging.getLogger("phylon")


class Schema(BaseModel, frozen=True):
    names: tuple[str, ...]  # every column, in the order of the file
    has_header: bool
    decimal: Decimal
    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    classes: tuple[bool | int | float | str, ...] = ()  # in the user's own spelling
    class_keys: tuple[float | str, ...] = ()  # as the target's column parses them

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.inputs for name in column.feature_names]

    @property
    def unused(self) -> list[str]:
        used = {values.key(column.name) for column in (*self.inputs, *self.targets)}
        return [name for name in self.names if values.key(name) not in used]

    @property
    def outputs(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else len(self.targets)

    def read(self, source: Any, *, labelled: bool) -> pd.DataFrame:
        return self.parse(self.aligned(sources.read(source, self.has_header)), labelled=labelled)

    def parse(self, table: Table, *, labelled: bool) -> pd.DataFrame:
        """The parsed columns of another table, whose columns may come in another order."""
        columns = [*self.inputs, *(self.targets if labelled else ())]
        present = {values.key(name): name for name in table.cells}
        if missing := [each.name for each in columns if values.key(each.name) not in present]:
            raise InputError(f"Expected the column {missing[0]!r}. {table.listing()}")
        cells = [table.cells[present[values.key(column.name)]] for column in columns]
        decimal = values.decimal_mark(cells, table.where, self.decimal)
        parsed = pd.DataFrame(
            {
                c.name: c.parse(own, decimal, table.where)
                for c, own in zip(columns, cells, strict=True)
            }
        )
        for name in parsed.columns[parsed.isna().all()]:
            log.warning("Column %r of %s has no values.", name, table.where)
        for column in (each for each in self.inputs if each.kind == "category"):
            values.warn_of_unseen(column.name, parsed[column.name], column.levels)
        return with_targets(parsed, self.targets, table.where) if labelled else parsed

    def features(self, parsed: pd.DataFrame) -> NDArray[np.float32]:
        features = np.empty((len(parsed), len(self.feature_names)), np.float32)
        start = 0
        for column in self.inputs:
            own = column.encode(parsed[column.name])
            with np.errstate(over="ignore"):
                features[:, start : start + own.shape[1]] = own
            start += own.shape[1]
        if not (is_finite := np.isfinite(features).all(axis=1)).all():
            raise InputError(
                f"Row {parsed.index[is_finite.argmin()]} has a number too large to use."
            )
        return features

    def wanted(self, parsed: pd.DataFrame) -> NDArray[np.float32]:
        """What the outputs should be: scaled targets, one-hot classes, or 0 and 1 for two."""
        if not self.classes:
            return np.hstack([t.encode(parsed[t.name]) for t in self.targets]).astype(np.float32)
        labels = parsed[self.targets[0].name]
        codes = pd.Index(self.class_keys).get_indexer(pd.Index(labels))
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

    def about(self) -> dict[str, Any]:
        """What an exported network takes and gives."""
        shown = {"name", "kind", "levels", "date_order"}
        columns = [c.model_dump(mode="json", include=shown) for c in self.inputs]
        return {
            "columns": [{name: value for name, value in c.items() if value} for c in columns],
            "targets": [target.name for target in self.targets],
            "classes": list(self.classes),
            "decimal": self.decimal,
            "orders": self._orders,
        }

    @property
    def _orders(self) -> list[list[str]]:
        """Nameless columns are in the first table's order, with or without the targets."""
        targets = {target.name for target in self.targets}
        return [list(self.names), [name for name in self.names if name not in targets]]

    def aligned(self, table: Table) -> Table:
        found = list(table.cells.columns)
        if found != [str(position) for position in range(len(found))]:
            return table
        for names in self._orders:
            if len(names) == len(found):
                return replace(table, cells=table.cells.set_axis(names, axis=1))
        raise InputError(
            f"{table.where}: expected {len(self.names)} columns as in the training data, or "
            f"{len(self.names) - len(self.targets)} without the target; found {len(found)}."
        )


def with_targets(parsed: pd.DataFrame, targets: tuple[Column, ...], where: str) -> pd.DataFrame:
    kept = parsed.dropna(subset=[target.name for target in targets])
    if kept.empty:
        raise InputError(f"{where}: no row has a value for {targets[0].name!r}.")
    if len(kept) < len(parsed):
        log.warning("Left out %d row(s) of %s that have no target.", len(parsed) - len(kept), where)
    return kept
