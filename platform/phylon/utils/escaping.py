"""Escaping users' text, so that a terminal or a spreadsheet does not interpret it."""

import re

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
FORMULA = re.compile(r"(?![+-]?[\d.]*$)[=+\-@\t\r].", re.DOTALL)


def plain(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_formula(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; a leading quote makes it text."""
    if not isinstance(value, str):
        return value
    return "'" + plain(value) if FORMULA.match(value) else plain(value)
