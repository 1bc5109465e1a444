"""What runs on a Dask worker.

Each of its threads has a slot, which hands its job to a worker process like the local pool's. So a
job can be stopped, and one that crashes or hangs is told apart from a machine that is lost.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import Reschedule, Status, get_worker

from phylon.errors import InfrastructureError
from phylon.executors.dask.serialization import Delivered, PackedRunner
from phylon.executors.pool import WORKER_DEFAULTS, Pool
from phylon.interfaces.executor import Limits
from phylon.interfaces.jobs import Advance, Failure, Task

POLL_SECONDS = 0.02
ASK_SECONDS = 3.0
ADVANCE_SECONDS = 1.0  # all reports pass through the one scheduler
IDLE_SECONDS = 300  # then a slot's process ends, and frees its memory and its card
UNUSED_SECONDS = 6 * 3600  # and then data may make room for new
NOTICE_SECONDS = 1.0
TRIM = "MALLOC_TRIM_THRESHOLD_"


@dataclass(frozen=True)
class Order:
    topic: str
    task_key: str
    packed_runner: PackedRunner
    parts: Sequence[str]  # the runner's, and the job's weights if those are large
    task: Task
    limits: Limits


@dataclass
class Slot:
    pool: Pool
    guard: threading.Lock = field(default_factory=threading.Lock)
    timer: threading.Timer | None = None
    code_of: str | None = None  # the command whose user's code its process has imported

    def stop_if_idle(self) -> None:
        if self.guard.acquire(blocking=False):
            self.pool.close()
            self.guard.release()


_slots: list[Slot] = []
_slots_lock = threading.Lock()
_snapshots: dict[str, bytes] = {}  # by task_key, until the coordinator fetches them
_save_errors: dict[str, str] = {}  # why a part could not be saved


def perform(packed: bytes) -> bytes | None:
    """Dask's task. It gives the outcome, pickled, or None if nobody wants it any more."""
    order: Order = pickle.loads(packed)
    worker = get_worker()
    _send_event(worker, order, "started")
    try:
        with _free_slot() as slot:
            if order.packed_runner.is_private:
                if slot.code_of not in (None, order.topic):
                    slot.pool.close()  # the code may have been edited since
                slot.code_of = order.topic
            return _run(worker, order, slot.pool) if _await_parts(worker, order) else None
    finally:
        _snapshots.pop(order.task_key, None)


def missing(names: Sequence[str], dask_worker: Any) -> list[str]:
    return [name for name in names if not (_folder(dask_worker) / name).exists()]


def receive(name: str, sender: str, at: int, piece: bytes, size: int, dask_worker: Any) -> None:
    folder = _folder(dask_worker)
    partial = folder / f"{name}.{sender}"
    try:
        if at == 0:
            _save_errors.pop(name, None)
            _make_room(folder)
        with partial.open("r+b" if at else "wb") as file:
            file.seek(at)
            file.write(piece)
        if at + len(piece) == size:
            partial.replace(folder / name)
    except OSError as error:
        partial.unlink(missing_ok=True)
        _save_errors.setdefault(name, str(error))


def snapshot(task_key: str) -> bytes | None:
    return _snapshots.pop(task_key, None)


def with_weights_from(task: Task, source: bytes | Callable[[], bytes]) -> Task:
    assert task.job.weights
    return replace(task, job=replace(task.job, weights=replace(task.job.weights, source=source)))


def _run(worker: Any, order: Order, pool: Pool) -> bytes | None:
    runner: Any = Delivered(order.packed_runner, _folder(worker))
    task = order.task
    if (weights := task.job.weights) and weights.hash in order.parts:
        task = with_weights_from(task, (_folder(worker) / weights.hash).read_bytes)
    told = time.monotonic()
    with closing(pool.run(runner, [task], order.limits)) as ticks:
        for events in ticks:
            for event in events:
                if not isinstance(event, Advance):
                    if event.failure == Failure.CRASHED:
                        time.sleep(NOTICE_SECONDS)  # a machine that shuts down ends us next
                    return pickle.dumps(event) if _is_wanted(worker) else None
                if event.snapshot is not None:
                    _snapshots[order.task_key] = event.snapshot
                    _send_event(worker, order, "snapshot", event.fraction)
                elif time.monotonic() - told >= ADVANCE_SECONDS:
                    _send_event(worker, order, "advance", event.fraction)
                    told = time.monotonic()
            if not _is_wanted(worker):
                break
    return None


def _await_parts(worker: Any, order: Order) -> bool:
    asked = -ASK_SECONDS
    while names := missing(order.parts, worker):
        if reason := next((_save_errors.pop(name) for name in names if name in _save_errors), None):
            raise InfrastructureError(
                f"The worker {worker.address} cannot save the data: {reason}."
            )
        if not _is_wanted(worker):
            return False
        if time.monotonic() - asked >= ASK_SECONDS:
            _send_event(worker, order, "needs")
            asked = time.monotonic()
        time.sleep(POLL_SECONDS)
    for name in order.parts:
        os.utime(_folder(worker) / name)
    return True


def _is_wanted(worker: Any) -> bool:
    """Dask cannot stop a thread. It only marks the task, as it does when its client has died."""
    if worker.status in (Status.closing, Status.closed):
        raise Reschedule
    task = worker.state.tasks.get(worker.get_current_task())
    return task is not None and task.state != "cancelled"


def _send_event(worker: Any, order: Order, kind: str, fraction: float = 0.0) -> None:
    worker.log_event(order.topic, [order.task_key, worker.address, kind, fraction])


@contextmanager
def _free_slot() -> Iterator[Slot]:
    with _slots_lock:
        slot = next((each for each in _slots if each.guard.acquire(blocking=False)), None)
        if slot is None:
            # Dask's nanny sets the allocator to hand memory back at once, which slows training.
            overrides = {TRIM: WORKER_DEFAULTS[TRIM]} if os.environ.get(TRIM) == "65536" else {}
            _slots.append(slot := Slot(Pool(1, len(_slots), overrides)))
            slot.guard.acquire()
    if slot.timer:
        slot.timer.cancel()
    try:
        yield slot
    finally:
        slot.timer = threading.Timer(IDLE_SECONDS, slot.stop_if_idle)
        slot.timer.daemon = True
        slot.timer.start()
        slot.guard.release()


def _folder(worker: Any) -> Path:
    """Dask removes it with the worker."""
    return Path(worker.local_directory) / "phylon"


def _make_room(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                path.unlink()
