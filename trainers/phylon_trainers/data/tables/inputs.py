"""The columns to predict from, and why each other one is left out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.tables import dates, ids, outliers, parsing
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.kinds import Kinds
from phylon_trainers.data.tables.table import listed

IMAGE_FILE = re.compile(r"\.(jpe?g|png|bmp|gif|tiff?|webp)$")
MAX_CODES = 20


@dataclass
class Inputs:
    columns: list[Column] = field(default_factory=list)
    parsed: dict[str, pd.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


def read(kinds: Kinds, targets: Mapping[str, pd.Series]) -> Inputs:
    table, settings = kinds.table, kinds.settings
    found = Inputs(left_out=dict.fromkeys(table.columns(settings.drop), "dropped"))
    if by := settings.group_by or settings.time_by:
        found.left_out[table.column(by)] = "splits the rows"
    if settings.weight_column:
        found.left_out[table.column(settings.weight_column)] = "weights the rows"
    codes, kept = set(table.columns(settings.categorical)), set(table.columns(settings.keep))
    names = [name for name in table.cells if name not in found.left_out and name not in targets]
    target, notes = next(iter(targets.values())), []
    for name in names:
        column = kinds.as_text(name) if name in codes else _infer_column(kinds, name)
        is_text = column.kind == "category"
        cells = table.cells[name] if is_text else kinds.cells(name)
        parsed, is_bad = parsing.parse(cells, vars(column), kinds.decimal)
        reason = None
        if name not in kept:
            reason = _reason_to_leave_out(kinds, column, parsed, target, is_alone=len(names) == 1)
        # A spreadsheet's error does no harm in a column of text that is left out.
        if is_bad.any() and not (is_text and reason == "ids or free text"):
            raise column.unreadable(table.cells[name][is_bad], table.where)
        if is_text and any(map(IMAGE_FILE.search, parsed.cat.categories[:3])):
            log.warning(
                "Column %r names image files, which this model does not look at. To learn from "
                "them, give their paths from the table's folder, in a CSV file or a first sheet.",
                name,
            )
        if reason:
            found.left_out[name] = reason
            continue
        if column.kind in ("number", "date"):
            column, parsed, note = _without_outliers(column, parsed)
            notes += [note] if note else []
        if column.kind == "number":
            _warn_of_day_numbers(column, parsed.to_numpy())
        elif is_text and (pair := _near_duplicates(list(parsed.cat.categories))):
            log.warning("Column %r has both %r and %r, which are two categories.", name, *pair)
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


def _infer_column(kinds: Kinds, name: str) -> Column:
    if name in kinds.table.declared:
        return kinds.as_text(name)
    column = kinds.column(name)
    if added := set(column.missing) - set(kinds.missing):
        log.warning("Read %r among the numbers of column %r as a missing value.", *added, name)
    if column.kind == "category" and kinds.has_cased_codes(name):
        return column.updated(keeps_case=True)
    is_code = column.kind == "number" and kinds.has_padded_codes(name)
    return kinds.as_text(name) if is_code else column


def _without_outliers(column: Column, parsed: pd.Series) -> tuple[Column, pd.Series, str | None]:
    """As missing values they get their own feature, so the network can still tell them apart."""
    found = parsed.to_numpy()
    known = found[~np.isnan(found)]
    codes = outliers.usual_codes(known) if column.kind == "number" else []
    rest = known[~np.isin(known, codes)] if codes else known
    far = np.unique(rest[outliers.are_extreme(rest)]).tolist()
    if not codes + far:
        return column, parsed, None
    rows = parsing.some_rows(parsed.index[np.isin(found, codes + far)])
    codes += far if len(far) <= MAX_CODES else []
    effect = "read as missing" if codes else "clipped"
    note = f"{parsing.shown((codes + far)[0], column.kind)} in {column.name!r} ({rows}) is {effect}"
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


def _near_duplicates(levels: list[str]) -> tuple[str, str] | None:
    known = set(levels)
    return next(((n[:-1], n) for n in levels if n.endswith(".") and n[:-1] in known), None)


def _reason_to_leave_out(
    kinds: Kinds, column: Column, parsed: pd.Series, target: pd.Series, is_alone: bool
) -> str | None:
    is_text = column.kind == "category"
    found = np.where(parsed.array.codes < 0, np.nan, parsed.array.codes) if is_text else parsed
    cells = ids.Cells(np.asarray(found))
    if len(cells.distinct) + (cells.count < len(parsed)) <= 1:
        return "constant" if len(cells.distinct) else "empty"
    if is_text and len(cells.distinct) > max(ids.MIN_DISTINCT, cells.count / 2):
        return "ids or free text"
    if is_alone:
        return None
    if is_text:
        is_id = len(cells.distinct) > ids.MIN_DISTINCT and cells.repeat_only_in_copies(kinds.table)
    else:
        is_id = column.kind == "number" and ids.are_ids(cells, column.name, kinds.table, target)
    return "ids" if is_id else None
