"""Which rows each of an individual's networks trains on, and which it holds out."""

import numpy as np

from phylon.errors import InputError
from phylon_trainers.data.tables.dataset import TableData
from phylon_trainers.dense.data import Fold

FOLDS_BY_ROWS = {2500: 8, 10_000: 6, 150_000: 4}  # for tables with fewer rows than that
FEWEST_FOLDS, FEWEST_PARTS = 2, 5
HELD_OUT_ROWS = 10_000  # about so many in a fold are enough to compare two networks
TIME_PARTS = 10


def folds(table: TableData, asked: int | None) -> tuple[Fold, ...]:
    """As positions among the training rows, which the validation rows follow if there are any."""
    count, valid = len(table.rows["train"]), len(table.rows.get("valid", ()))
    every = np.arange(count + valid, dtype=np.uint64)
    if valid:
        if asked not in (None, 1):
            raise InputError(
                f"folds = {asked} is for cross-validation, and this run has validation data. Leave "
                "out one of the two."
            )
        return (Fold(every[:count], every[count:]),)
    splitter = table.splitter()
    usual = next((n for rows, n in FOLDS_BY_ROWS.items() if count < rows), FEWEST_FOLDS)
    if splitter.time is not None:
        wanted = asked or 1
        parts = max(2 * wanted, TIME_PARTS)
    else:
        wanted = asked or usual
        parts = max(wanted, FEWEST_PARTS)
    found = splitter.folds(max(parts, count // HELD_OUT_ROWS), wanted)
    settings = table.kinds.settings
    if not found and (by := settings.group_by or settings.time_by):
        raise InputError(
            f"{table.kinds.table.where}: the training rows have too few values of {by!r} to hold "
            "some out for validation."
        )
    # Rows that all have the same inputs are their own validation, as no network can memorise them.
    return tuple(Fold(every[own], every[held]) for own, held in found) or (Fold(every, every),)
