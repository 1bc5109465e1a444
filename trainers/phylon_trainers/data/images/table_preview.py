"""A preview of the start of a table's file, which costs the same whatever the table's size."""

import zipfile
from pathlib import Path

import fsspec

FIRST_BYTES, FIRST_ROWS, FIRST_PARTS = 2**18, 500, 30


def first_text(path: Path) -> str:
    """Not parsed, and only roughly decoded. Empty for a damaged file: its reader reports that."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _first_cells(path)
        if zipfile.is_zipfile(path):  # a spreadsheet, or a compressed table
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()[:FIRST_PARTS]
                start = b"\n".join(archive.open(name).read(FIRST_BYTES) for name in names)
        else:
            compression = fsspec.utils.infer_compression(path.name)
            with path.open("rb") as file:
                start = fsspec.compression.compr[compression](file, mode="rb").read(FIRST_BYTES)
    except Exception:  # each decompressor has errors of its own
        return ""
    return start.replace(b"\0", b"").decode(errors="replace")  # UTF-16 pads letters with zeros


def _first_cells(path: Path) -> str:
    import pyarrow.parquet  # late: workers never need it

    with pyarrow.parquet.ParquetFile(path) as plain:
        names = [each.path for each in plain.schema if each.physical_type == "BYTE_ARRAY"]
    # As a dictionary, a long text that is repeated is stored only once.
    with pyarrow.parquet.ParquetFile(path, read_dictionary=names) as file:
        rows = next(file.iter_batches(FIRST_ROWS, columns=names))
    columns = [each for each in rows.columns if pyarrow.types.is_dictionary(each.type)]
    cells = (cell for each in columns for cell in each.dictionary[:FIRST_ROWS].to_pylist())
    return "\n".join(cell[-1000:] for cell in cells if isinstance(cell, str))
