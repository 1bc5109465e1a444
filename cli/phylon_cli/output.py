"""Results go to standard output, and messages and progress to standard error.

Names come from users' data, so nothing printed here is read as markup or as terminal control.
"""

import csv
import io
import json
import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import click

from phylon.errors import hide_passwords
from phylon.interfaces.progress import Progress, best_in_words, clock_time
from phylon.utils import streams
from phylon.utils.escaping import escape_formula, plain
from phylon.utils.logs import log

Row = Mapping[str, Any]

# Without a terminal, a long generation or final training still prints a line this often.
QUIET_SECONDS = 30
# A stream of rows is printed in batches, each of which ends at the first of these limits.
BATCH_ROWS, BATCH_CHARACTERS, BATCH_SECONDS = 1000, 2**22, 0.25


def echo(result: str) -> None:
    click.echo(plain(result))


def say(message: str) -> None:
    print(plain(hide_passwords(message)), file=sys.stderr, flush=True)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "is_stored", False):
            say(record.getMessage())


def show_log() -> None:
    log.handlers = [_LogHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


def print_json(value: object) -> None:
    click.echo(_json(value))


def print_rows(rows: Sequence[Row], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        click.echo(_table(rows))
    else:
        say("No rows.")


def stream_rows(rows: Iterable[Row], as_json: bool) -> None:
    """Like `print_rows`, but prints rows as they arrive, and stops when the pipe is closed."""
    batches = _batches(rows)
    if first := next(batches, None):
        for text in (_json_parts if as_json else _table_parts)(first, batches):
            click.echo(text, nl=False)
            if not streams.has_reader():
                break
    else:
        print_rows([], as_json)


def use_utf8() -> None:
    """For output that another program reads, in which no character may be replaced."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=False)


def print_csv(rows: Iterable[Row], is_raw: bool | None = None) -> None:
    """Text stays text in a spreadsheet, unless `is_raw`. It is None if that is no option."""
    use_utf8()
    writer, changed = csv.writer(sys.stdout, lineterminator="\n"), None
    for count, row in enumerate(rows):
        for cells in [[*row.values()]] if count else [[*row], [*row.values()]]:
            safe = cells if is_raw else [*map(escape_formula, cells)]
            if changed is None and safe != cells:
                changed = next(a for a, b in zip(cells, safe, strict=True) if a != b)
            writer.writerow(safe)
        if count % BATCH_ROWS == 0 and not streams.has_reader():
            break
    if changed is not None and is_raw is not None:
        say(
            f"{changed!r} is written as {escape_formula(changed)}, so that a spreadsheet takes it "
            "as text. To join the output to your own data in a program, add --raw."
        )


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A live bar on a terminal. Elsewhere, a line whenever the log has been quiet for long."""
    if not sys.stderr.isatty():
        yield _FollowOneRun(_PeriodicLine())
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

        def update(now: Progress) -> None:
            bar.update(task, description=_stage(now), completed=now.fraction, rest=_status(now))

        yield _FollowOneRun(update)


class _FollowOneRun:
    """On a cluster a sweep has several runs at once. This shows one until its updates stop."""

    def __init__(self, show: Callable[[Progress], None]) -> None:
        self._show, self._run, self._last_update = show, "", -math.inf

    def __call__(self, now: Progress) -> None:
        if now.run == self._run or monotonic() - self._last_update > 1:
            self._run, self._last_update = now.run, monotonic()
            self._show(now)


class _PeriodicLine:
    def __init__(self) -> None:
        self._stage, self._since = "", 0.0

    def __call__(self, now: Progress) -> None:
        if _stage(now) != self._stage:
            self._stage, self._since = _stage(now), now.seconds
        elif now.seconds - self._since >= QUIET_SECONDS:
            say(f"{self._stage}  {now.fraction:.0%}  {_status(now)}")
            self._since = now.seconds


def _stage(now: Progress) -> str:
    return f"generation {now.generation}" if now.phase == "search" else "final training"


def _status(now: Progress) -> str:
    left = "" if now.seconds_left is None else f"{clock_time(now.seconds_left)} left  "
    return f"{left}best {best_in_words(now)}"


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    widest, since = 0, monotonic()
    for row in rows:
        batch.append(row)
        # A table pads each row to the widest.
        widest = max(widest, sum(len(v) for v in row.values() if isinstance(v, str | bytes)))
        is_full = len(batch) >= BATCH_ROWS or len(batch) * widest >= BATCH_CHARACTERS
        if is_full or monotonic() - since >= BATCH_SECONDS:
            yield batch
            batch, widest, since = [], 0, monotonic()
    if batch:
        yield batch


def _json_parts(first: list[Row], rest: Iterable[list[Row]]) -> Iterator[str]:
    yield _json(first).removesuffix("\n]")
    for batch in rest:
        yield "," + _json(batch).removeprefix("[").removesuffix("\n]")
    yield "\n]\n"


def _table_parts(first: list[Row], rest: Iterable[list[Row]]) -> Iterator[str]:
    """The first rows set the widths. A longer value after them is printed whole."""
    table = _table(first)
    yield table + "\n"
    rule = next(line for line in table.split("\n")[1:] if "-" in line and not line.strip("- "))
    pads = [str.rjust if side == "right" else str.ljust for side in _alignments(first)]
    layout = list(zip(pads, map(len, rule.split()), strict=True))

    def line(row: Row) -> str:
        cells = zip(layout, map(_cell, row.values()), strict=True)
        return "  ".join(pad(cell, width) for (pad, width), cell in cells).rstrip() + "\n"

    for batch in rest:
        yield "".join(map(line, batch))


def _json(value: object) -> str:
    return json.dumps(value, indent=2, default=str)


def _table(rows: Sequence[Row]) -> str:
    from tabulate import tabulate

    cells = [[_cell(value) for value in row.values()] for row in rows]
    headers = [plain(column) for column in rows[0]]
    return tabulate(cells, headers, disable_numparse=True, colalign=_alignments(rows))


def _alignments(rows: Sequence[Row]) -> list[str]:
    columns = zip(*(row.values() for row in rows), strict=True)
    return ["right" if any(isinstance(v, int | float) for v in c) else "left" for c in columns]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else plain(str(value))
