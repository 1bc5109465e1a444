"""Reading the benchmark's two tables, in which a row is a cell and a column is an accuracy."""

import csv
import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

from phylon.errors import InputError
from phylon.genomes.cells.genome import EDGES, OPS, Cell

SHORT, FULL = "nasbench201_12epochs.csv", "nasbench201_200epochs.csv"
MOST_BYTES = 20_000_000


def read(path: Path, column: str) -> Mapping[str, float]:
    """Each cell's accuracy in percent, by its name."""
    try:
        found = path.stat()
        if found.st_size > MOST_BYTES:
            raise InputError(f"{path}: expected at most {MOST_BYTES:,} bytes.")
        return _parse(path, column, (found.st_mtime_ns, found.st_size))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: expected a CSV file in UTF-8. {error}.") from None


@lru_cache(maxsize=4)  # a sweep reads them for each of hundreds of seeds
def _parse(path: Path, column: str, version: object) -> dict[str, float]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [[cell.strip() for cell in row] for row in csv.reader(file)]
    header, *rows = [row for row in rows if any(row)] or [[]]
    if header.count("cellstr") != 1 or header.count(column) != 1:
        raise InputError(
            f"{path}: expected one column `cellstr` and one `{column}`, with commas between "
            f"columns. Found {', '.join(header)[:200] or 'an empty file'}."
        )
    scores: dict[str, float] = {}
    for number, row in enumerate(rows, 1):
        try:
            name, score = _entry(header, row, column)
            if scores.setdefault(name, score) != score:
                raise ValueError("an earlier row gives this cell another score")
        except ValueError as error:
            raise InputError(f"{path}, row {number}: {str(error)[:200]}.") from None
    if missing := _names() - scores.keys():
        raise InputError(
            f"{path}: expected all {len(_names()):,} cells. {len(missing):,} are missing, such as "
            f"{min(missing)}."
        )
    return dict(sorted(scores.items()))


def _entry(header: Sequence[str], row: Sequence[str], column: str) -> tuple[str, float]:
    if len(row) != len(header):
        raise ValueError(f"expected {len(header)} values, found {len(row)}")
    name, text = row[header.index("cellstr")], row[header.index(column)]
    if name not in _names():
        raise ValueError(f"expected a cell of NAS-Bench-201, found {name!r}")
    try:
        score = float(text)
    except ValueError:
        score = math.nan
    if not 0 <= score <= 100:
        raise ValueError(f"expected a percentage as `{column}`, found {text!r}")
    return name, score


@cache
def _names() -> frozenset[str]:
    return frozenset(Cell(ops).name for ops in product(OPS, repeat=len(EDGES)))
