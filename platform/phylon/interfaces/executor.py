"""Executors run tasks somewhere, and stream back what happens to them."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from phylon.interfaces.jobs import Advance, Outcome, Runner, Task

T = TypeVar("T")
Event = Outcome | Advance

# An executor yields at least this often, which bounds the finished work that a kill can lose.
TICK_SECONDS = 0.25


class Ask(Protocol):
    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on a machine where jobs will run, which may not be this one."""


def ask_here(function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


class RunExecutor(Protocol):
    def run(self, runner: Runner, tasks: Sequence[Task]) -> Generator[list[Event]]:
        """Yield events, or none, each tick until every task has an outcome.

        Closing the generator early abandons the tasks that are left.
        """


@dataclass(frozen=True)
class Limits:
    snapshot_seconds: float = math.inf
    hang_seconds: float = math.inf


class Executor(Protocol):
    """Where jobs run: the local pool, or a cluster. They serve run after run."""

    is_cluster: bool
    option: Sequence[str]  # what a command needs in order to find them again

    def for_run(self, default_size: int, limits: Limits) -> RunExecutor: ...

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on a machine of the workers, to learn about it."""

    def now(self) -> float:
        """Like `clock.now`, but it stands still while there is no worker to do a job."""

    def has_room(self) -> bool:
        """Whether another run at the same time would keep more of them busy."""

    def close(self) -> None: ...
