"""The errors that Phylon raises on purpose."""

import difflib
from collections.abc import Iterable

from phylon.passwords import hidden


class PhylonError(Exception):
    """Something went wrong, and the message says all that there is to say."""

    def __init__(self, message: object = "") -> None:
        super().__init__(hidden(str(message)))


class InputError(PhylonError, ValueError):
    """The data, a setting or an argument cannot be used. The message gives the fix."""


class Trouble(PhylonError):
    """A disk, a server or a cluster failed. That is no verdict on a candidate or a trial."""


class Outage(Trouble):
    """The database's server cannot be reached, and may come back."""


class Displaced(PhylonError):
    """Another process has taken the run over, and this one may write no more of it."""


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


def first_line(error: BaseException) -> str:
    return hidden(str(error).partition("\n")[0]).rstrip(".") or type(error).__name__
