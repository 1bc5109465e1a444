"""Executors run tasks somewhere, and stream back what happens to them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from phylon.interfaces.jobs import Advance, Outcome, Runner, Task
from phylon.utils import clock

T = TypeVar("T")
Event = Outcome | Advance
Ask = Callable[..., Any]  # an executor's `ask`

# An executor yields at least this often, which bounds the finished work that a kill can lose.
TICK_SECONDS = 0.25


@dataclass(frozen=True)
class Limits:
    snapshot_seconds: float = math.inf
    hang_seconds: float = math.inf


class Executor(ABC):
    """Where jobs run: the local pool, or a cluster. It serves run after run."""

    is_cluster = False
    option: Sequence[str] = ()  # what a command needs in order to find it again

    @abstractmethod
    def run(self, runner: Runner, tasks: Sequence[Task], limits: Limits) -> Generator[list[Event]]:
        """Yield events, or none, each tick until every task has an outcome.

        Closing the generator early abandons the tasks that are left.
        """

    @abstractmethod
    def close(self) -> None: ...

    def takes(self, runner: Runner) -> bool:
        """If not, its jobs run in the coordinator's process."""
        return not runner.in_process and (self.is_cluster or not runner.is_threaded)

    def begin_run(self, default_workers: int) -> None:
        return

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on a machine where jobs run, which may not be this one."""
        return function(*arguments)

    def now(self) -> float:
        """Like `clock.now`, but it stands still while there is no worker to do a job."""
        return clock.now()

    def has_room(self) -> bool:
        """Whether another run at the same time would keep more workers busy."""
        return False
