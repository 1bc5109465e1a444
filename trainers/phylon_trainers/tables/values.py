"""Reading a column's cells as numbers, booleans, dates or category names.

It is copied into exports, so of Phylon's it imports only the error.
"""

import logging
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.errors import InputError

log = logging.getLogger("phylon")

Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]

MISSING = ["", "?", "-", "--", "\u2014", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "nat"]
BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
SAMPLE = 2000

_NUMBER = r"[+-]?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)?({mark}\d*)?(e[+-]?\d+)?"
NUMBER = {
    "point": _NUMBER.format(group="[, '\u2019]", mark=r"\."),
    "comma": _NUMBER.format(group="[. '\u2019]", mark=","),
}
_TIME = r"([t ,]+\d{1,2}:\d{2}.*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
ORDERED_DATE = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{2}|\d{4})" + _TIME
CLEAR_DATE = (
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|\d{{1,2}}[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}}){_TIME}"
)


def is_numeric(cells: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(cells))


def key(name: str) -> str:
    """Letter case and spacing do not count in a column's name."""
    return " ".join(name.split()).casefold()


def as_frame(rows: Any) -> pd.DataFrame:
    """A DataFrame, an array, a list of rows, or one row as a dict."""
    is_one_row = isinstance(rows, Mapping) and all(np.ndim(cell) == 0 for cell in rows.values())
    return pd.DataFrame([rows] if is_one_row else rows).infer_objects()


def typed(cells: pd.Series) -> pd.Series:
    """A DataFrame's column as floats, or else as text."""
    is_number = is_numeric(cells) and not pd.api.types.is_bool_dtype(cells)
    return cells.astype(float if is_number else "str")


def parse(
    cells: pd.Series, kind: str, decimal: Decimal, order: DateOrder | None
) -> tuple[pd.Series, pd.Series]:
    """Floats, or for a category its names, with NaN for a gap; and which cells cannot be read."""
    if kind == "number":
        return numbers(cells, decimal)
    if kind == "date":
        return days(cells, date_order(cells, order))
    found = names(cells)
    if kind == "category":  # pandas writes the code 10 as 10.0 where a column has gaps
        return found.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True), pd.Series(False, cells.index)
    truths = found.map(BOOLEANS | {"1": 1.0, "0": 0.0}).astype(float)
    return truths, truths.isna() & found.notna()


def positions(parsed: pd.Series, levels: Sequence[str]) -> NDArray[np.intp]:
    """Each name's place among the levels, or -1.

    pandas reads `None` as a gap and `007` as 7, and the rows must mean the same after that.
    """
    known = pd.Series(levels, dtype="str")
    found = parsed.fillna("none") if "none" in levels else parsed
    places: NDArray[np.intp] = pd.Index(known).get_indexer(found)
    by_value = pd.to_numeric(known, errors="coerce").dropna().drop_duplicates(keep=False)
    if len(by_value):
        alike = pd.Index(by_value).get_indexer(pd.to_numeric(found[places < 0], errors="coerce"))
        places[places < 0] = np.where(alike < 0, -1, by_value.index[alike])
    return places


def warn_of_unseen(name: str, parsed: pd.Series, levels: Sequence[str]) -> None:
    if len(unseen := parsed[parsed.notna() & (positions(parsed, levels) < 0)]):
        message = "Column %r has a rare or unseen category in %d row(s), such as %r."
        log.warning(message, name, len(unseen), unseen.iloc[0])


def spelled(cells: pd.Series) -> pd.Series:
    """The cells as they would be written, with a gap for each spelling of a missing value."""
    if is_numeric(cells):
        return cells.astype("str").str.removesuffix(".0").where(cells.notna())
    text = cells.str.normalize("NFKC").str.replace(r"\s+", " ", regex=True).str.strip()
    return text.where(~text.str.lower().isin(MISSING))


def names(cells: pd.Series) -> pd.Series:
    """Category names, in which letter case and spacing do not count."""
    return spelled(cells).str.lower()


def sample(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: max(1, len(cells) // SAMPLE)]


def numbers(cells: pd.Series, decimal: Decimal) -> tuple[pd.Series, pd.Series]:
    """The numbers, and which cells are neither a number nor missing."""
    if is_numeric(cells):
        values = cells.astype(float)
        return values.where(np.isfinite(values)), np.isinf(values)
    if decimal == "point" and (is_plain := cells.str.fullmatch(r"-?\d{1,15}(\.\d+)?")).any():
        values = cells.where(is_plain).astype("float64[pyarrow]").astype(float)  # the quick way
        rest, is_bad = _numbers(cells[~is_plain], decimal)
        return values.fillna(rest), is_bad.reindex(cells.index, fill_value=False)
    return _numbers(cells, decimal)


def is_text(cells: pd.Series) -> pd.Series:
    """Which cells are neither missing nor a number, with either decimal mark."""
    return numbers(cells, "point")[1] & numbers(cells, "comma")[1]


def decimal_mark(
    columns: Iterable[pd.Series], where: str, usual: Decimal | None, separator: str | None = None
) -> Decimal:
    """The mark that a table's numbers prove. `usual` settles a table that proves neither."""
    proofs: dict[Decimal, int] = {"point": 0, "comma": 0}
    unsure = None
    for cells in columns:
        text = pd.Series(dtype="str") if is_numeric(cells) else _bare(sample(cells)).dropna()
        point, comma = (text.str.fullmatch(NUMBER[mark]) for mark in proofs)
        if len(text) and (point | comma).mean() > 0.8:
            proofs["point"] += int((point & ~comma).sum())
            proofs["comma"] += int((comma & ~point).sum())
            # Where semicolons part the cells, a point may well group thousands.
            marked = text.str.contains("[,.]" if separator == ";" else ",")
            if len(both := text[point & comma & marked]):
                unsure = unsure or f"{both.iloc[0]!r} in column {cells.name!r}"
    if proofs["point"] != proofs["comma"]:
        proved = max(proofs, key=proofs.__getitem__)
        if usual and proved != usual:
            log.warning("Reading %s with a decimal %s, unlike the training data.", where, proved)
        return proved
    if unsure and not usual:
        raise InputError(
            f"{where}: is the mark in {unsure} a decimal mark, or does it group thousands? Say "
            "which with --set decimal=comma or --set decimal=point."
        )
    return usual or "point"


def are_dates(cells: pd.Series) -> bool:
    text = names(sample(cells)).dropna()
    return bool(text.str.fullmatch(f"{CLEAR_DATE}|{ORDERED_DATE}").mean() > 0.8)


def date_order(cells: pd.Series, usual: DateOrder | None) -> DateOrder | None:
    """The order that a column proves, or else the usual one; None if it needs none."""
    text = names(cells).drop_duplicates()
    parts = text[text.str.fullmatch(ORDERED_DATE)].str.extract(ORDERED_DATE)[[0, 1]].astype(int)
    day_first, month_first = bool((parts[0] > 12).any()), bool((parts[1] > 12).any())
    if day_first != month_first:
        proved: DateOrder = "dmy" if day_first else "mdy"
        if usual and proved != usual:
            log.warning("Reading all of column %r as %s, and not as %s.", cells.name, proved, usual)
        return proved
    if day_first:
        raise InputError(
            f"Column {cells.name!r} has the day first in some dates, and not in others."
        )
    if usual is None and (parts[0] != parts[1]).any():
        raise InputError(
            f"Column {cells.name!r}: is the day or the month first in {text[parts.index[0]]!r}? "
            "Say which with --set date_order=dmy or --set date_order=mdy."
        )
    return usual


def days(cells: pd.Series, order: DateOrder | None) -> tuple[pd.Series, pd.Series]:
    """Days since 1970, and which cells are neither a date nor missing."""
    text = spelled(cells)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    lower = text.str.lower()
    # Left to the parser, the century of a short year would move with today's date.
    for years, century in ((r"69|[7-9]\d", "19"), (r"\d\d", "20")):
        short = rf"^(\d{{1,2}}[-/. ]+\w+\.?[-/., ]+)({years})($|[T ,].*)"
        text = text.str.replace(re.compile(short), rf"\g<1>{century}\2\3", regex=True)
    with warnings.catch_warnings(action="ignore"):
        for pattern, day_first in ((CLEAR_DATE, False), (ORDERED_DATE, order == "dmy")):
            if len(rest := text[dates.isna() & lower.str.fullmatch(pattern)]):
                dates = dates.dt.as_unit("us").fillna(
                    pd.to_datetime(
                        rest, format="mixed", dayfirst=day_first, errors="coerce", utc=True
                    )
                )
    values = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return values, values.isna() & text.notna()


def _bare(cells: pd.Series) -> pd.Series:
    """Without currency and percent signs, and with a plain minus."""
    text = names(cells).str.replace("\u2212", "-").str.replace(r" ?[$€£¥%] ?", "", regex=True)
    return text.where(text != "none")


def _numbers(cells: pd.Series, decimal: Decimal) -> tuple[pd.Series, pd.Series]:
    text = _bare(cells)
    is_number = text.str.fullmatch(NUMBER[decimal]) & text.str.contains(r"^[+-]?[.,]?\d")
    group = re.escape("," if decimal == "point" else ".")
    plain = text.where(is_number).str.replace(f"[{group} '\u2019+]", "", regex=True)
    values = plain.str.replace(",", ".").astype("float64[pyarrow]").astype(float)
    return values.where(np.isfinite(values)), text.notna() & ~np.isfinite(values)
