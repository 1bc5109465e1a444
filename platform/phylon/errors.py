"""The errors that Phylon raises on purpose. Their messages never show a URL's password."""

import difflib
import re
from collections.abc import Iterable

# Up to the last @, since people type passwords with one of their own, or with a slash.
_AFTER_USER = re.compile(r"(://[^\s/:]*:)\S*@")
_IN_QUERY = re.compile(r"(?i)([?&][\w.-]*(?:password|pwd|secret|token|sig|signature|key)=)[^&\s]+")


class PhylonError(Exception):
    """Something went wrong, and the message says all that there is to say."""

    def __init__(self, message: object = "") -> None:
        super().__init__(hide_passwords(str(message)))


class InputError(PhylonError, ValueError):
    """The data, a setting or an argument cannot be used. The message gives the fix."""


class InfrastructureError(PhylonError):
    """A disk, a server or a cluster failed. That is no verdict on a candidate or a trial."""


class OutageError(InfrastructureError):
    """The database's server cannot be reached, and may come back."""


class LockLostError(PhylonError):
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
    return hide_passwords(str(error).partition("\n")[0]).rstrip(".") or type(error).__name__


def hide_url_password(url: str) -> str:
    """Where the text is known to be one URL, its password may even hold a space."""
    return hide_passwords(re.sub(r"(?s)(://[^/:]*:).*@", r"\1***@", url))


def hide_passwords(text: str) -> str:
    return _IN_QUERY.sub(r"\1***", _AFTER_USER.sub(r"\1***@", text))
