"""From delimited or aligned text to a grid of cells. No row is lost."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

import fsspec.compression

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data import progress
from phylon_trainers.data.tables import limits
from phylon_trainers.data.tables.formats.grid import Grid, gather
from phylon_trainers.data.tables.settings import FileSettings

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
SAMPLE_LINES = 200
# In this order, because a file with semicolons may well have decimal commas too.
SEPARATORS = ("\t", ";", "|", ",")
SPACES = " "
SEVERAL_NUMBERS = re.compile(r"[-+.\d?]+(\s+[-+.\d?]+){2,}|[-+.\d?]+\s{2,}[-+.\d?]+")


def read(path: Path, settings: FileSettings, is_later: bool) -> Grid:
    file = _decoded(path, _unpacked(path), settings.encoding)
    sample = list(islice(filter(str.strip, file), SAMPLE_LINES))
    asked = settings.separator
    if asked and is_later and not any(asked in line for line in sample[:1]):
        asked = None
    # A spreadsheet that has opened a file by the wrong separator pads its lines with commas.
    is_padded = bool(sample) and bool(re.fullmatch(r"[^,]*;[^,]*,+\s*", sample[0]))
    is_padded = is_padded and asked in (None, ";")
    separator, width = _layout(list(_unpadded(sample, is_padded)), asked)
    # A CSV file with one name above its rows has one column, though its cells have spaces.
    is_single = separator == SPACES and ".csv" in path.name.lower() and not sample[0].split()[1:]
    if is_single and not asked and not re.fullmatch(r"[-+.\d\s]+", sample[-1]):
        separator, width = ",", 1
    file.seek(0)
    rows = _table_rows(_unpadded(file, is_padded), separator, width, path)
    where = str(path)
    return Grid(where, *gather(where, progress.shown(rows, where, "rows"), width), separator)


def _unpacked(path: Path) -> bytes:
    limits.check_bytes(str(path), path.stat().st_size)
    with path.open("rb") as packed:
        if path.suffix.lower() == ".zip":  # of which only the first would be read
            names = zipfile.ZipFile(packed).namelist()
            if others := [name for name in names[1:] if not name.startswith("__MACOSX/")]:
                raise InputError(f"{path}: expected one file in it, and found {others[0]} too.")
        unpack = fsspec.compression.compr[COMPRESSIONS.get(path.suffix.lower())]
        packed.seek(0)
        file, content = unpack(packed, mode="rb"), io.BytesIO()
        while block := file.read(2**24):
            limits.check_bytes(str(path), content.tell() + len(block))
            content.write(block)
    return content.getvalue()


def _decoded(path: Path, content: bytes, encoding: str | None) -> io.TextIOWrapper:
    """By its byte-order mark, or as UTF-8 if it is that, or else in the user's code page."""
    from bs4.dammit import UnicodeDammit  # slow to import

    page = codecs.lookup(encoding or "cp1252").name
    tried = [page] if page.startswith("utf") else ["utf-8", page]
    found = UnicodeDammit(content, user_encodings=tried)
    text, used = found.unicode_markup or "", codecs.lookup(found.original_encoding or page).name
    is_valid = not found.contains_replacement_characters and "\0" not in text[:4]
    if content and not (is_valid and (used == page or used.startswith("utf"))):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or {page}. Save it as CSV UTF-8, or name its "
            "encoding, as in --set encoding=shift_jis."
        )
    if used == page and not encoding and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)):
        log.warning(
            "Reading %s as Windows-1252, which gives text such as %r. If that is wrong, name its "
            "encoding, as in --set encoding=cp1251.",
            path,
            word[0],
        )
    codec = "utf-8-sig" if used == "utf-8" else used
    return io.TextIOWrapper(io.BytesIO(content), codec, newline="")


def _unpadded(lines: Iterable[str], is_padded: bool) -> Iterator[str]:
    for line in lines:
        yield (re.sub(r",+(?=\s*$)", "", line) if is_padded else line).removeprefix("\ufeff")


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _layout(sample: list[str], asked: str | None) -> tuple[str, int]:
    """The separator that gives most rows the same number of cells, and that number."""
    fitting = {}
    for separator in [asked] if asked else (*SEPARATORS, SPACES):
        rows = [row for _, row in _split(sample, separator)]
        for width, count in Counter(_widths(rows)).most_common(1):
            if count >= len(rows) / 2:
                fitting[separator] = count, width, rows[-1]
    for separator in sorted(fitting, key=lambda each: (each == SPACES, -fitting[each][0])):
        _, width, last = fitting[separator]
        # Columns aligned with spaces often have one tab among them.
        is_aligned = any(SEVERAL_NUMBERS.fullmatch(cell.strip()) for cell in last)
        if asked or SPACES not in fitting or not is_aligned:
            return separator, width
    return asked or ",", 1


def _widths(rows: Sequence[list[str]]) -> list[int]:
    """Of the rows with several cells. Empty cells at the end count only if every row has them."""
    filled = max((len(list(dropwhile(_is_blank, reversed(row)))) for row in rows), default=0)
    width = min((len(row) for row in rows if len(row) >= max(filled, 2)), default=0)
    return [min(len(row), width) for row in rows if len(row) > 1]


def _is_blank(cell: str) -> bool:
    return not cell.strip()


def _table_rows(
    lines: Iterable[str], separator: str, width: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    has_begun, last = False, 0
    for number, row in _split(lines, separator):
        if number > last + 1 and any(_contains_rows(cell, separator, width) for cell in row):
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
                f"{separator.join(row)[:60]!r}. Fix or remove that line; text that contains the "
                "separator needs quotes. If the separator is another one, use --set separator."
            )
        else:
            log.info("Skipped line %d of %s as a title.", number, path)


def _contains_rows(cell: str, separator: str, width: int) -> bool:
    later = cell.splitlines()[1:]
    if separator == SPACES:
        return bool(later)
    return any(line.count(separator) == width - 1 for line in later)


def _is_title(row: list[str], width: int, separator: str) -> bool:
    """A header that has lost a name, or a row that has lost a cell, is not treated as a title."""
    if row[0].startswith("#") or sum(map(bool, row)) == 1:
        return True
    return separator != SPACES and len(row) <= width / 2
