"""A worker process: it reads orders from standard input and writes events to standard output.

It is started as a module of its own, so the user's script or notebook is never imported again.
"""

import gc
import os
import pickle
import queue
import sys
import threading
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from phylon.errors import InfrastructureError, PhylonError
from phylon.utils import collector, streams

if TYPE_CHECKING:
    from phylon.interfaces.jobs import Runner

ENTRY = "from phylon.executors.worker import serve; serve()"
SLOT = "PHYLON_WORKER_SLOT"


@dataclass(frozen=True)
class Started:
    """The runner is loaded: from here on, a death may be the job's doing."""


def worker_slot() -> int:
    """A number from 0 that no other living worker of the pool has."""
    return int(os.environ.get(SLOT, "0"))


def write(pipe: Any, message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    gc.set_threshold(collector.THRESHOLD)
    # Whatever a runner prints must not end up among the events.
    events = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    streams.ignore_closed_pipes()
    # On Windows, a thread that waits on standard input itself hangs the import of NumPy.
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    streams.point_at_null(sys.stdin.fileno())
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, orders), daemon=True).start()

    def send(message: object) -> None:
        try:
            write(events, message)
        except OSError:
            os._exit(0)

    # After the listener, which guards slow imports.
    from phylon.executors.reporting import run_batch

    runners: list[Runner] = []
    while True:
        try:
            kept, wanted, tasks, snapshot_seconds = pickle.loads(orders.get())
            runner = runners[wanted] if isinstance(wanted, int) else wanted
            runners = [*(runners[place] for place in kept), runner]
            send(Started())
            run_batch(runner, tasks, send, snapshot_seconds)
        except InfrastructureError as error:
            send(InfrastructureError(error))  # a subclass might not unpickle
        except PhylonError as error:
            send(PhylonError(error))
        except Exception:  # which is not the candidate's fault
            send(PhylonError(f"A worker raised an error:\n{traceback.format_exc()}"))


def _listen(pipe: BinaryIO, orders: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes however the coordinator ends, even by SIGKILL, and the worker ends with it.

    Orders come wrapped in bytes: unpacking one imports torch, which must not hold this thread up.
    """
    try:
        while True:
            orders.put(pickle.load(pipe))
    finally:
        os._exit(0)
