"""A Parquet file, or a folder of them, with repeated text stored only once."""

import io
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from phylon.errors import InputError
from phylon_trainers.data import progress
from phylon_trainers.data.tables import limits
from phylon_trainers.data.tables.formats import frames
from phylon_trainers.data.tables.table import Table

SUFFIXES = (".parquet", ".pq")
HIDDEN = (".", "_")  # as in Spark's `_SUCCESS`
BATCH_ROWS, SMALL_BATCH_ROWS = 65_536, 256
DECLARED_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def is_folder(path: Path) -> bool:
    """Whether all its files are Parquet. In a folder of images, the first one ends the walk."""
    has_files = False
    for _, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(HIDDEN)]
        visible = [name for name in files if not name.startswith(HIDDEN)]
        if not all(name.lower().endswith(SUFFIXES) for name in visible):
            return False
        has_files |= bool(visible)
    return has_files


def read(path: Path) -> Table:
    where = str(path)
    files = ds.dataset(path, format="parquet", partitioning="hive")
    parts = list(files.get_fragments())
    schema = parts[0].physical_schema
    if odd := [part for part in parts if set(part.physical_schema.names) != set(schema.names)]:
        raise InputError(f"{odd[0].path} has other columns than {parts[0].path}.")
    schema = pa.unify_schemas([p.physical_schema for p in parts], promote_options="permissive")
    groups = [p.metadata.row_group(n) for p in parts for n in range(p.metadata.num_row_groups)]
    limits.check_size(where, sum(group.num_rows for group in groups), len(files.schema))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    limits.check_size(where, sum(c.num_values for c in chunks) // len(schema), len(schema))
    text = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    limits.check_bytes(where, sum(chunk.total_uncompressed_size for chunk in text))

    # Arrow reads other text only in full, so it is read in small batches and counted.
    deltas = {c.path_in_schema for c in text if any(e.startswith("DELTA") for e in c.encodings)}
    coded = [f.name for f in schema if f.type in DECLARED_TEXT and f.name not in deltas]
    declared = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    is_safe = {chunk.path_in_schema for chunk in text} <= {*coded, *declared}
    fields = [
        field.with_type(pa.dictionary(pa.int32(), pa.string())) if field.name in coded else field
        for field in schema
    ]
    # Folders' names stay text, so that `code=007` is not read as 7.
    keys = [pa.field(name, pa.string()) for name in files.schema.names if name not in schema.names]
    files = ds.dataset(
        path,
        pa.schema([*fields, *keys]),
        ds.ParquetFileFormat(dictionary_columns=coded),
        partitioning=ds.partitioning(pa.schema(keys), flavor="hive") if keys else None,
    )
    size, batches, total_bytes = BATCH_ROWS if is_safe else SMALL_BATCH_ROWS, [], 0
    scanned = files.to_batches(batch_size=size, batch_readahead=0, fragment_readahead=0)
    for batch in progress.shown(scanned, where, "batches of rows"):
        total_bytes += sum(
            own.nbytes for own in batch.columns if not pa.types.is_primitive(own.type)
        )
        limits.check_bytes(where, total_bytes)
        batches.append(batch)

    written = (schema.pandas_metadata or {}).get("columns", ())
    declared |= {each["name"] for each in written if each["pandas_type"] == "categorical"}
    # pandas' metadata restores the index. Its types are dropped, since they would expand the text.
    columns = [c | {"numpy_type": "object"} if c["field_name"] in coded else c for c in written]
    about = json.dumps({"index_columns": [], **(schema.pandas_metadata or {}), "columns": columns})
    table = pa.Table.from_batches(batches, files.schema).replace_schema_metadata({"pandas": about})
    return frames.table_of(where, table.to_pandas(), declared)


def to_bytes(table: Table) -> bytes:
    """A file that is read as the same table."""
    frame = table.cells.copy(deep=False)
    for name in table.declared:
        frame[name] = frame[name].astype("category")
    if table.from_index:
        frame = frame.set_index(list(frame.columns[: table.from_index]))
    buffer = io.BytesIO()
    frame.to_parquet(buffer, index=bool(table.from_index))
    return buffer.getvalue()
