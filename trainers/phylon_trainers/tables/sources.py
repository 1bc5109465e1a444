"""From what a user names or passes to a table with named columns, each of numbers or of text."""

import io
import logging
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from phylon.errors import InputError, unknown
from phylon_trainers import memory
from phylon_trainers.tables import text, values
from phylon_trainers.tables.values import key

log = logging.getLogger("phylon")

SKLEARN = ("iris", "wine", "diabetes")
CURVES = ("piecewise", "rectified-sine", "sine-cosine")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".parquet", ".pq", ".xlsx", ".xlsm")
READS = f"a table ({', '.join(SUFFIXES)}), or one of {', '.join(SKLEARN + CURVES)}"


@dataclass(frozen=True)
class Table:
    """`cells` has line or row numbers as its index. Without a header, positions are the names."""

    where: str
    cells: pd.DataFrame
    has_header: bool
    separator: str | None = None

    def __len__(self) -> int:
        return len(self.cells)

    def column(self, asked: str) -> str:
        """The column with this name, in any letter case, or else at this position."""
        names: list[str] = list(self.cells.columns)
        by_key = {key(name): name for name in names}
        if key(asked) in by_key:
            return by_key[key(asked)]
        position = {"first": "0", "last": "-1"}.get(key(asked), asked)
        if position.removeprefix("-").isdecimal() and -len(names) <= int(position) < len(names):
            return names[int(position)]
        raise InputError(f"{unknown('column', asked, names, listing=False)} {self.listing()}")

    def columns(self, asked: Sequence[str]) -> list[str]:
        """`a,b` is two columns, unless a column has that very name."""
        known = set(map(key, self.cells.columns))
        parts = [p for each in asked for p in ([each] if key(each) in known else each.split(","))]
        return list(dict.fromkeys(self.column(part.strip()) for part in parts))

    def listing(self) -> str:
        if not self.has_header:
            last = self.cells.shape[1] - 1
            return f"{self.where} has no header, so its columns are 0 to {last}, or first and last."
        return f"The columns of {self.where} are: {', '.join(self.cells.columns)}."


def is_table(source: str) -> bool:
    path = Path(source)
    return source in SKLEARN + CURVES or (path.is_file() and path.suffix.lower() in SUFFIXES)


def read(source: Any, header: bool | None) -> Table:
    if not isinstance(source, str):
        return _from_frame("the data", _as_frame(source))
    if source in SKLEARN + CURVES:
        return _from_frame(source, _built_in(source))
    path = Path(source)
    if not is_table(source):
        found = "another kind of file" if path.exists() else "no such file"
        raise InputError(f"{source}: expected {READS}. Found {found}.")
    try:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                meta = pyarrow.parquet.read_metadata(path)
                text.check_size(source, meta.num_rows, meta.num_columns)
                return _from_frame(source, pd.read_parquet(path))
            case ".xlsx" | ".xlsm":
                grid, separator = _first_sheet(path), None
            case _:
                grid, separator = text.read_grid(path)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} cannot be read as a {path.suffix} file: {error}.") from None
    return replace(_from_grid(source, grid, header), separator=separator)


def to_parquet(data: Any) -> tuple[bytes, str] | None:
    """Data in memory as a file, from which a run can resume. None if it is not a table."""
    if not (isinstance(data, pd.DataFrame | np.ndarray | tuple) or memory.is_dataset(data)):
        return None
    buffer = io.BytesIO()
    read(data, None).cells.to_parquet(buffer, index=False)
    return buffer.getvalue(), ".parquet"


def _as_frame(data: Any) -> pd.DataFrame:
    """A frame, an array, or the pair (features, targets), whose targets get the name `target`."""
    try:
        data = _unpacked(data) if memory.is_dataset(data) else data
        if not isinstance(data, tuple):
            return values.as_frame(memory.as_array(data))
        parts = map(memory.as_array, data)
        features, targets = (pd.DataFrame(part).reset_index(drop=True) for part in parts)
    except ValueError as error:
        raise InputError(f"Expected a DataFrame, a 2-D array or a pair (X, y): {error}.") from None
    if len(features) != len(targets):
        raise InputError(
            f"Expected a target for each of {len(features)} rows, found {len(targets)}."
        )
    names = [f"target_{index}" for index in range(targets.shape[1])]
    return pd.concat(
        [features, targets.set_axis(names if names[1:] else ["target"], axis=1)], axis=1
    )


def _unpacked(dataset: Any) -> Any:
    """A torch Dataset as a pair of arrays, or as one if it has no labels."""
    rows, labels = [], []
    for row, label in memory.examples(dataset):
        rows.append(np.atleast_1d(memory.as_array(row)))
        labels.append(label)
        text.check_size("the data", len(rows), rows[0].size)
    features = np.array(rows)
    return features if all(label is None for label in labels) else (features, np.array(labels))


def _built_in(name: str) -> pd.DataFrame:
    if name in SKLEARN:
        import sklearn.datasets  # slow to import, and rarely needed

        data = getattr(sklearn.datasets, f"load_{name}")(as_frame=True)
        target = data.target_names[data.target] if "target_names" in data else data.target
        return pd.DataFrame(data.data).assign(target=target)
    x = np.arange(100) / 100
    if name == "piecewise":
        y = np.select([x < 0.25, x < 0.5], [x, 2 * x], 3 - 3 * x)
    elif name == "rectified-sine":
        x, y = np.pi * x, np.abs(np.sin(np.pi * x))
    else:
        y = 0.7 - 0.25 * np.sin(3 * np.pi * x) - 0.25 * np.cos(6 * np.pi * x)
    return pd.DataFrame({"x": x, "target": y})


def _first_sheet(path: Path) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        if book.sheet_names[1:]:
            log.warning("Reading only the first sheet of %s, %r.", path, book.sheet_names[0])
        grid = pd.read_excel(book, header=None, dtype="str", na_filter=False)
    text.check_size(str(path), *grid.shape)
    return grid.set_axis(grid.index + 1)


def _from_frame(where: str, frame: pd.DataFrame) -> Table:
    text.check_size(where, *frame.shape)
    frame = frame.reset_index(drop=True).infer_objects()
    columns = [values.typed(cells) for _, cells in frame.items()]
    return _named(where, pd.concat(columns, axis=1) if columns else frame, list(map(str, frame)))


def _from_grid(where: str, grid: pd.DataFrame, header: bool | None) -> Table:
    filled = grid.apply(lambda cells: cells.str.strip() != "")
    if not filled.any(axis=None):
        raise InputError(f"{where}: expected a table, found it empty.")
    grid, filled = (each.loc[filled.any(axis=1)] for each in (grid, filled))
    if header is not False:  # a column may then be all gaps, and must keep its position
        grid, filled = (each.loc[:, filled.any()] for each in (grid, filled))
    while header is not False and len(grid) > 1 and _is_title(grid.iloc[0]):
        log.info("Took line %d of %s for a title.", grid.index[0], where)
        grid = grid.iloc[1:]
    totals = values.names(grid.iloc[-1]).isin(["total", "totals", "sum", "grand total"])
    if (
        totals.any()
        and not values.names(grid.iloc[:-1][totals.idxmax()]).str.contains("total|sum").any()
    ):
        raise InputError(
            f"{where}, line {grid.index[-1]}: this looks like a row of totals. Remove it."
        )
    if not (_has_header(grid) if header is None else header):
        return Table(where, grid.set_axis(list(map(str, range(grid.shape[1]))), axis=1), False)
    body = grid.iloc[1:]
    # Files that were joined end to end repeat their header.
    return _named(where, body[(body != grid.iloc[0]).any(axis=1)], list(grid.iloc[0]))


def _is_title(row: pd.Series) -> bool:
    """A spreadsheet pads a title with empty cells. `,y` is the header of an index and a column."""
    is_filled = row.str.strip() != ""
    most = 0 if len(row) == 1 or (len(row) == 2 and not is_filled.iloc[0]) else 1 + (len(row) > 4)
    return bool(is_filled.sum() <= most and values.is_text(row).any())


def _has_header(grid: pd.DataFrame) -> bool:
    """Names stand out as text above numbers or, in a table of text, by not coming again."""
    top = values.names(grid.iloc[0])
    is_text = values.is_text(top)
    above_numbers, repeated = [], []
    for position in range(grid.shape[1]):
        below = values.names(grid.iloc[1:200, position]).dropna()
        if len(below) and values.is_text(below).mean() < 0.2:
            above_numbers.append(bool(is_text.iloc[position]))
        else:
            repeated.append(bool((below == top.iloc[position]).any()))
    if any(above_numbers):
        return True
    if any(repeated):
        return False
    # Names may be numbers themselves, as in `label,0,1,2` or `country,2019,2020`.
    steps = values.numbers(top, "point")[0].dropna().diff().iloc[1:]
    return not above_numbers or bool(is_text.any() and len(steps) and (steps == 1).all())


def _named(where: str, cells: pd.DataFrame, names: list[str]) -> Table:
    names = [" ".join(name.split()) or f"unnamed {at}" for at, name in enumerate(names)]
    if twice := [name for name, count in Counter(map(key, names)).items() if count > 1]:
        raise InputError(f"{where}: two columns are named {twice[0]!r}. Rename one of them.")
    if cells.empty:
        raise InputError(f"{where}: expected rows of data, found none.")
    return Table(where, cells.set_axis(names, axis=1), True)
