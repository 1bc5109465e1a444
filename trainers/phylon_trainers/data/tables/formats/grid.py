"""Finding the table in a grid of text: past its titles, with or without a header."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.tables import dates, limits
from phylon_trainers.data.tables.numerals import is_text, numeral
from phylon_trainers.data.tables.table import Table, checked_names
from phylon_trainers.data.tables.values import MISSING, names

CHUNK_ROWS, HEAD_ROWS = 2000, 200
TOTALS = ("total", "totals", "sum", "grand total")


@dataclass(frozen=True)
class Grid:
    """Rows that are not empty, with their line numbers, stored as columns of text."""

    where: str
    lines: NDArray[np.int64]
    columns: Sequence[pa.ChunkedArray]
    separator: str | None = None
    # For each column of a sheet, the last line on which it has anything but a number.
    last_text: Sequence[int] = ()
    has_percentages: Sequence[bool] = ()


def gather(
    where: str, rows: Iterable[tuple[int, list[str]]], width: int
) -> tuple[NDArray[np.int64], list[pa.ChunkedArray]]:
    """The line numbers and columns of rows that all have this width."""
    limits.check_size(where, 0, width)
    rows, lines = iter(rows), list[int]()
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while chunk := dict(islice(rows, CHUNK_ROWS)):
        lines += chunk
        limits.check_size(where, len(lines), width)
        for own, cells in zip(chunks, zip(*chunk.values(), strict=True), strict=True):
            own.append(pa.array(cells, "large_utf8"))
    return np.array(lines, np.int64), [pa.chunked_array(own, "large_utf8") for own in chunks]


def table_in(grid: Grid, header: bool | None) -> Table:
    where, lines = grid.where, grid.lines
    if not len(lines):
        raise InputError(f"{where}: expected a table, found it empty.")
    # Without a header a column may be empty, and must keep its position.
    used = [at for at, own in enumerate(grid.columns) if header is False or _is_filled(own)]
    columns, top = [grid.columns[at] for at in used], 0
    while header is not False and top + 1 < len(lines) and _is_title(_row(columns, top)):
        log.info("Skipped line %d of %s as a title.", lines[top], where)
        top += 1
    lines, columns = lines[top:], [own[top:] for own in columns]
    if _ends_in_totals(columns):
        raise InputError(f"{where}, line {lines[-1]}: this looks like a row of totals. Remove it.")
    has_header = _has_header(columns) if header is None else header
    headings = list(map(str, range(len(columns))))
    if has_header:
        headings = checked_names(where, first := _row(columns, 0))
        is_body = ~_is_row(columns, first)  # files that were joined end to end repeat their header
        lines, mask = lines[is_body], pa.array(is_body)
        columns = [own[1:] if is_body[1:].all() else own.filter(mask) for own in columns]
    if not len(lines):
        raise InputError(f"{where}: expected rows of data, found none.")
    cells, percentages = {}, set()
    for name, at, own in zip(headings, used, columns, strict=True):
        if grid.last_text and grid.last_text[at] < lines[0]:
            cells[name] = pc.if_else(pc.equal(own, ""), None, own).cast("float64").to_numpy()
            percentages |= {name} if grid.has_percentages[at] else set()
        else:
            cells[name] = pd.StringDtype(na_value=np.nan).__from_arrow__(own)
    frame = pd.DataFrame(cells, lines, copy=False)
    return Table(where, frame, has_header, grid.separator, percentages=frozenset(percentages))


def _row(columns: Sequence[pa.ChunkedArray], at: int) -> list[str]:
    return [own[at].as_py() for own in columns]


def _is_filled(column: pa.ChunkedArray) -> bool:
    return any(cell.as_py().strip() for cell in column[:5]) or any(
        cell.as_py().strip() for cell in column.unique()
    )


def _is_row(columns: Sequence[pa.ChunkedArray], row: Sequence[str]) -> NDArray[np.bool_]:
    """Which rows equal the first, which is `row`."""
    is_same = np.ones(len(columns[0]), bool)
    for own, cell in zip(columns, row, strict=True):
        is_same &= pc.equal(own, cell).to_numpy()
        if not is_same[1:].any():
            break
    return is_same


def _is_title(row: Sequence[str]) -> bool:
    """A spreadsheet pads a title with empty cells. `,y` is the header of an index and a column."""
    filled = [cell for cell in row if cell.strip()]
    most = 0 if len(row) == 1 or (len(row) == 2 and not row[0].strip()) else 1 + (len(row) > 4)
    return len(filled) <= most and any(map(is_text, names(filled)))


def _head(column: pa.ChunkedArray) -> list[str]:
    """The values below the first row, as far as the first rows show them."""
    return [name for name in names(column[1:HEAD_ROWS].to_pylist()) if name not in MISSING]


def _are_numbers(written: Sequence[str]) -> bool:
    return bool(written) and sum(map(is_text, written)) < 0.2 * len(written)


def _value(name: str) -> float:
    found = numeral(name)
    if not found:
        return math.nan
    point = found.value("point")
    return found.value("comma") if math.isnan(point) else point


def _ends_in_totals(columns: Sequence[pa.ChunkedArray]) -> bool:
    """`total` may be a category too. Then it occurs again, or its row is like any other."""
    last = names(_row(columns, -1))
    at = next((at for at, name in enumerate(last) if name in TOTALS), None)
    if at is None or set(names(columns[at][:-1].unique().to_pylist())) & set(TOTALS):
        return False
    above = _head(columns[at][:-1])
    if _are_numbers(above) or (above and all(map(dates.is_date, above))):
        return True
    for name, own in zip(last, columns, strict=True):
        if not name and "" not in own[1:-1].unique().to_pylist() and len(own) > 5:
            return True
        if (total := _value(name)) and not math.isnan(total):
            parts = np.array([_value(each) for each in names(own[:-1].to_pylist())])
            parts = parts[~np.isnan(parts) & (parts != 0)]
            if len(parts) > 1 and math.isclose(parts.sum(), total, rel_tol=0.01):
                return True
    return False


def _has_header(columns: Sequence[pa.ChunkedArray]) -> bool:
    """A header is text above numbers or, in a table of text, values that do not occur again."""
    top = names(_row(columns, 0))
    has_numbers, is_repeated = False, False
    for name, own in zip(top, columns, strict=True):
        if has_numbers and not is_text(name):
            continue
        if _are_numbers(below := _head(own)):
            if is_text(name):
                return True
            has_numbers = True
        else:
            is_repeated |= name in below
    if is_repeated:
        return False
    # Names may be numbers themselves, as in `label,0,1,2` or `country,2019,2020`.
    steps = np.diff([value for name in top if not math.isnan(value := _value(name))])
    return not has_numbers or bool(any(map(is_text, top)) and len(steps) and (steps == 1).all())
