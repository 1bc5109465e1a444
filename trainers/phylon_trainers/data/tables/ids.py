"""Telling serial numbers from measurements. In a sorted file, serial numbers leak the target."""

import re
import shlex
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.utils.logs import log
from phylon_trainers.data.tables.table import Table

NAME = re.compile(r"(?i:(^|[\W_])(id|index|uuid)$|^(id[\W_]|unnamed))|[a-z](Id|ID)$")
MIN_DISTINCT = 20


class Cells:
    """The cells of a column that have a value."""

    def __init__(self, found: NDArray[np.float64]) -> None:
        self._found, known = found, np.sort(found[~np.isnan(found)])
        self.count = len(known)
        self.starts = np.flatnonzero(np.diff(known, prepend=np.nan))  # of each value in `rows`
        self.distinct = known[self.starts]

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """In the order of their values."""
        return np.argsort(self._found, kind="stable")[: self.count]

    def repeat_only_in_copies(self, table: Table) -> bool:
        """A copy of a row has a copy of its id, but may have another index."""
        pairs = np.setdiff1d(np.arange(1, self.count), self.starts, assume_unique=True)
        pairs = pairs[:: 1 + len(pairs) // 1000]
        for name, cells in table.cells.items():
            ones, others = cells.array[self.rows[pairs]], cells.array[self.rows[pairs - 1]]
            if not (np.asarray(ones == others) | pd.isna(ones)).all() and not NAME.search(name):
                return False
        return True


def are_ids(cells: Cells, name: str, table: Table, target: pd.Series) -> bool:
    """Where they could be either, and it matters, a warning says how they were treated."""
    distinct, count = cells.distinct, cells.count
    if (distinct % 1).any():
        return False
    if len(distinct) > count / 2 and NAME.search(name):
        return True
    if not table.has_header and len(distinct) > 0.9 * count and np.median(distinct) >= 1e5:
        return True
    if len(distinct) < max(MIN_DISTINCT, count / 10):
        return False

    steps, sizes = np.diff(distinct), np.diff(cells.starts, append=count)
    neighbours, repeats = np.count_nonzero(steps == 1), np.count_nonzero(sizes > 1)
    # Measurements that are often neighbours are also equal, about half as often.
    seldom_repeat = repeats <= max(len(distinct) / 100, neighbours / 7)
    is_unique = seldom_repeat or cells.repeat_only_in_copies(table)
    are_years = distinct[0] >= 1700 and distinct[-1] <= 2100 and len(distinct) < 300
    if is_unique and neighbours >= MIN_DISTINCT - 1 and not are_years:
        return True

    is_in_order = abs(np.sign(np.diff(cells.rows)).mean()) > 0.95
    variation = (steps / steps.max()).std() / (steps / steps.max()).mean()
    is_even = variation < 0.75  # random values have steps that vary as much as their mean
    if not is_unique:  # an id may cover a few rows, as a patient's does
        is_even = is_even and len(distinct) >= 100 and (is_in_order or np.ptp(sizes) == 0)
    if not (is_even or (is_unique and is_in_order)):
        return False
    kind = _sorting(target.iloc[cells.rows])
    if kind is None:
        return False
    is_series = variation == 0 and kind == "values" and is_unique  # years, or an experiment's steps
    is_id = not is_series and (is_even or 0 < distinct[-1] < 1.5 * distinct[0])
    log.warning(
        "The target is sorted by column %r, which is treated as %s. If that is wrong, use %s.",
        name,
        "a serial number, and left out" if is_id else "a measurement, not a serial number",
        f"--set {shlex.quote(f'keep={name}')}" if is_id else f"--drop {shlex.quote(name)}",
    )
    return bool(is_id)


def _sorting(target: pd.Series) -> str | None:
    """Whether its `classes` come in blocks, or its `values` only rise or only fall."""
    known = target.dropna()
    codes, distinct = pd.factorize(known, sort=True)
    changes = np.sign(np.diff(codes))
    if len(distinct) <= min(100, len(known) / 5):
        by_chance = len(known) * (1 - ((np.bincount(codes) / len(known)) ** 2).sum())
        return "classes" if np.count_nonzero(changes) < max(len(distinct), by_chance / 5) else None
    return "values" if abs(changes.sum()) > 0.95 * np.count_nonzero(changes) else None
