"""From delimited or aligned text to a grid of cells. Nothing is typed here, and no row is lost."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from phylon.errors import InputError

log = logging.getLogger("phylon")

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 2000, 100_000_000
MAX_BYTES = 2**30

SAMPLE_LINES, CHUNK_ROWS = 200, 50_000
# In this order, because a file with semicolons may well have decimal commas too.
SEPARATORS = ("\t", ";", "|", ",")
SPACES = " "
SEVERAL_NUMBERS = re.compile(r"[-+.\d?]+(\s+[-+.\d?]+){2,}|[-+.\d?]+\s{2,}[-+.\d?]+")


def read_grid(path: Path) -> tuple[pd.DataFrame, str]:
    """The cells as text, with line numbers as their index, and the separator."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for text. Use fewer rows, or Parquet.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator, width = _layout(list(islice(filter(str.strip, file), SAMPLE_LINES)))
            file.seek(0)
            rows, chunks = _table_rows(file, separator, width, path), []
            while chunk := dict(islice(rows, CHUNK_ROWS)):
                chunks.append(pd.DataFrame(list(chunk.values()), list(chunk), dtype="str"))
                check_size(str(path), sum(map(len, chunks)), width)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from None
    except (OSError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from None
    return pd.concat(chunks) if chunks else pd.DataFrame(), separator


def check_size(where: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{where} is too large: found {columns:,} columns and at least {rows:,} rows. "
            f"The limits are {MAX_COLUMNS:,} columns, {MAX_ROWS:,} rows and {MAX_CELLS:,} cells."
        )


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _layout(sample: list[str]) -> tuple[str, int]:
    """The separator that gives most rows the same number of cells, and that number."""
    fitting = {}
    for separator in (*SEPARATORS, SPACES):
        rows = [row for _, row in _split(sample, separator)]
        wide = Counter(len(row) for row in rows if len(row) > 1)
        for width, count in wide.most_common(1):
            if count >= len(rows) / 2:
                fitting[separator] = count, width, rows[-1]
    for separator in sorted(fitting, key=lambda each: (each == SPACES, -fitting[each][0])):
        _, width, last = fitting[separator]
        # Columns aligned with spaces often have one tab among them.
        if SPACES not in fitting or not any(SEVERAL_NUMBERS.fullmatch(c.strip()) for c in last):
            return separator, width
    return ",", 1


def _table_rows(
    lines: Iterable[str], separator: str, width: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    check_size(str(path), 0, width)
    has_begun, last = False, 0
    for number, row in _split(lines, separator):
        if number > last + 1 and any(_holds_rows(cell, separator, width) for cell in row):
            raise InputError(
                f"{path}: a quote that opens after line {last} runs on to line {number}, over what "
                "look like whole rows. Close it or remove it."
            )
        last = number
        while len(row) > width and not row[-1].strip():
            row.pop()
        if len(row) == width:
            has_begun = True
            yield number, row
        elif has_begun or not _is_title(row, width, separator):
            raise InputError(
                f"{path}, line {number}: expected {width} cells, found {len(row)}: "
                f"{separator.join(row)[:60]!r}. Mend or remove that line; text that holds the "
                "separator needs quotes."
            )
        else:
            log.info("Took line %d of %s for a title.", number, path)


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    later = cell.splitlines()[1:]
    if separator == SPACES:
        return bool(later)
    return any(line.count(separator) == width - 1 for line in later)


def _is_title(row: list[str], width: int, separator: str) -> bool:
    """A header that has lost a name, or a row that has lost a cell, is not taken for a title."""
    if row[0].startswith("#") or sum(map(bool, row)) == 1:
        return True
    return separator != SPACES and len(row) <= width / 2
