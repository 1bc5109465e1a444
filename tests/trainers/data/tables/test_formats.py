"""Files as programs save them, and those that would exhaust memory."""

import gzip
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from odf import opendocument, table, text

from helpers import environment
from phylon import InputError
from tables import CLEAN, FRAME, read, same, written

FRENCH = FRAME.assign(town=FRAME.town.replace({"Ely": "Orléans €"}))


def save_sheet(frame, name, **options):
    if not name.endswith(".xls"):
        return frame.to_excel(name, index=False, **options)
    sheet = (book := xlwt.Workbook()).add_sheet("Sheet1")
    for line, row in enumerate([frame.columns, *frame.astype(object).to_numpy()]):
        for at, cell in enumerate(row):
            if isinstance(cell, pd.Timestamp):
                sheet.write(line, at, cell, xlwt.easyxf(num_format_str="yyyy-mm-dd"))
            elif cell == "#N/A":
                sheet.row(line).set_cell_error(at, "#N/A!")
            elif not pd.isna(cell):
                sheet.write(line, at, cell)
    return book.save(name)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(suffix):
    FRAME.to_csv(name := f"packed.csv.{suffix}", index=False)
    assert same(read(None, name), read())
    Path(name).write_bytes(Path(name).read_bytes()[:-200])
    with pytest.raises(InputError, match="cannot be read as"):
        read(None, name)


def test_an_archive_of_several_files_is_refused():
    with zipfile.ZipFile("two.csv.zip", "w") as archive:
        archive.writestr("train.csv", CLEAN)
        archive.writestr("test.csv", CLEAN)
    with pytest.raises(InputError, match=r"test\.csv too"):
        read(None, "two.csv.zip")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8"])
def test_the_encodings_that_spreadsheets_save(encoding):
    mark = "\ufeff" * (encoding == "utf-16-be")
    Path("saved.txt").write_text(mark + written(FRENCH, sep="\t"), encoding)
    assert read(None, "saved.txt").schema.inputs == read(written(FRENCH)).schema.inputs


@pytest.mark.parametrize(("encoding", "town"), [("cp1251", "казань"), ("shift_jis", "東京、")])
def test_another_code_page_is_asked_for_and_then_kept(encoding, town, caplog):
    Path("saved.csv").write_text(CLEAN.replace("Ely", town), encoding)
    try:
        read(None, "saved.csv")
        said = caplog.text
    except InputError as error:
        said = str(error)
    assert "--set encoding=" in said
    schema = read(None, "saved.csv", encoding=encoding).schema
    Path("later.csv").write_text(CLEAN.replace("Ely", town), "utf-8")
    for name in ("saved.csv", "later.csv"):
        assert town in set(schema.read(name, labelled=False).town)


def test_a_separator_can_be_named_and_a_later_file_need_not_have_it():
    data = read(written(sep="~"), separator="~")
    assert same(data, read(written(sep="\t"), separator="tab"))
    assert len(data.schema.read("table.csv", labelled=True)) == 60


@pytest.mark.parametrize("name", ["table.xlsx", "table.xls", "table.ods"])
def test_a_sheet_gives_the_same_data_and_its_errors_are_not_gaps(name):
    save_sheet(FRAME, name, **({} if name.endswith("xls") else {"startrow": 2, "startcol": 1}))
    assert same(read(None, Path(name).rename(name.upper())), read())
    for column in ("rooms", "town"):
        save_sheet(FRAME.assign(**{column: [*FRAME[column][:59], "#N/A"]}), name)
        with pytest.raises(
            InputError, match=f"row 61: column '{column}' has the spreadsheet error"
        ):
            read(None, name)
        assert read(None, name, drop=column)


def test_a_sheets_numbers_do_not_depend_on_the_decimal_mark_of_the_training_file():
    schema = read(written(sep=";", decimal=",")).schema
    save_sheet(FRAME[:1].assign(size=1.234), "new.xlsx")
    assert schema.read("new.xlsx", labelled=False)["size"].tolist() == [1.234]


def test_a_sheets_percentages_are_known_by_their_format():
    save_sheet(FRAME.assign(size=np.linspace(0.8, 1.9, 60)), "table.xlsx")
    for cell in (book := openpyxl.load_workbook("table.xlsx")).active["A"]:
        cell.number_format = "0.0%"
    book.save("table.xlsx")
    later = read(None, "table.xlsx").schema.read(FRAME.assign(size="120%"), labelled=False)
    assert set(later["size"]) == {1.2}


def test_a_web_page_saved_as_xls_is_named():
    with pytest.raises(InputError, match="not an Excel 97-2003 workbook"):
        read(FRAME.to_html(), "table.xls")


def test_a_formula_without_its_value_is_not_a_gap():
    save_sheet(FRAME.assign(rooms=[*FRAME.rooms[:59], "=1+1"]), "table.xlsx")
    save_sheet(FRAME, "table.ods")
    book = opendocument.load("table.ods")
    row = book.spreadsheet.getElementsByType(table.TableRow)[-1]
    row.insertBefore(table.TableCell(formula="of:=1+1"), row.childNodes[4])
    row.removeChild(row.childNodes[5])
    book.save("table.ods")
    for name in ("table.xlsx", "table.ods"):
        with pytest.raises(InputError, match="row 61: column 'rooms' has a formula whose value"):
            read(None, name)


def test_a_sheet_can_be_named():
    with pd.ExcelWriter("table.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Read me")
        FRAME.to_excel(book, sheet_name="Houses", index=False)
    data = read(None, "table.xlsx", sheet="houses")
    assert same(data, read())
    assert same(data, read(None, "table.xlsx", sheet=1))
    assert len(data.schema.read("table.xlsx", labelled=True)) == 60
    with pytest.raises(InputError, match="Did you mean 'Houses'"):
        read(None, "table.xlsx", sheet="house")


def test_parquet_as_a_file_and_as_a_folder():
    FRAME.to_parquet("table.parquet")
    assert same(read(None, "table.parquet"), read())
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for count, rows in enumerate((FRAME[:25], FRAME[25:])):
        rows.to_parquet(f"parts/part-{count}.parquet", index=False)
    assert same(read(None, "parts"), read())
    FRAME.drop(columns="town").to_parquet("parts/part-2.parquet")
    with pytest.raises(InputError, match=r"part-2\.parquet has other columns"):
        read(None, "parts")
    FRAME.assign(price=["007", "8"] * 30).to_parquet("by-label", partition_cols=["price"])
    assert read(None, "by-label").schema.classes == ("007", "8")


def test_a_folder_of_images_with_a_parquet_file_is_not_a_table():
    Path("photos/cats").mkdir(parents=True)
    Path("photos/cats/1.png").touch()
    FRAME.to_parquet("photos/notes.parquet")
    with pytest.raises(InputError, match="expected a table"):
        read(None, "photos")


def test_a_single_column_whose_cells_hold_spaces_is_not_split():
    schema = read(drop="size,sold,garden,rooms").schema
    Path("new.csv").write_text("town\nSaint Ives\nSaint Ives\nEly\n")
    assert schema.read("new.csv", labelled=False).town.tolist() == ["saint ives"] * 2 + ["ely"]


def test_a_wide_table_is_read_without_warnings():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (30, 150))).add_prefix("g")
    with warnings.catch_warnings(action="error"):
        assert len(read(written(frame), target="g0", task="regression").schema.inputs) == 149


def test_a_long_read_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr("phylon_trainers.data.progress.SECONDS", 0)
    with caplog.at_level("INFO", "phylon"):
        read()
    assert "Reading table.csv: 50 rows." in caplog.text


PEAK = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))  # so that a failure harms nothing else
from phylon import InputError
from tables import read
for name in sys.argv[1:]:
    try:
        print(len(read(None, name).splits["train"][0]) > 30)
    except InputError as error:
        print("too large" in str(error))
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 2**21)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_small_files_that_unpack_into_huge_tables_are_read_or_refused_within_two_gigabytes():
    save_sheet(FRAME, "far.xlsx")
    (book := openpyxl.load_workbook("far.xlsx")).active["XFD20000"] = "note"
    book.save("far.xlsx")

    book, sheet, row = opendocument.OpenDocumentSpreadsheet(), table.Table(), table.TableRow()
    row.setAttribute("numberrowsrepeated", 10**6)
    row.addElement(cell := table.TableCell(valuetype="string", numbercolumnsrepeated=1000))
    cell.addElement(text.P(text="x"))
    sheet.addElement(row)
    book.spreadsheet.addElement(sheet)
    book.save("repeated.ods")

    count = 40_000
    notes = pa.DictionaryArray.from_arrays(np.arange(count) % 2, ["a" * 200_000, "b" * 200_000])
    cells = pa.table({"note": notes, "size": np.arange(count) / 8, "price": np.arange(count) % 50})
    pq.write_table(cells, "text.parquet", store_schema=False, compression="zstd")
    Path("zeros.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 2**22) * 200)

    names = ["far.xlsx", "repeated.ods", "text.parquet", "zeros.csv.gz"]
    done = subprocess.run(
        [sys.executable, "-c", PEAK, *names], env=environment(), capture_output=True, text=True
    )
    assert done.stdout.split() == ["True"] * 5, done.stderr[-2000:]
