"""Standard output and error that survive a closed pipe. Only Phylon's own processes use them."""

import codecs
import errno
import io
import os
import sys
from typing import Any

from phylon.errors import InfrastructureError

# Windows reports a closed pipe as an invalid argument.
CLOSED = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)
IN_ASCII = {"●": "*", "├": "+", "─": "-", "│": "|", "±": "+/-", "…": "..."}


class _Output(io.FileIO):
    """Once its reader has gone, as `head` does, what is written is dropped."""

    has_reader = True

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.has_reader = False
            point_at_null(self.fileno())
            if error.errno not in CLOSED and self.fileno() == 1:
                raise InfrastructureError(
                    f"The output cannot be written: {error.strerror}."
                ) from None
            return len(content)


def ignore_closed_pipes() -> None:
    """From here on no `print` fails for a closed pipe, not even in a user's code."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        old = getattr(sys, name)
        if old is None:  # it was closed from the start
            point_at_null(descriptor)
        elif old.isatty():
            continue
        new = io.TextIOWrapper(
            io.BufferedWriter(_Output(descriptor, "w", closefd=False)),
            encoding=old.encoding if old else "utf-8",
            line_buffering=True,
        )
        setattr(sys, name, new)
    escape_unknown_characters()


def escape_unknown_characters() -> None:
    """A stream's encoding, such as Windows' cp1252, may lack the characters of a name."""
    codecs.register_error("phylon.escape", _escaped)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="phylon.escape")


def has_reader() -> bool:
    """False once a write has found that nobody reads standard output any more."""
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return not isinstance(raw, _Output) or raw.has_reader


def point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null == descriptor:
        os.set_inheritable(null, True)
    else:
        os.dup2(null, descriptor)
        os.close(null)


def _escaped(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    unknown = error.object[error.start : error.end]
    return "".join(IN_ASCII.get(each) or ascii(each)[1:-1] for each in unknown), error.end
