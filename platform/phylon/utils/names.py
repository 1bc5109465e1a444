"""The names of runs and sweeps, which go into file names and commands."""

import keyword
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from phylon.errors import InputError


def composed(name: object) -> str:
    """In Unicode's NFC form. macOS file names store an accent separately from its letter."""
    return unicodedata.normalize("NFC", str(name))


def checked_name(what: str, name: object, longest: int = 100) -> str:
    pattern = rf"\w[\w .+=@-]{{0,{longest - 1}}}"
    if not (isinstance(name, str) and re.fullmatch(pattern, _as_letters(composed(name)))):
        raise InputError(
            f"Bad {what} name {name!r}: expected up to {longest} letters, digits, spaces and "
            ". _ - + = @, with a letter or digit first."
        )
    return composed(name)


def without_endings(path: str) -> str:
    """The name of a file without its ending, and without that of its compression."""
    return Path(re.sub(r"(?i)(?<=\w)\.(gz|bz2|xz|zip)$", "", path)).stem


def stem_of(text: str) -> str:
    """The start of a name: the words of `text`, joined by hyphens."""
    text = composed(text)
    words = re.finditer(r"\w+", _as_letters(text))
    return "-".join(text[word.start() : word.end()] for word in words) or "run"


def module_name(text: str) -> str:
    """The nearest name that Python can import."""
    name = "".join(each if f"a{each}".isidentifier() else "_" for each in text)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"model_{name}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _as_letters(text: str) -> str:
    """Hindi and Thai write vowels as marks, which `re` does not count as part of a word."""
    return "".join("a" if unicodedata.category(each)[0] == "M" else each for each in text)
