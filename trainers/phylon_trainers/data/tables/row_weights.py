"""How much each row counts, from a column of the table."""

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.tables import values
from phylon_trainers.data.tables.dataset import TableData, kinds_in


def read(data: TableData, split: str, asked: str, given: Sources) -> NDArray[np.float64]:
    """For the rows of one split. A file that was given for a split needs the column too."""
    kinds, schema = data.kinds, data.schema
    name = kinds.table.column(asked)
    if values.key(name) in map(values.key, schema.target_names):
        raise InputError(f"sample_weight: {name!r} is the target. Expected another column.")
    kinds = kinds_in(getattr(given, split, None), schema, kinds)
    table = kinds.table
    if values.key(name) not in table.by_key:
        raise InputError(f"Expected the sample_weight column {name!r}. {table.listing()}")
    column = kinds.column(table.column(name))
    if column.kind not in ("number", "boolean"):
        raise InputError(f"{table.where}: expected numbers in {name!r}, the sample_weight column.")
    found = column.parse(
        table.cells[column.name][data.rows[split].index], kinds.decimal, table.where
    )
    if len(bad := found.index[~found.between(0, np.inf, "left")]):
        raise InputError(
            f"{table.where}, row {bad.min()}: expected a weight of 0 or more in {name!r}."
        )
    if not found.any():
        raise InputError(f"{table.where}: every {split} row has a weight of zero in {name!r}.")
    return np.array(found, float)
