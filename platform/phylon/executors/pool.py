"""The default executor: worker processes on this machine, each doing one job at a time.

The standard pools do not fit. In them one dead worker fails every job, a running job can send
nothing back, workers outlive a killed parent, and the user's main module is imported again.
"""

import contextlib
import math
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from time import monotonic

from phylon.errors import InfrastructureError, PhylonError
from phylon.executors.worker import ENTRY, SLOT, Started, write
from phylon.interfaces.executor import TICK_SECONDS, Event, Executor, Limits
from phylon.interfaces.jobs import Failure, Outcome, Runner, Task

START_ATTEMPTS = 3
KEPT_RUNNERS = 4  # each holds its data, perhaps on a card
BATCH_SECONDS = 0.05  # quick jobs go to a worker in batches of about this length
SHORTEST_BATCH_SECONDS = 0.005  # for less, the messages would take longer than the jobs
# A job's expected length is that of the longest so far, which shrinks by this with each later one.
FORGETTING = 0.85

WORKER_DEFAULTS = {
    # glibc would hand large activations back to the system after every step, and fault them
    # in again on the next. It reads these only when a process starts.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    # Other threads than the main one have heaps of this size, which only this keeps when empty.
    "MALLOC_TOP_PAD_": str(2**26),
    # cuBLAS is only deterministic with a fixed workspace.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}


class Worker:
    """The coordinator's end of a worker process. A message of None says that it has ended."""

    def __init__(
        self, inbox: "queue.SimpleQueue[tuple[Worker, object]]", slot: int, env: Mapping[str, str]
    ) -> None:
        self.slot = slot
        self.tasks: dict[str, Task] = {}  # those that have no outcome yet, by key
        self.started, self.silent_seconds = False, 0.0
        self.runners: list[Runner] = []
        self._process = subprocess.Popen(
            # -P and PYTHONPATH: the worker finds the modules that this process finds, and no more.
            [sys.executable, "-P", "-c", ENTRY],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                **WORKER_DEFAULTS,
                **os.environ,
                **env,
                "PYTHONPATH": os.pathsep.join(sys.path),
                SLOT: str(slot),
            },
            # Without a standard error, as under pythonw, the worker would have none to print to.
            stderr=None if sys.__stderr__ else subprocess.DEVNULL,
            # Ctrl-C is for the coordinator alone. The second is the same for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def give(self, runner: Runner, tasks: list[Task], snapshot_seconds: float) -> None:
        """A runner and its data travel once. After that, both ends know it by its place."""
        self.tasks = {task.key: task for task in tasks}
        self.started, self.silent_seconds = False, 0.0
        kept = [place for place, known in enumerate(self.runners) if known != runner]
        kept = kept[1 - KEPT_RUNNERS :]
        wanted = self.runners.index(runner) if runner in self.runners else runner
        self.runners = [*(self.runners[place] for place in kept), runner]
        order = pickle.dumps((kept, wanted, tasks, snapshot_seconds), pickle.HIGHEST_PROTOCOL)
        with contextlib.suppress(OSError):  # it has died, and the listener will say so
            write(self._process.stdin, order)

    def failures(self, failure: Failure, error: str) -> list[Event]:
        """In a batch, any job may be the cause. Each is tried again alone, which finds it."""
        return [Outcome(key, failure=failure, error=error) for key in self.tasks]

    def stop(self) -> int:
        self._process.kill()
        with contextlib.suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        return self._process.wait()

    def _listen(self, inbox: "queue.SimpleQueue[tuple[Worker, object]]") -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            try:
                while True:
                    inbox.put((self, pickle.load(pipe)))
            except (EOFError, pickle.UnpicklingError):
                pass
            finally:
                inbox.put((self, None))


class Pool(Executor):
    """Starts workers as jobs need them. They are slow to start, so they serve run after run."""

    def __init__(
        self, size: int | None = None, first_slot: int = 0, env: Mapping[str, str] | None = None
    ) -> None:
        self._asked_size, self._first_slot, self._env = size, first_slot, env or {}
        self._size = 1
        self._workers: list[Worker] = []
        self._inbox: queue.SimpleQueue[tuple[Worker, object]] = queue.SimpleQueue()
        self._false_starts = 0
        self._job_seconds = BATCH_SECONDS

    def close(self) -> None:
        for worker in list(self._workers):
            self._drop(worker)

    def begin_run(self, default_workers: int) -> None:
        self._size, self._false_starts = self._asked_size or default_workers, 0
        self._job_seconds = BATCH_SECONDS
        for worker in self._workers[self._size :]:
            self._drop(worker)
        for worker in self._workers:
            worker.runners.clear()

    def run(self, runner: Runner, tasks: Sequence[Task], limits: Limits) -> Generator[list[Event]]:
        waiting, events, handed_over = deque(tasks), list[Event](), monotonic()
        try:
            while waiting or self._busy():
                began = monotonic()
                may_go_on = self._collect(waiting, events) if self._busy() else True
                events += self._stop_hung_workers(monotonic() - began, limits)
                # Workers get their next jobs before the caller stores the last ones.
                while waiting and (worker := self._idle_worker()):
                    batch = self._batch(runner, waiting, len(tasks))
                    worker.give(runner, batch, limits.snapshot_seconds)
                # Storing each batch by itself would take longer than its jobs did.
                is_early = runner.may_batch and monotonic() - handed_over < BATCH_SECONDS
                if not (is_early and may_go_on and self._busy()):
                    yield events
                    events, handed_over = [], monotonic()
        finally:
            for worker in self._busy():
                self._drop(worker)

    def _batch(self, runner: Runner, waiting: deque[Task], total: int) -> list[Task]:
        """Batches shrink as the jobs run out, so that the workers end together."""
        rate = 1 / max(self._job_seconds, 1e-5) if runner.may_batch else 0
        least = min(int(SHORTEST_BATCH_SECONDS * rate), math.ceil(total / self._size))
        share = min(int(BATCH_SECONDS * rate), math.ceil(len(waiting) / self._size))
        return [waiting.popleft() for _ in range(min(max(1, least, share), len(waiting)))]

    def _collect(self, waiting: deque[Task], events: list[Event]) -> bool:
        """Add the news to `events`. False if those must be handed over before an error."""
        known = len(events)
        with contextlib.suppress(queue.Empty):
            while True:
                worker, message = self._inbox.get(block=len(events) == known, timeout=TICK_SECONDS)
                if worker not in self._workers:
                    continue
                worker.silent_seconds = 0.0
                match message:
                    case Started():
                        worker.started, self._false_starts = True, 0
                    case list():
                        events += message
                        for outcome in (each for each in message if isinstance(each, Outcome)):
                            del worker.tasks[outcome.key]
                            self._job_seconds = max(outcome.seconds, FORGETTING * self._job_seconds)
                    case PhylonError() if events:
                        self._inbox.put((worker, message))
                        return False
                    case PhylonError():
                        raise message
                    case None:
                        events += self._handle_exit(worker, waiting)
        return True

    def _handle_exit(self, worker: Worker, waiting: deque[Task]) -> list[Event]:
        status = self._drop(worker)
        if not worker.tasks:
            return []
        if worker.started:
            return worker.failures(Failure.CRASHED, f"the worker died with exit status {status}")
        self._false_starts += 1
        if self._false_starts >= START_ATTEMPTS * self._size:
            raise InfrastructureError(
                f"Workers die before they can start a job (exit status {status})."
            )
        waiting.extendleft(worker.tasks.values())
        return []

    def _stop_hung_workers(self, waited: float, limits: Limits) -> list[Event]:
        """Only the time spent listening counts, so that pausing this process fails no job."""
        events: list[Event] = []
        for worker in self._busy():
            worker.silent_seconds += min(waited, 2 * TICK_SECONDS) * worker.started
            if worker.silent_seconds > limits.hang_seconds:
                self._drop(worker)
                error = f"it gave no sign of life for {limits.hang_seconds:g} s"
                events += worker.failures(Failure.HUNG, error)
        return events

    def _busy(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.tasks]

    def _idle_worker(self) -> Worker | None:
        idle = next((worker for worker in self._workers if not worker.tasks), None)
        if idle is None and len(self._workers) < self._size:
            slots = range(self._first_slot, self._first_slot + self._size)
            slot = min(set(slots) - {worker.slot for worker in self._workers})
            self._workers.append(idle := Worker(self._inbox, slot, self._env))
        return idle

    def _drop(self, worker: Worker) -> int:
        self._workers.remove(worker)
        return worker.stop()
