"""Running as many of a sweep's runs at once as it takes to keep the workers busy.

A generation waits for its slowest job, and then for the coordinator. One run can therefore never
fill a large cluster, but several can, each in a thread: a strand.
"""

import logging
import threading
import time
from collections.abc import Callable

import psutil

from phylon.engine.executor import Workers

log = logging.getLogger("phylon")

MOST_STRANDS = 32
POLL_SECONDS = 0.1
RETRY_SECONDS = 2.0  # after finding nothing to take
STOP_SECONDS = 30.0
SPARE_MEMORY = 0.2  # of this machine's; each strand holds a copy of the data


class Strand(threading.Thread):
    def __init__(self, take_a_run: Callable[[], bool]) -> None:
        super().__init__(daemon=True)
        self._take_a_run, self.label = take_a_run, ""
        self.found_one = self.has_sent_jobs = False
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self.found_one = self._take_a_run()
        except BaseException as error:
            self.error = error


def drain(workers: Workers, take_a_run: Callable[[], bool]) -> None:
    """Call `take_a_run` until it finds none."""
    if not workers.is_cluster:
        while take_a_run():
            pass
        return
    strands: list[Strand] = []
    log.addFilter(_labelled)
    try:
        _supervise(workers, take_a_run, strands)
    except BaseException:
        workers.stop()
        deadline = time.monotonic() + STOP_SECONDS
        for strand in strands:
            strand.join(max(0.0, deadline - time.monotonic()))
        raise
    finally:
        log.removeFilter(_labelled)


def name_this_one(label: str) -> None:
    """Its lines in the log begin with that, since they come between those of the others."""
    if isinstance(strand := threading.current_thread(), Strand):
        strand.label = label


def note_jobs_sent() -> None:
    """A search that stays in this process never says so, and is given no company."""
    if isinstance(strand := threading.current_thread(), Strand):
        strand.has_sent_jobs = True


def _supervise(workers: Workers, take_a_run: Callable[[], bool], strands: list[Strand]) -> None:
    not_before, is_last_look = 0.0, False
    while True:
        for strand in [each for each in strands if not each.is_alive()]:
            strands.remove(strand)
            if strand.error:
                raise strand.error
            if is_last_look and not strand.found_one and not strands:
                return
            not_before = 0.0 if strand.found_one else time.monotonic() + RETRY_SECONDS
        if not strands or (time.monotonic() >= not_before and _wants_another(workers, strands)):
            is_last_look = not strands
            strands.append(Strand(take_a_run))
            strands[-1].start()
        time.sleep(POLL_SECONDS)


def _wants_another(workers: Workers, strands: list[Strand]) -> bool:
    """Not before the newest has sent its first jobs, which may be all that was wanted."""
    memory = psutil.virtual_memory()
    return (
        strands[-1].has_sent_jobs
        and len(strands) < MOST_STRANDS
        and memory.available > SPARE_MEMORY * memory.total
        and workers.has_room()
    )


def _labelled(record: logging.LogRecord) -> bool:
    if label := getattr(threading.current_thread(), "label", ""):
        record.msg, record.args = "%s: %s", (label, record.getMessage())
    return True
