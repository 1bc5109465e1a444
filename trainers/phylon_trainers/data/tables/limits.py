"""The largest table that is read."""

from phylon.errors import InputError

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 2000, 100_000_000
MAX_BYTES = 2**30


def check_size(where: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{where} is too large: found {columns:,} columns and at least {rows:,} rows. "
            f"The limits are {MAX_COLUMNS:,} columns, {MAX_ROWS:,} rows and {MAX_CELLS:,} cells."
        )


def check_bytes(where: str, count: int, limit: int = MAX_BYTES) -> None:
    if count > limit:
        raise InputError(
            f"{where} is too large: unpacked, it is over the limit of {limit >> 20:,} MiB for this "
            "kind of file. Use fewer rows, leave out columns of long text, or save it as Parquet."
        )
