"""The columns to predict from, and why each other one is left out."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from phylon.errors import InputError
from phylon_trainers.tables import dates, outliers, parsing
from phylon_trainers.tables.columns import Column
from phylon_trainers.tables.kinds import Judge
from phylon_trainers.tables.table import Table, listed

log = logging.getLogger("phylon")

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|uuid)$|^(id[\W_]|unnamed))|[a-z](Id|ID)$")
FEWEST_SERIALS = 20
MOST_CODES = 5


@dataclass
class Inputs:
    columns: list[Column] = field(default_factory=list)
    parsed: dict[str, pd.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


def read(judge: Judge, targets: Mapping[str, pd.Series]) -> Inputs:
    table, settings = judge.table, judge.settings
    found = Inputs(left_out=dict.fromkeys(table.columns(settings.drop), "dropped"))
    if by := settings.group_by or settings.time_by:
        found.left_out[table.column(by)] = "splits the rows"
    codes, kept = set(table.columns(settings.categorical)), set(table.columns(settings.keep))
    names = [name for name in table.cells if name not in found.left_out and name not in targets]
    target, notes = next(iter(targets.values())), []
    for name in names:
        column = judge.as_text(name) if name in codes else _judged(judge, name)
        # A spreadsheet's error does no harm in a column of text that is left out.
        is_text = column.kind == "category"
        cells = table.cells[name] if is_text else judge.cells(name)
        parsed, is_bad = parsing.parse(cells, vars(column), judge.decimal)
        reason = None if name in kept else _reason_to_leave_out(judge, column, parsed, target)
        if is_bad.any() and not (is_text and reason == "ids or free text"):
            column.parse(table.cells[name], judge.decimal, table.where)
        if reason and not (reason == "ids" and len(names) == 1):
            found.left_out[name] = reason
            continue
        if column.kind == "number":
            column, parsed, note = _without_far_values(column, parsed)
            notes += [note] if note else []
            _warn_of_day_numbers(column, parsed.to_numpy())
        elif is_text and (twins := _twins(list(parsed.cat.categories))):
            log.warning("Column %r has both %r and %r, which are two categories.", name, *twins)
        found.columns.append(column)
        found.parsed[name] = parsed
    if notes:
        log.warning("Some inputs are far from the rest of their column: %s.", listed(notes, 10))
    if not found.columns:
        reasons = listed([f"{name} ({reason})" for name, reason in found.left_out.items()])
        raise InputError(
            f"{table.where}: no column is left to predict from. Left out: {reasons or 'none'}."
        )
    return found


def _judged(judge: Judge, name: str) -> Column:
    if name in judge.table.declared:
        return judge.as_text(name)
    column = judge.column(name)
    is_code = column.kind == "number" and judge.has_padded_codes(name)
    return judge.as_text(name) if is_code else column


def _without_far_values(column: Column, parsed: pd.Series) -> tuple[Column, pd.Series, str | None]:
    """As gaps they get a feature of their own, so the network can still tell those rows apart."""
    found = parsed.to_numpy()
    known = found[~np.isnan(found)]
    codes = outliers.usual_codes(known)
    rest = known[~np.isin(known, codes)] if codes else known
    far = np.unique(rest[outliers.are_extreme(rest)]).tolist()
    if not codes + far:
        return column, parsed, None
    rows = parsing.some_rows(parsed.index[np.isin(found, codes + far)])
    codes += far if len(far) <= MOST_CODES else []
    effect = "read as missing" if codes else "bounded"
    note = f"{outliers.shown((codes + far)[0])} in {column.name!r} ({rows}) is {effect}"
    return column.updated(codes=(*column.codes, *codes)), parsed.mask(parsed.isin(codes)), note


def _warn_of_day_numbers(column: Column, found: np.ndarray) -> None:
    low, high, *_ = dates.COUNTS["a spreadsheet's day numbers"]
    known = found[~np.isnan(found)]
    if len(known) and not column.unit and low <= known.min() and known.max() <= high:
        log.warning(
            "Column %r is read as numbers. If they are a spreadsheet's dates, format them as dates "
            "or put `date` in its name, so that the weekday and the season are used too.",
            column.name,
        )


def _twins(levels: list[str]) -> tuple[str, str] | None:
    known = set(levels)
    return next(((n[:-1], n) for n in levels if n.endswith(".") and n[:-1] in known), None)


def _reason_to_leave_out(
    judge: Judge, column: Column, parsed: pd.Series, target: pd.Series
) -> str | None:
    is_text = column.kind == "category"
    found = parsed.array.codes if is_text else parsed.to_numpy()
    is_known = found >= 0 if is_text else ~np.isnan(found)
    distinct, first, counts = np.unique(found[is_known], return_index=True, return_counts=True)
    cells = is_known.sum()
    if len(distinct) + (cells < len(found)) <= 1:
        return "constant" if len(distinct) else "empty"
    rows, is_many = np.flatnonzero(is_known), len(distinct) > FEWEST_SERIALS
    if is_text and is_many and len(distinct) > cells / 2:
        return "ids or free text"
    if is_text:
        return "ids" if is_many and _repeats_only_in_copies(judge.table, found, rows) else None
    if column.kind != "number" or (distinct % 1).any():
        return None
    if len(distinct) > cells / 2 and ID_NAME.search(column.name):
        return "ids"
    if not judge.table.has_header and len(distinct) > 0.9 * cells and np.median(distinct) >= 1e5:
        return "ids"
    is_unique = np.count_nonzero(counts > 1) <= len(distinct) / 100
    is_serial = (
        len(distinct) >= FEWEST_SERIALS
        and (is_unique or _repeats_only_in_copies(judge.table, found, rows))
        and _counts_rows(distinct, first, target.iloc[rows[first]])
    )
    return "ids" if is_serial else None


def _repeats_only_in_copies(table: Table, found: np.ndarray, rows: np.ndarray) -> bool:
    """A copy of a row has a copy of its id."""
    rows = rows[np.argsort(found[rows], kind="stable")]
    pairs = np.flatnonzero(np.diff(found[rows]) == 0)
    pairs = pairs[:: 1 + len(pairs) // 1000]
    for _, cells in table.cells.items():
        ones, others = cells.array[rows[pairs]], cells.array[rows[pairs + 1]]
        if not (np.asarray(ones == others) | pd.isna(ones)).all():
            return False
    return True


def _counts_rows(distinct: np.ndarray, first: np.ndarray, target: pd.Series) -> bool:
    """Whether whole numbers that never repeat are serial numbers. `target` is in their order."""
    steps = np.diff(distinct)
    # Measurements that lay this close together would also repeat.
    step = np.gcd.reduce(steps.astype(np.int64)) if steps.max() < 2**62 else 1
    is_dense = np.count_nonzero(steps == step) >= FEWEST_SERIALS - 1
    are_years = distinct[0] >= 1700 and distinct[-1] <= 2100 and len(distinct) < 300
    if is_dense and step == 1 and not are_years:
        return True
    is_in_order = abs(np.sign(np.diff(first)).mean()) > 0.95
    return bool((is_dense or is_in_order) and _is_sorted(target))


def _is_sorted(target: pd.Series) -> bool:
    """Whether its classes come in blocks, or its values only rise or only fall."""
    known = target.dropna()
    codes, distinct = pd.factorize(known, sort=True)
    changes = np.sign(np.diff(codes))
    if len(distinct) <= min(100, len(known) / 5):
        by_chance = len(known) * (1 - ((np.bincount(codes) / len(known)) ** 2).sum())
        return bool(np.count_nonzero(changes) < max(len(distinct), by_chance / 5))
    return bool(abs(changes.sum()) > 0.95 * np.count_nonzero(changes))
