"""The time and memory that awkward tables take to read, each in a new process.

    python benchmarks/reading.py

Time runs from the first byte to the encoded splits. Memory is the peak of the whole process.
"""

import multiprocessing
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import show

from phylon import InputError
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.tables import dataset
from phylon_trainers.data.tables.settings import TableSettings


def numbers(rows: int, columns: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)).round(3)).add_prefix("x")
    return frame.assign(target=(2 * frame.x0 + rng.normal(size=rows)).round(3))


def write(folder: Path) -> None:
    numbers(300, 1500).to_csv(folder / "1,500 columns by 300 rows.csv", index=False)
    numbers(500_000, 20).to_csv(folder / "20 columns by 500,000 rows.csv", index=False)
    numbers(60, 3).to_excel(far := folder / "a cell at XFD20000.xlsx", index=False)
    (book := openpyxl.load_workbook(far)).active["XFD20000"] = "note"
    book.save(far)
    notes = pa.DictionaryArray.from_arrays(np.arange(100_000) % 2, ["a" * 10**5, "b" * 10**5])
    table = pa.table(numbers(100_000, 3)).append_column("note", notes)
    pq.write_table(table, folder / "10 GB of repeated text.parquet", store_schema=False)


def measure(path: Path) -> dict[str, str]:
    began = time.monotonic()
    try:
        dataset.read(Sources(str(path)), TableSettings())
    except InputError:
        return {"table": path.name, "seconds": "refused", "MB": ""}
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return {"table": path.name, "seconds": f"{time.monotonic() - began:.1f}", "MB": f"{peak >> 10}"}


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write(Path(scratch))
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            show(pool.map(measure, sorted(Path(scratch).iterdir()), chunksize=1))
