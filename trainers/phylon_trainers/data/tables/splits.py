"""Which rows are held out: a share of each stratum, whole groups, or the latest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from phylon_trainers.data.tables.copies import Hashes

Rows = NDArray[np.bool_]
Codes = NDArray[np.intp]


def order(parsed: pd.DataFrame, groups: pd.Series | None, seed: int) -> Hashes:
    """A random number for each row, by which it is split and placed in its split.

    It comes from the row's values, so the order and spelling of a file do not change it. A resume
    places the rows by it again: a change here would keep stored runs from resuming.
    """
    hashes = pd.util.hash_pandas_object(parsed if groups is None else groups, index=False)
    if groups is None and hashes.nunique() < len(hashes) / 2:
        hashes += hashes.groupby(hashes).cumcount().astype(np.uint64)
    mixed = pd.util.hash_pandas_object(hashes.to_frame().assign(seed=seed), index=False)
    return np.asarray(mixed)


def strata(target: pd.Series, is_class: bool) -> Codes:
    """The classes, or bands of the target with at least 20 rows each."""
    if is_class:
        return np.asarray(pd.factorize(target)[0])
    bands = int(np.clip(len(target) // 20, 1, 10))
    return np.asarray((target.rank(method="min") - 1) * bands // len(target), np.intp)


def joined(groups: Codes, copies: Codes) -> Codes:
    """Groups that share a copy become one, unless that would join most of the table."""
    size = groups.max() + copies.max() + 2
    links = coo_array(
        (np.ones(len(groups), bool), (groups, copies + groups.max() + 1)), (size, size)
    )
    found: Codes = connected_components(links, directed=False)[1][groups]
    is_too_few = np.bincount(found).max() > len(found) / 2 or len(np.unique(found)) < 3
    return groups if is_too_few else found


class Fold(NamedTuple):
    train: Rows
    held_out: Rows


@dataclass(frozen=True)
class Splitter:
    order: Hashes
    units: Codes  # equal for rows that stay together
    strata: Codes
    time: NDArray[np.float64] | None
    copies: Codes

    def split(
        self, fractions: Mapping[str, float], excluded: Mapping[str, Rows]
    ) -> dict[str, Rows]:
        """Rows are `excluded` from a split because an ancestor has learned from them.

        One that its group or time holds out, but that the network has seen, is in no split.
        """
        rest, parts = np.ones(len(self.order), bool), {}
        for name, fraction in fractions.items():
            take = self._latest if self.time is not None else self._stratified
            parts[name] = take(rest, fraction, excluded[name])
            rest = rest & ~parts[name]
        learned = rest
        for name in reversed(list(fractions)):
            parts[name] &= ~excluded[name] & ~np.isin(self.copies, self.copies[learned])
            learned = learned | parts[name]
        return {"train": rest, **parts}

    def folds(self, parts: int, count: int) -> list[Fold]:
        """Up to `count` folds that each hold out one of `parts` shares. None for a single unit."""
        if self.time is not None:
            return self._folds_in_time(parts, count)
        rows = pd.DataFrame({"order": self.order, "unit": self.units, "stratum": self.strata})
        units = rows.sort_values(["stratum", "order"], kind="stable").unit.unique()
        part = (pd.Index(units).get_indexer(self.units) % parts) if len(units) > 1 else -1
        held = (np.asarray(part == number) for number in range(count))
        return [Fold(~own, own) for own in held if own.any()]

    def _folds_in_time(self, parts: int, count: int) -> list[Fold]:
        """The latest first. Each trains only on the rows before its own."""
        rest, found = np.ones(len(self.order), bool), []
        for number in range(count):
            held = self._latest(rest, 1 / (parts - number), np.zeros_like(rest))
            rest = rest & ~held
            if (held := held & ~np.isin(self.copies, self.copies[rest])).any():
                found.append(Fold(rest, held))
        return found

    def _stratified(self, rest: Rows, fraction: float, excluded: Rows) -> Rows:
        """About this share of each stratum's units. Each keeps one, and holds one out if it can."""
        rows = pd.DataFrame({"order": self.order, "unit": self.units, "stratum": self.strata})
        rows = rows.assign(excluded=excluded)[rest].sort_values("order", kind="stable")
        units = rows.groupby("unit", sort=False).agg({"stratum": "first", "excluded": "any"})
        size = units.groupby("stratum").stratum.transform("size")
        wanted = np.minimum((size * fraction).round().clip(lower=1), size - 1)
        place = (~units.excluded).groupby(units.stratum).cumsum()
        return rest & np.isin(self.units, units.index[~units.excluded & (place <= wanted)])

    def _latest(self, rest: Rows, fraction: float, excluded: Rows) -> Rows:
        """About this share of the rows, all of them later than every other. None is excluded."""
        assert self.time is not None
        time = self.time[rest]
        edge = np.quantile(time, 1 - fraction, method="lower")
        is_late = self.time > edge
        if time.min() < edge == time.max():  # the latest time alone has more than this share
            is_late = self.time == edge
        if (known := self.time[rest & excluded]).size and known.max() < time.max():
            is_late &= self.time > known.max()
        return np.asarray(rest & is_late)
