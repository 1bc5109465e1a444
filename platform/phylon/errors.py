"""The errors that Phylon raises on purpose."""

import difflib
from collections.abc import Iterable


class PhylonError(Exception):
    """Something went wrong, and the message says all that there is to say."""


class InputError(PhylonError, ValueError):
    """The data, a setting or an argument cannot be used. The message gives the fix."""


def unknown(what: str, name: str, known: Iterable[str], listing: bool = True) -> InputError:
    """The error for a mistyped name: it offers the nearest valid one, or else all of them."""
    names = sorted(known)
    longer = [each for each in names if name and name.lower() in each.split("_")]
    if nearest := difflib.get_close_matches(name.lower(), names, n=1) or longer:
        advice = f"Did you mean {nearest[0]!r}?"
    elif listing:
        advice = f"Expected one of: {', '.join(names)}." if names else "There are none."
    else:
        advice = ""
    return InputError(f"Unknown {what} {name!r}. {advice}".strip())


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
