"""Dates and times as people write them, as days. This file is copied into exports."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.errors import InputError

log = logging.getLogger("phylon")

DateOrder = Literal["dmy", "mdy", "ymd"]

_TIME = r"(([t ,]+|,? at )(\d{1,2}:\d{2}.*|\d{1,2} ?[ap]m))?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th)?"
WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
ORDERED_DATE = re.compile(r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{2}|\d{4})" + _TIME)
CLEAR_DATE = re.compile(
    rf"(\d{{4}}[-/.](\d{{1,2}}|{_MONTH})[-/.]\d{{1,2}}|{_DAY}( of)?[-./ ]*{_MONTH}[-,/ ]*\d{{2,4}}"
    rf"|{_MONTH}[- ]{_DAY}(,? |-)\d{{4}}){_TIME}"
    rf"|{_MONTH} \d{{1,2}} \d{{2}}:\d{{2}}:\d{{2}}( utc| gmt| [+-]\d{{4}})? \d{{4}}"
    r"|(19|20)\d{6}[t ]\d{4,6}(z|[+-]\d{4})?"
)
# Each is rewritten as year-month-day. A month or a quarter stands for its first day.
REWRITTEN_DATES = [
    (re.compile(r"^(\d{4})[年년] ?(\d{1,2})[月월] ?(\d{1,2})[日일] ?"), r"\1-\2-\3 "),
    (re.compile(r"^((?:19|20)\d\d)[-/](0[1-9]|1[0-2])$"), r"\1-\2-01"),
    (re.compile(r"^(0?[1-9]|1[0-2])[-/]((?:19|20)\d\d)$"), r"\2-\1-01"),
    (re.compile(rf"^({_MONTH})[-, ]+(\d{{4}})$"), r"\3-\2-01"),
]
QUARTER = re.compile(r"(?P<year>\d{4})[- ]?q(?P<n>[1-4])|q(?P<m>[1-4])[- ](?P<late>\d{4})")
SHORT_YEAR = re.compile(r"^(\d{1,2}(?:[-/. ]+\w+\.?[-/., ]+|[a-z]{3}))(\d\d)($|[t ,].*)")
YEAR_FIRST = re.compile(r"^\d\d(?=[-/.]\d\d?[-/.]\d\d?($|\D))")
ZONE_HOURS = {
    **{"wet": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "aest": 10},
    **{"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8},
}
ZONE = re.compile(
    rf" ?((gmt|utc) ?(?P<hours>[+-]\d\d??):?(?P<minutes>\d\d)?|(?P<name>{'|'.join(ZONE_HOURS)}))"
    r"( \(.*\))?$"
)
CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d{1,4})"
    r"(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
)
# Dates as counts: their range from 1995 to 2040, the count for 1 January 1970, and that for a day.
COUNTS = {
    "a spreadsheet's day numbers": (34_700, 51_200, 25_569, 1),
    "Unix time in seconds": (7.8e8, 2.3e9, 0, 86_400),
    "Unix time in milliseconds": (7.8e11, 2.3e12, 0, 86_400_000),
}


def is_date(name: str) -> bool:
    text = _usual_form(name)
    return bool(CLEAR_DATE.fullmatch(text) or ORDERED_DATE.fullmatch(text))


def date_order(written: Sequence[str], column: str, usual: DateOrder | None) -> DateOrder | None:
    """The order that a column's dates imply, or else `usual`; None if it needs no order."""
    found = [each for name in written if (each := ORDERED_DATE.fullmatch(WEEKDAY.sub("", name)))]
    if usual == "ymd":
        return usual
    if usual is None and found and _may_start_with_the_year(found):
        raise InputError(
            f"Column {column!r}: is the year first or last in {found[0][0]!r}? Say which with "
            "--set date_order=ymd, dmy or mdy."
        )
    day_first, month_first = (any(int(each[part]) > 12 for each in found) for part in (1, 2))
    if day_first != month_first:
        implied: DateOrder = "dmy" if day_first else "mdy"
        if usual and implied != usual:
            log.warning("Reading all of column %r as %s, not as %s.", column, implied, usual)
        return implied
    if day_first:
        raise InputError(f"Column {column!r} has the day first in some dates, and not in others.")
    if usual is None and (unsure := [each[0] for each in found if int(each[1]) != int(each[2])]):
        raise InputError(
            f"Column {column!r}: is the day or the month first in {unsure[0]!r}? "
            "Say which with --set date_order=dmy or --set date_order=mdy."
        )
    return usual


def days(written: Sequence[str], order: DateOrder | None) -> NDArray[np.float64]:
    """Days since 1970, in UTC if a zone is given. What is not a date gives NaN."""
    if order == "ymd":
        written = [YEAR_FIRST.sub(lambda year: _long_year(year[0]), name) for name in written]
    text = pd.Series(written, dtype="str")
    dates = pd.to_datetime(text.str.upper(), format="ISO8601", errors="coerce", utc=True)
    rest = text[dates.isna()].map(_usual_form).astype(object)
    for pattern, day_first in ((CLEAR_DATE, False), (ORDERED_DATE, order == "dmy")):
        if len(own := rest[[bool(pattern.fullmatch(each)) for each in rest]]):
            found = pd.to_datetime(
                own.str.upper(), format="mixed", dayfirst=day_first, errors="coerce", utc=True
            )
            dates = dates.dt.as_unit("us").fillna(found)
    # Nanoseconds reach from 1677 to 2262, and 9999-12-31 is a usual way to say "never".
    is_near, start = dates.dt.year.between(1700, 2250), pd.Timestamp(0, tz="UTC")
    near = (dates.where(is_near) - start) / pd.Timedelta(days=1)
    far = (dates.dt.as_unit("s") - start.as_unit("s")).to_numpy() / np.timedelta64(1, "D")
    return np.asarray(np.where(is_near, near, far))


def with_offset(name: str) -> str:
    """With its zone as `+01:00`. The parser knows no names, and reads `GMT+1` as an hour behind."""
    found = ZONE.search(name) if ":" in name else None
    if not found:
        return name
    hours = ZONE_HOURS[found["name"]] if found["name"] else int(found["hours"])
    return f"{name[: found.start()]} {hours:+03}:{found['minutes'] or '00'}"


def counted_days(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Days since 1970 for numbers in any range of `COUNTS`, and NaN for others."""
    found = np.full(len(numbers), np.nan)
    for low, high, start, day in COUNTS.values():
        found = np.where((low <= numbers) & (numbers <= high), (numbers - start) / day, found)
    return found


def clock_days(name: str) -> float:
    """A time of day or a duration, such as `2:30 pm` or `36:05:10`, in days; or else NaN."""
    found = CLOCK.fullmatch(name)
    if not found or not (found["minutes"] or found["half"]):
        return float(whole[1]) if (whole := re.fullmatch(r"(-?\d+) days?", name)) else math.nan
    hours = int(found["hours"])
    if found["half"]:
        hours = hours % 12 + 12 * (found["half"] == "p")
    seconds = 3600 * hours + 60 * int(found["minutes"] or 0) + float(found["seconds"] or 0)
    return int(found["days"] or 0) + seconds / 86400


def _usual_form(name: str) -> str:
    text = WEEKDAY.sub("", name)
    if quarter := QUARTER.fullmatch(text):
        month = 3 * int(quarter["n"] or quarter["m"]) - 2
        return f"{quarter['year'] or quarter['late']}-{month}-01"
    for pattern, replacement in REWRITTEN_DATES:
        text = pattern.sub(replacement, text)
    # Left to the parser, the century of a short year would move with today's date.
    if short := SHORT_YEAR.match(text):
        return f"{short[1]}{_long_year(short[2])}{short[3]}"
    return text.strip()


def _long_year(short: str) -> str:
    return f"{19 if int(short) >= 69 else 20}{short}"


def _may_start_with_the_year(found: Sequence[re.Match[str]]) -> bool:
    """Whether the last part varies as a day does, and the first as a year."""
    first, middle, last = ({int(each[part]) for each in found} for part in (1, 2, 3))
    has_two_digits = all(len(each[1]) == 2 for each in found)
    return (
        has_two_digits and max(middle) <= 12 and max(last) <= 31 and len(last) > max(len(first), 9)
    )
