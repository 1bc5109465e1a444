"""Numbers as people write them: with either decimal mark, a sign, a unit or a limit.

This file is copied into exports.
"""

import logging
import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon_trainers.data.tables.values import MISSING, distinct, is_missing, is_numeric, names

log = logging.getLogger("phylon")

Decimal = Literal["point", "comma"]

SAMPLE = 2000
SIGNS = frozenset("$€£¥₹%")
NO_NUMBER = MISSING | {"none"}
PLAIN = {"point": r"^-?\d{1,15}(\.\d+)?(e-\d+)?$", "comma": r"^-?\d{1,15}(,\d+)?$"}
_DIGITS = r"[+-]?(?=[.,]?\d)(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)?({mark}\d*)?(e[+-]?\d+)?"
DIGITS = {
    "point": re.compile(_DIGITS.format(group="[, '\u2019]", mark=r"\."), re.ASCII),
    "comma": re.compile(_DIGITS.format(group="[. '\u2019]", mark=","), re.ASCII),
}
NUMERAL = re.compile(
    r"(?P<limit>[<>≤≥]=? ?)?(?P<open>\()?(?P<sign>[+-] ?)?"
    r"(?P<before>[a-z]{0,2}\$|[€£¥₹%]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud)? ?"
    r"(?P<digits>[+-]?[\d.,]+([ '\u2019]\d[\d.,]*)*(e[+-]?\d+)?)(?P<minus>-)? ?"
    r"(?P<after>([^\W\d_]|[$€£¥₹%‰°\"])[^ ()]{0,11}( [^\W\d_]{1,6}\.?)?)?(?(open)\))"
)
ACCOUNTING_ZERO = re.compile(r"^(?!-$)([$€£¥₹]?) ?- ?([$€£¥₹]?)$")
_WITHOUT_GROUPS = {
    "point": str.maketrans("", "", ", '\u2019"),
    "comma": str.maketrans(",", ".", ". '\u2019"),
}


class Numeral(NamedTuple):
    digits: str  # with its sign
    unit: str
    is_limit: bool  # as in `<100`

    def value(self, decimal: Decimal, shift: int = 0) -> float:
        """NaN if it has the other decimal mark. The point is moved in the text, which is exact."""
        if not DIGITS[decimal].fullmatch(self.digits):
            return math.nan
        digits, _, exponent = self.digits.translate(_WITHOUT_GROUPS[decimal]).partition("e")
        return float(f"{digits}e{int(exponent or 0) + shift}")


def numeral(name: str) -> Numeral | None:
    """The parts of a cell that is a number with one decimal mark or the other."""
    text = name.replace("\u2212", "-")
    if "-" in text:
        text = ACCOUNTING_ZERO.sub(r"\g<1>0\2", text)
    found = NUMERAL.fullmatch(text) if len(text) <= 100 else None
    if not found:
        return None
    sign = "-" if found["open"] or found["minus"] else ""
    digits = sign + (found["sign"] or "").strip() + found["digits"]
    if not (DIGITS["point"].fullmatch(digits) or DIGITS["comma"].fullmatch(digits)):
        return None
    unit = (found["before"] or "") + (found["after"] or "").removesuffix(".")
    if unit[2:] and unit.isalpha():  # `1 inch` beside `2 inches`
        unit = unit[:-2] if unit.endswith("ches") else unit.removesuffix("s")
    return Numeral(digits, unit, bool(found["limit"]))


def plain_numbers(texts: pa.Array, decimal: Decimal) -> NDArray[np.float64]:
    """The quick way, for digits with a mark. Any other cell gives NaN."""
    plain = pc.if_else(pc.match_substring_regex(texts, PLAIN[decimal]), texts, None)
    plain = pc.replace_substring(plain, ",", ".") if decimal == "comma" else plain
    return np.array(plain.cast("float64").to_numpy(zero_copy_only=False))


def is_text(name: str) -> bool:
    """Whether it is neither missing nor a number, which may have a currency or percent sign."""
    if is_missing(name, NO_NUMBER):
        return False
    found = numeral(name)
    return not found or found.is_limit or bool(found.unit and found.unit not in SIGNS)


def decimal_mark(
    columns: Iterable[pd.Series], where: str, usual: Decimal | None, separator: str | None = None
) -> Decimal:
    """The decimal mark that a table's numbers imply. If they imply neither, it is `usual`."""
    votes: dict[Decimal, int] = {"point": 0, "comma": 0}
    unsure = None
    for cells in (each for each in columns if not is_numeric(each)):
        if abs(votes["point"] - votes["comma"]) > SAMPLE:
            break
        codes, texts = distinct(cells.iloc[:: max(1, len(cells) // SAMPLE)])
        if not pc.any(pc.match_substring_regex(texts, "[.,\uff0e\uff0c]")).as_py():
            continue
        counted = zip(names(texts.to_pylist()), np.bincount(codes).tolist(), strict=True)
        found = [
            (numeral(name), count) for name, count in counted if not is_missing(name, NO_NUMBER)
        ]
        digits = [(each.digits, count) for each, count in found if each]
        if sum(count for _, count in digits) <= 0.8 * sum(count for _, count in found):
            continue
        for text, count in digits:
            marks = [mark for mark in votes if DIGITS[mark].fullmatch(text)]
            if len(marks) == 1:
                votes[marks[0]] += count
            # Where semicolons separate the cells, a point may well group thousands.
            elif "," in text or (separator == ";" and "." in text):
                unsure = unsure or f"{text!r} in column {cells.name!r}"
    if votes["point"] != votes["comma"]:
        implied = max(votes, key=votes.__getitem__)
        if usual and implied != usual:
            log.warning("Reading %s with a decimal %s, unlike the training data.", where, implied)
        return implied
    if unsure and not usual:
        raise InputError(
            f"{where}: is the mark in {unsure} a decimal mark, or does it group thousands? Say "
            "which with --set decimal=comma or --set decimal=point."
        )
    return usual or "point"
