"""Telling the user how far a long read has come."""

from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

from phylon.utils.logs import log

T = TypeVar("T")
SECONDS = 3.0


def shown(items: Iterable[T], where: str, unit: str, total: int | None = None) -> Iterator[T]:
    """The items, with a line in the log every few seconds. A quick read says nothing."""
    due = monotonic() + SECONDS
    for done, item in enumerate(items):
        if monotonic() >= due:
            share = f"{done:,}" if total is None else f"{done:,} of {total:,}"
            log.info("Reading %s: %s %s.", where, share, unit)
            due = monotonic() + SECONDS
        yield item
