"""Results go to standard output, and messages and progress to standard error.

Names come from users' data, so nothing printed here is read as markup or as terminal control.
"""

import csv
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from phylon.engine.progress import Progress, best_in_words, clock_time

Row = Mapping[str, Any]

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
FORMULA = re.compile(r"(?![+-]?[\d.]*$)[=+\-@\t\r].", re.DOTALL)

# Without a terminal, a long generation or final training still shows life this often.
QUIET_SECONDS = 30


def plain(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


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
        sides = ["right" if isinstance(v, int | float) else "left" for v in rows[0].values()]
        headers = [plain(column) for column in rows[0]]
        click.echo(tabulate(cells, headers, disable_numparse=True, colalign=sides))
    else:
        say("No rows.")


def print_csv(rows: Sequence[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_inert, rows[0]))
    writer.writerows(map(_inert, row.values()) for row in rows)


def print_summary(summary: Row) -> None:
    stop = f", stopped by {summary['stop_reason']}" if summary["stop_reason"] else ""
    lines = {
        "run": f"{summary['name']} ({summary['status']})",
        "error": summary["error"],
        "data": f"{summary['data']}: {summary['data_description']}".replace("\n", "\n" + " " * 8),
        "search": f"{summary['strategy']}, {_count(summary['generations'], 'generation')}, "
        f"{_count(summary['individuals'], 'individual')}{stop}",
        "time": clock_time(summary["seconds"]),
    }
    if champion := summary["champion"]:
        lines["champion"] = (
            f"individual {champion['individual']}, born in generation {champion['born']}, "
            f"fitness {champion['fitness']:.4f}, {champion['params'] or 0:,} params"
            + "".join(f"\n{'':10}{line}" for line in _layout(champion["spec"]))
        )
    if model := summary["model"]:
        epochs = _count(model["epochs"], "epoch")
        lines["model"] = f"individual {model['individual']}, trained for {epochs}"
        for split in ("valid", "test"):
            lines[split] = ", ".join(f"{k} {value:.4f}" for k, value in summary[split].items())
    click.echo(plain("\n".join(f"{label:<10}{text}" for label, text in lines.items() if text)))


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A live bar on a terminal. Elsewhere the log's lines do, with one more when they are rare."""
    if not sys.stderr.isatty():
        yield _Heartbeat()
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
        yield lambda now: bar.update(
            task, description=_stage(now), completed=now.fraction, rest=_outlook(now)
        )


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


def _count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def _layout(spec: Row) -> list[str]:
    if "genes" in spec:
        return [f"{position:>3}  {_gene(gene)}" for position, gene in enumerate(spec["genes"])]
    counts = {"input": spec["inputs"], "hidden node": len(spec["nodes"]) - spec["outputs"]}
    return [
        ", ".join(_count(n, noun) for noun, n in (counts | {"output": spec["outputs"]}).items())
    ]


def _gene(gene: Row) -> str:
    sizes = "".join(f", {k} {value}" for k, value in gene.items() if k not in ("op", "inputs"))
    inputs = ", ".join("input" if source == -1 else str(source) for source in gene["inputs"])
    return f"{gene['op']}({inputs}){sizes}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else plain(str(value))


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; a leading quote makes it text."""
    if not isinstance(value, str):
        return value
    return "'" + plain(value) if FORMULA.match(value) else plain(value)
