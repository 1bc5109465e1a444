"""The executor for a Dask cluster. The runs of a sweep share it, each from a thread of its own.

A job's runner and large weights are parts, named by their hashes, and Dask gets a task that only
names them. The worker that takes the task asks for the parts that it lacks, and `transfer` sends
them. The worker reports through Dask's events, and all news of the job arrives in one queue.
"""

import pickle
import queue
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from time import monotonic
from typing import Any, TypeVar, cast
from uuid import uuid4
from weakref import WeakKeyDictionary

import psutil
from distributed import Client, KilledWorker
from distributed.system import MEMORY_LIMIT

from phylon.errors import InfrastructureError, PhylonError, first_line
from phylon.executors import concurrent_runs
from phylon.executors.dask import worker_task
from phylon.executors.dask.connection import CONNECT_SECONDS, connect
from phylon.executors.dask.serialization import PackedRunner, RemoteCall, pack
from phylon.executors.dask.transfer import Transfer
from phylon.executors.worker import Started
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.executor import TICK_SECONDS, Event, Executor, Limits
from phylon.interfaces.jobs import Advance, Job, Outcome, Runner, Task
from phylon.utils.logs import log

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
class PendingJob:
    """A job, from when it is asked for until its outcome is in."""

    task: Task
    packed_runner: PackedRunner
    parts: Mapping[str, memoryview]
    inbox: "queue.SimpleQueue[tuple[PendingJob, str, News]]"
    place: int  # in the cluster's queue
    task_key: str = ""  # its key in Dask, which is new for each try
    future: Any = None
    is_stale: bool = False  # `task` has a newer snapshot than Dask does
    given_up: int = 0


class Cluster(Executor):
    is_cluster = True

    def __init__(self, given: Any) -> None:
        self._client, self._is_ours = connect(given), not isinstance(given, Client)
        self.option = ["--cluster", self._client.scheduler.address]
        self._transfer, self._topic = Transfer(self._client), f"phylon-{uuid4().hex}"
        self._pending: dict[str, PendingJob] = {}
        self._answers: dict[object, Any] = {}
        self._packed = WeakKeyDictionary[Runner, tuple[PackedRunner, dict[str, memoryview]]]()
        self._places = count()
        self._empty_since: float | None = None
        self._empty_seconds = 0.0
        self._client.subscribe_topic(self._topic, self._on_event)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            self._client.unsubscribe_topic(self._topic)
        if self._is_ours:
            self._client.close(timeout=CONNECT_SECONDS)

    def now(self) -> float:
        return (self._empty_since or monotonic()) - self._empty_seconds

    def has_room(self) -> bool:
        """Each run holds a copy of its data, within what the machine or its container allows."""
        memory = psutil.virtual_memory()
        has_memory = memory.available > (1 - MEMORY_SHARE) * memory.total
        has_memory &= psutil.Process().memory_info().rss < MEMORY_SHARE * MEMORY_LIMIT
        return has_memory and len(self._pending) < BACKLOG * self._threads()

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        if (function, arguments) not in self._answers:
            ticks = self.run(RemoteCall(function, arguments), [Task("0", Job(None, 0))], Limits())
            [outcome] = [event for tick in ticks for event in tick if isinstance(event, Outcome)]
            if outcome.artifact is None:
                raise InfrastructureError(
                    f"A worker could not describe its machine: {outcome.error}."
                )
            self._answers[function, arguments] = pickle.loads(outcome.artifact)
        return cast(T, self._answers[function, arguments])

    def run(self, runner: Runner, tasks: Sequence[Task], limits: Limits) -> Generator[list[Event]]:
        if runner not in self._packed:
            self._packed[runner] = pack(runner)
        packed_runner, parts = self._packed[runner]
        inbox: queue.SimpleQueue[tuple[PendingJob, str, News]] = queue.SimpleQueue()
        read = cache(Artifact.read)  # siblings share their parent's weights
        jobs = []
        for task in tasks:
            own = dict(parts)
            if (weights := task.job.weights) and callable(weights.source):
                own[weights.hash] = memoryview(read(weights))
                task = worker_task.with_weights_from(task, b"")
            jobs.append(PendingJob(task, packed_runner, own, inbox, next(self._places)))
        left, heard = set(jobs), monotonic()
        try:
            for job in jobs:
                self._submit(job, limits)
            while left:
                events: list[Event] = []
                with suppress(queue.Empty):
                    while True:
                        job, task_key, news = inbox.get(block=not events, timeout=TICK_SECONDS)
                        heard = monotonic()
                        if isinstance(news, Exception) and events:
                            inbox.put((job, task_key, news))  # first hand over the finished work
                            break
                        if task_key == job.task_key and job in left:
                            events += self._handle(job, news, limits)
                            if isinstance(news, Outcome):
                                left.remove(job)
                yield events
                concurrent_runs.check_in()
                if monotonic() - heard > QUIET_SECONDS:
                    self._check_for_workers()
                    heard = monotonic()
        finally:
            for job in left:
                self._release(job)

    def _handle(self, job: PendingJob, news: News, limits: Limits) -> list[Event]:
        match news:
            case Outcome():
                self._release(job)
                return [news]
            case Advance():
                if news.snapshot is not None:
                    job.task = replace(job.task, snapshot=news.snapshot)
                    job.is_stale, job.given_up = True, 0
                return [news]
            case Started() if not job.is_stale:
                pass
            case Started() | Dropped():  # it has moved to another worker, or must
                self._submit(job, limits)
            case KilledWorker():
                job.given_up += 1
                if job.given_up >= MOST_GIVEN_UP:
                    raise InfrastructureError(
                        "Worker after worker was lost during one job. If they run out of memory, "
                        "give them more, or start a run with a lower max_activations."
                    )
                self._submit(job, limits)
            case PhylonError():
                raise news
            case CancelledError():
                raise InfrastructureError(f"The cluster has dropped a job: {first_line(news)}.")
            case _:
                raise InfrastructureError(
                    f"The cluster could not run a job: {first_line(news)}. Its scheduler and its "
                    "workers need the same Python, Phylon and Dask as this machine."
                )
        return []

    def _submit(self, job: PendingJob, limits: Limits) -> None:
        self._release(job)
        job.task_key = task_key = f"phylon-{uuid4().hex}"
        job.is_stale, self._pending[task_key] = False, job
        order = pickle.dumps(
            worker_task.Order(
                self._topic, task_key, job.packed_runner, tuple(job.parts), job.task, limits
            )
        )
        try:
            future = self._client.submit(
                worker_task.perform, order, key=task_key, priority=-job.place
            )
        except Exception as error:
            raise InfrastructureError(f"The cluster takes no jobs: {first_line(error)}.") from None

        def fetch() -> None:
            try:
                packed = future.result()
                job.inbox.put((job, task_key, pickle.loads(packed) if packed else Dropped()))
            except Exception as error:
                job.inbox.put((job, task_key, error))

        job.future = future
        future.add_done_callback(lambda _: _in_background(fetch))

    def _release(self, job: PendingJob) -> None:
        self._pending.pop(job.task_key, None)
        if job.future is not None:
            job.future.release()  # which stops the job, if it is running
            job.future = None

    def _on_event(self, event: tuple[float, Sequence[Any]]) -> None:
        """It is called in the client's event loop, which nothing may hold up."""
        _, (task_key, worker, kind, fraction) = event
        if since := self._empty_since:
            self._empty_since, self._empty_seconds = None, self._empty_seconds + monotonic() - since
        if (job := self._pending.get(task_key)) is None:
            return

        def advance(snapshot: bytes | None = None) -> None:
            job.inbox.put((job, task_key, Advance(job.task.key, fraction, snapshot)))

        def deliver() -> None:
            try:
                self._transfer.deliver(worker, job.parts)
            except InfrastructureError as error:
                job.inbox.put((job, task_key, error))

        if kind == "needs":
            _in_background(deliver)
        elif kind == "snapshot":
            _in_background(lambda: advance(self._transfer.snapshot(worker, task_key)))
        elif kind == "advance":
            advance()
        else:
            job.inbox.put((job, task_key, Started()))

    def _check_for_workers(self) -> None:
        if not self._threads() and not self._empty_since:
            self._empty_since = monotonic()
            log.info("The cluster has no workers. Waiting for one to join.")

    def _threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise InfrastructureError(
                f"The cluster's scheduler is lost: {first_line(error)}."
            ) from None


def _in_background(action: Callable[[], object]) -> None:
    threading.Thread(target=action, daemon=True).start()
