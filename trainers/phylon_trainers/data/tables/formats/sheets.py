"""A sheet of a workbook as a grid. Only filled cells are kept, however far apart they are.

pandas is not used here: it turns errors into missing values, and stores every empty cell too.
"""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd

from phylon.errors import InputError, unknown
from phylon.utils.logs import log
from phylon_trainers.data import progress
from phylon_trainers.data.tables import limits
from phylon_trainers.data.tables.formats.grid import Grid, gather
from phylon_trainers.data.tables.settings import FileSettings
from phylon_trainers.data.tables.values import NO_VALUE, key

Cells = Iterator[tuple[int, int, Any]]  # line from 1, column from 0, value
Chooser = Callable[[Sequence[str]], int]

MAX_TEXT = 2**29
MAX_ODS_BYTES = 2**26  # its whole document is parsed at once, into many times as much memory


class Percentage(float):
    """A number that the sheet shows as a percentage: 0.5 as 50%."""


def read(path: Path, settings: FileSettings, is_later: bool) -> Grid:
    where, reader = str(path), READERS[path.suffix.lower()]
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    last_text: dict[int, int] = {}
    size, percentages = 0, set()
    cells = reader(path, lambda sheets: _chosen(where, sheets, settings.sheet, is_later))
    for line, column, value in progress.shown(cells, where, "cells"):
        if not (text := _as_text(value)).strip():
            continue
        if line not in rows or column not in last_text:
            limits.check_size(where, len(rows), len(last_text))
        limits.check_bytes(where, size := size + len(text), MAX_TEXT)
        rows[line][column] = text
        if isinstance(value, Percentage):
            percentages.add(column)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        last_text[column] = max(last_text.get(column, 0), 0 if is_number else line)
    is_placed = settings.header is False  # then an empty column keeps its position
    used = range(max(last_text, default=-1) + 1) if is_placed else sorted(last_text)
    filled = ((line, [rows[line].get(at, "") for at in used]) for line in sorted(rows))
    limits.check_size(where, len(rows), len(used))
    types = [last_text.get(at, 0) for at in used], [at in percentages for at in used]
    return Grid(where, *gather(where, filled, len(used)), None, *types)


def _chosen(where: str, sheets: Sequence[str], asked: str | None, is_later: bool) -> int:
    keys = [key(name) for name in sheets]
    if asked is None or (is_later and len(sheets) == 1):
        if sheets[1:]:
            message = "Reading only the first sheet of %s, %r. For another, use --set sheet=NAME."
            log.warning(message, where, sheets[0])
        return 0
    if key(asked) in keys:
        return keys.index(key(asked))
    if asked.isdecimal() and int(asked) < len(sheets):
        return int(asked)
    raise InputError(f"{where}: {unknown('sheet', asked, sheets)}")


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _formatted(value: Any, format: str | None) -> Any:
    is_percentage = type(value) in (int, float) and (format or "").endswith("0%")
    return Percentage(value) if is_percentage else value


def _check_unpacked(path: Path, limit: int) -> None:
    with zipfile.ZipFile(path) as archive:
        limits.check_bytes(str(path), sum(each.file_size for each in archive.infolist()), limit)


def _xlsx(path: Path, choose: Chooser) -> Cells:
    import openpyxl  # each library is slow to import, and is needed only for its own format
    from openpyxl.cell.read_only import EMPTY_CELL

    def cells(book: Any, number: int) -> Iterator[Any]:
        sheet, scanned = book.worksheets[number], 0
        sheet.reset_dimensions()  # those that a file states are often wrong
        for row in sheet.rows:
            scanned += len(row)
            if scanned > limits.MAX_CELLS:
                raise InputError(
                    f"{path} is too large: its rows span over {limits.MAX_CELLS:,} cells. Delete "
                    "the columns to the right of the table."
                )
            yield from [cell for cell in row if cell is not EMPTY_CELL]

    _check_unpacked(path, 2 * limits.MAX_BYTES)
    blank = set()
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        number = choose([sheet.title for sheet in book.worksheets])
        for cell in cells(book, number):
            if cell.value is not None:
                yield cell.row, cell.column - 1, _formatted(cell.value, cell.number_format)
            elif cell.data_type == "n":  # and not a formula whose result is empty text
                blank.add((cell.row, cell.column))
    if blank:
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            for cell in cells(book, number):
                if cell.data_type == "f" and (cell.row, cell.column) in blank:
                    yield cell.row, cell.column - 1, NO_VALUE


def _xls(path: Path, choose: Chooser) -> Cells:
    import xlrd

    try:
        book = xlrd.open_workbook(
            path, StringIO(), formatting_info=True, on_demand=True, ragged_rows=True
        )
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError) as error:
        raise InputError(
            f"{path} is not an Excel 97-2003 workbook ({error}). Open it in a spreadsheet program, "
            "and save it as .xlsx or .csv."
        ) from None
    with book:
        sheet = book.sheet_by_index(choose(book.sheet_names()))
        for line, row in enumerate(sheet.get_rows(), 1):
            for column, cell in enumerate(row):
                format = book.format_map.get(book.xf_list[cell.xf_index].format_key)
                value = _formatted(cell.value, format and format.format_str)
                if cell.ctype == xlrd.XL_CELL_DATE:
                    moment = xlrd.xldate_as_datetime(value, book.datemode)
                    value = moment if value >= 2 else timedelta(seconds=round(value * 86400))
                elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
                    value = bool(value)
                elif cell.ctype == xlrd.XL_CELL_ERROR:
                    value = xlrd.error_text_from_code[value]
                yield line, column, value


def _ods(path: Path, choose: Chooser) -> Cells:
    from odf import opendocument, table

    _check_unpacked(path, MAX_ODS_BYTES)
    sheets = opendocument.load(str(path)).spreadsheet.getElementsByType(table.Table)
    sheet = sheets[choose([each.getAttribute("name") or "" for each in sheets])]
    line = 1
    for row in sheet.getElementsByType(table.TableRow):
        lines, column = range(line, line + int(row.getAttribute("numberrowsrepeated") or 1)), 0
        for cell in (each for each in row.childNodes if hasattr(each, "qname")):
            about = {name: value for (_, name), value in sorted(cell.attributes.items())}
            columns = range(column, column + int(about.get("number-columns-repeated", 1)))
            if (value := _ods_value(cell, about)) != "":
                limits.check_size(str(path), len(lines), len(columns))
                yield from ((at, place, value) for at in lines for place in columns)
            column = columns.stop
        line = lines.stop


def _ods_value(cell: Any, about: dict[str, str]) -> Any:
    from odf import teletype

    lines = [each for each in cell.childNodes if getattr(each, "tagName", "") == "text:p"]
    text = "\n".join(map(teletype.extractText, lines))
    if about.get("value-type") == "error":
        return text
    if "value" in about:
        return (Percentage if about.get("value-type") == "percentage" else float)(about["value"])
    if "time-value" in about:
        return pd.Timedelta(about["time-value"])
    if "boolean-value" in about:
        return about["boolean-value"] == "true"
    is_unsaved = "formula" in about and not lines and "string-value" not in about
    return about.get("date-value") or (
        NO_VALUE if is_unsaved else text or about.get("string-value", "")
    )


READERS = {".xlsx": _xlsx, ".xlsm": _xlsx, ".xls": _xls, ".ods": _ods}
