"""Results go to standard output, and messages and progress to standard error.

Names come from users' data, so nothing printed here is read as markup or as terminal control.
"""

import csv
import json
import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import click

from phylon.engine.progress import Progress, best_in_words, clock_time
from phylon.escaping import inert, plain
from phylon.passwords import hidden

Row = Mapping[str, Any]

# Without a terminal, a long generation or final training still shows life this often.
QUIET_SECONDS = 30


def say(message: str) -> None:
    print(plain(hidden(message)), file=sys.stderr, flush=True)


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_log() -> None:
    log = logging.getLogger("phylon")
    log.handlers = [_Say()]
    log.setLevel(logging.INFO)
    log.propagate = False


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def print_rows(rows: Sequence[Row], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        from tabulate import tabulate

        cells = [[_cell(value) for value in row.values()] for row in rows]
        columns = zip(*(row.values() for row in rows), strict=True)
        sides = ["right" if any(isinstance(v, int | float) for v in c) else "left" for c in columns]
        headers = [plain(column) for column in rows[0]]
        click.echo(tabulate(cells, headers, disable_numparse=True, colalign=sides))
    else:
        say("No rows.")


def print_csv(rows: Sequence[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(inert, rows[0]))
    writer.writerows(map(inert, row.values()) for row in rows)


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A live bar on a terminal. Elsewhere the log's lines do, with one more when they are rare."""
    if not sys.stderr.isatty():
        yield _OneRun(_Heartbeat())
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=12),
        bars.TextColumn("{task.fields[rest]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1, rest="")
        yield _OneRun(
            lambda now: bar.update(
                task, description=_stage(now), completed=now.fraction, rest=_outlook(now)
            )
        )


class _OneRun:
    """On a cluster a sweep has several runs at once. This follows one until it falls silent."""

    def __init__(self, show: Callable[[Progress], None]) -> None:
        self._show, self._run, self._heard = show, "", -math.inf

    def __call__(self, now: Progress) -> None:
        if now.run == self._run or monotonic() - self._heard > 1:
            self._run, self._heard = now.run, monotonic()
            self._show(now)


class _Heartbeat:
    def __init__(self) -> None:
        self._stage, self._since = "", 0.0

    def __call__(self, now: Progress) -> None:
        if _stage(now) != self._stage:
            self._stage, self._since = _stage(now), now.seconds
        elif now.seconds - self._since >= QUIET_SECONDS:
            say(f"{self._stage}  {now.fraction:.0%}  {_outlook(now)}")
            self._since = now.seconds


def _stage(now: Progress) -> str:
    return f"generation {now.generation}" if now.phase == "search" else "final training"


def _outlook(now: Progress) -> str:
    left = "" if now.seconds_left is None else f"{clock_time(now.seconds_left)} left  "
    return f"{left}best {best_in_words(now)}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else plain(str(value))
