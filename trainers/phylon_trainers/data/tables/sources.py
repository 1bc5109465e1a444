"""Reading a table from a path, a built-in name or data in memory."""

import csv
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.sax import SAXException

import numpy as np
import pandas as pd
import pyarrow as pa

from phylon.errors import InputError, first_line
from phylon_trainers.data import memory
from phylon_trainers.data.tables.formats import frames, grid, parquet, sheets, text
from phylon_trainers.data.tables.settings import FileSettings
from phylon_trainers.data.tables.table import Table

BUILT_IN = frames.SKLEARN + frames.CURVES
SUFFIXES = (*text.SUFFIXES, *parquet.SUFFIXES, *sheets.READERS)
READS = f"a table ({', '.join(SUFFIXES)}), or one of {', '.join(BUILT_IN)}"
DAMAGED = (
    *(OSError, ValueError, LookupError, EOFError, csv.Error, pa.ArrowException),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, ParseError, SAXException),
)


def is_table(source: str) -> bool:
    path = Path(source)
    if source in BUILT_IN or (path.is_dir() and parquet.is_folder(path)):
        return True
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.lower().endswith(text.SUFFIXES) for name in archive.namelist()[:1]):
                return True
    if path.suffix.lower() in text.COMPRESSIONS:
        return path.is_file() and Path(path.stem).suffix.lower() in text.SUFFIXES
    return path.is_file() and path.suffix.lower() in SUFFIXES


def read(source: Any, settings: FileSettings, is_later: bool = False) -> Table:
    """A later file, such as one to predict, may lack the separator or sheet of the settings."""
    if not isinstance(source, str):
        return frames.table_of("the data", frames.as_frame(source))
    if source in BUILT_IN:
        return frames.table_of(source, frames.built_in(source))
    path = Path(source)
    if not is_table(source):
        found = "another kind of file" if path.exists() else "no such file"
        raise InputError(f"{source}: expected {READS}. Found {found}.")
    try:
        if path.is_dir() or path.suffix.lower() in parquet.SUFFIXES:
            return parquet.read(path)
        reader = sheets.read if path.suffix.lower() in sheets.READERS else text.read
        cells = reader(path, settings, is_later)
    except InputError:
        raise
    except DAMAGED as error:
        kind = path.suffix or "Parquet"
        raise InputError(f"{source} cannot be read as {kind}: {first_line(error)}.") from None
    return grid.table_in(cells, settings.header)


def to_parquet(data: Any) -> tuple[bytes, str] | None:
    """Data in memory as a file, from which a run can resume. None if it is not a table."""
    if not (isinstance(data, pd.DataFrame | np.ndarray | tuple) or memory.is_dataset(data)):
        return None
    return parquet.to_bytes(read(data, FileSettings.pick({}))), ".parquet"
