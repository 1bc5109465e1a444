"""The executor for a Dask cluster. The runs of a sweep share it, each from a thread of its own.

A job's way: its runner is packed as a parcel, and Dask gets a task that only names the parts. The
seat that takes the task asks for the parts that its worker lacks, and the courier brings them. The
seat reports through Dask's events, and all news of the job, its outcome last, meets in one inbox.
"""

import logging
import pickle
import queue
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from time import monotonic
from typing import Any, TypeVar, cast
from uuid import uuid4

import psutil
from distributed import Client, KilledWorker
from distributed.system import MEMORY_LIMIT

from phylon.engine import seat, strands
from phylon.engine.connecting import CONNECT_SECONDS, connect
from phylon.engine.courier import Courier
from phylon.engine.executor import TICK_SECONDS, Event, Limits
from phylon.engine.parcel import Parcel, Question, pack
from phylon.engine.protocols import Job
from phylon.engine.trainer import Advance, Outcome, Runner, Task
from phylon.engine.worker import Started
from phylon.errors import PhylonError, Trouble, first_line

log = logging.getLogger("phylon")

T = TypeVar("T")

QUIET_SECONDS = 5.0
# Jobs for each thread of the cluster. A generation ends unevenly, and the spare ones fill in.
BACKLOG = 2
MEMORY_SHARE = 0.75
# Dask tries a job on four workers before it gives up. So many times, with no new snapshot:
MOST_GIVEN_UP = 3


@dataclass(frozen=True)
class Dropped:
    """A worker has let go of the job, with no outcome."""


News = Started | Advance | Outcome | Dropped | Exception


@dataclass(eq=False)
class Flight:
    """A job, from when it is asked for until its outcome is in."""

    task: Task
    parcel: Parcel
    parts: Mapping[str, memoryview]
    inbox: "queue.SimpleQueue[tuple[Flight, str, News]]"
    place: int  # in the cluster's queue
    ticket: str = ""  # its key in Dask, which is new for each try
    future: Any = None
    is_stale: bool = False  # `task` has a newer snapshot than Dask does
    given_up: int = 0


class Cluster:
    is_cluster = True

    def __init__(self, given: Any) -> None:
        self._client, self._is_ours = connect(given), not isinstance(given, Client)
        self.option: Sequence[str] = ["--cluster", self._client.scheduler.address]
        self._courier, self._topic = Courier(self._client), f"phylon-{uuid4().hex}"
        self._flights: dict[str, Flight] = {}
        self._answers: dict[object, Any] = {}
        self._places = count()
        self._empty_since: float | None = None
        self._empty_seconds = 0.0
        self._client.subscribe_topic(self._topic, self._hear)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            self._client.unsubscribe_topic(self._topic)
        if self._is_ours:
            self._client.close(timeout=CONNECT_SECONDS)

    def for_run(self, default_size: int, limits: Limits) -> "Share":
        return Share(self, limits)

    def now(self) -> float:
        return (self._empty_since or monotonic()) - self._empty_seconds

    def has_room(self) -> bool:
        """Each run holds a copy of its data, within what the machine or its container allows."""
        memory = psutil.virtual_memory()
        has_memory = memory.available > (1 - MEMORY_SHARE) * memory.total
        has_memory &= psutil.Process().memory_info().rss < MEMORY_SHARE * MEMORY_LIMIT
        return has_memory and len(self._flights) < BACKLOG * self._threads()

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        if (function, arguments) not in self._answers:
            share, task = Share(self, Limits()), Task("0", cast(Job, None))
            ticks = share.run(Question(function, arguments), [task])
            [outcome] = [event for tick in ticks for event in tick if isinstance(event, Outcome)]
            if outcome.artifact is None:
                raise Trouble(f"A worker could not describe its machine: {outcome.error}.")
            self._answers[function, arguments] = pickle.loads(outcome.artifact)
        return cast(T, self._answers[function, arguments])

    def fly(
        self, parcel: Parcel, parts: Mapping[str, memoryview], tasks: Sequence[Task], limits: Limits
    ) -> Generator[list[Event]]:
        inbox: queue.SimpleQueue[tuple[Flight, str, News]] = queue.SimpleQueue()
        flights = [Flight(task, parcel, parts, inbox, next(self._places)) for task in tasks]
        left, heard = set(flights), monotonic()
        try:
            for flight in flights:
                self._submit(flight, limits)
            while left:
                events: list[Event] = []
                with suppress(queue.Empty):
                    while True:
                        flight, ticket, news = inbox.get(block=not events, timeout=TICK_SECONDS)
                        heard = monotonic()
                        if isinstance(news, Exception) and events:
                            inbox.put((flight, ticket, news))  # first hand over the finished work
                            break
                        if ticket == flight.ticket and flight in left:
                            events += self._handle(flight, news, limits)
                            if isinstance(news, Outcome):
                                left.remove(flight)
                yield events
                strands.check_in()
                if monotonic() - heard > QUIET_SECONDS:
                    self._explain_silence()
                    heard = monotonic()
        finally:
            for flight in left:
                self._land(flight)

    def _handle(self, flight: Flight, news: News, limits: Limits) -> list[Event]:
        match news:
            case Outcome():
                self._land(flight)
                return [news]
            case Advance():
                if news.snapshot is not None:
                    flight.task = replace(flight.task, snapshot=news.snapshot)
                    flight.is_stale, flight.given_up = True, 0
                return [news]
            case Started() if not flight.is_stale:
                pass
            case Started() | Dropped():  # it has moved to another worker, or must
                self._submit(flight, limits)
            case KilledWorker():
                flight.given_up += 1
                if flight.given_up >= MOST_GIVEN_UP:
                    raise Trouble(
                        "Worker after worker was lost during one job. If they run out of memory, "
                        "give them more, or start a run with a lower max_activations."
                    )
                self._submit(flight, limits)
            case PhylonError():
                raise news
            case CancelledError():
                raise Trouble(f"The cluster has dropped a job: {first_line(news)}.")
            case _:
                raise Trouble(
                    f"The cluster could not run a job: {first_line(news)}. Its scheduler and its "
                    "workers need the same Python, Phylon and Dask as this machine."
                )
        return []

    def _submit(self, flight: Flight, limits: Limits) -> None:
        self._land(flight)
        flight.ticket = ticket = f"phylon-{uuid4().hex}"
        flight.is_stale, self._flights[ticket] = False, flight
        order = pickle.dumps(seat.Order(self._topic, ticket, flight.parcel, flight.task, limits))
        try:
            future = self._client.submit(seat.perform, order, key=ticket, priority=-flight.place)
        except Exception as error:
            raise Trouble(f"The cluster takes no jobs: {first_line(error)}.") from None

        def fetch() -> None:
            try:
                packed = future.result()
                flight.inbox.put((flight, ticket, pickle.loads(packed) if packed else Dropped()))
            except Exception as error:
                flight.inbox.put((flight, ticket, error))

        flight.future = future
        future.add_done_callback(lambda _: _aside(fetch))

    def _land(self, flight: Flight) -> None:
        self._flights.pop(flight.ticket, None)
        if flight.future is not None:
            flight.future.release()  # which stops the job, if it is running
            flight.future = None

    def _hear(self, event: tuple[float, Sequence[Any]]) -> None:
        """It is called in the client's event loop, which nothing may hold up."""
        _, (ticket, worker, kind, fraction) = event
        if since := self._empty_since:
            self._empty_since, self._empty_seconds = None, self._empty_seconds + monotonic() - since
        if (flight := self._flights.get(ticket)) is None:
            return

        def advance(snapshot: bytes | None = None) -> None:
            flight.inbox.put((flight, ticket, Advance(flight.task.key, fraction, snapshot)))

        def deliver() -> None:
            try:
                self._courier.deliver(worker, flight.parts)
            except Trouble as trouble:
                flight.inbox.put((flight, ticket, trouble))

        if kind == "needs":
            _aside(deliver)
        elif kind == "snapshot":
            _aside(lambda: advance(self._courier.snapshot(worker, ticket)))
        elif kind == "advance":
            advance()
        else:
            flight.inbox.put((flight, ticket, Started()))

    def _explain_silence(self) -> None:
        if not self._threads() and not self._empty_since:
            self._empty_since = monotonic()
            log.info("The cluster has no workers. Waiting for one to join.")

    def _threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise Trouble(f"The cluster's scheduler is lost: {first_line(error)}.") from None


@dataclass
class Share:
    """One run's use of the cluster."""

    cluster: Cluster
    limits: Limits
    _packed: dict[int, tuple[Runner, Parcel, Mapping[str, memoryview]]] = field(
        default_factory=dict
    )

    def run(self, runner: Runner, tasks: Sequence[Task]) -> Generator[list[Event]]:
        if id(runner) not in self._packed:
            self._packed[id(runner)] = runner, *pack(runner)
        _, parcel, parts = self._packed[id(runner)]
        return self.cluster.fly(parcel, parts, tasks, self.limits)


def _aside(action: Callable[[], object]) -> None:
    threading.Thread(target=action, daemon=True).start()
