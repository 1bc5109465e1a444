"""Running as many of a sweep's runs at once as it takes to keep the workers busy.

A generation waits for its slowest job, and then for the coordinator. One run can therefore never
fill a large cluster, but several can, each in a thread: a strand.
"""

import logging
import threading
import time
from collections.abc import Callable

from phylon.engine.executor import Workers

log = logging.getLogger("phylon")

MOST_STRANDS = 32
POLL_SECONDS = 0.1
RETRY_SECONDS = 2.0  # after finding nothing to take
STOP_SECONDS = 30.0


class Strand(threading.Thread):
    def __init__(self, take_a_run: Callable[[], bool]) -> None:
        super().__init__(daemon=True)
        self._take_a_run, self.label = take_a_run, ""
        self.found_one = self.has_sent_jobs = self.must_stop = False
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
    finally:
        deadline = time.monotonic() + STOP_SECONDS
        for strand in strands:
            strand.must_stop = True
        for strand in strands:
            strand.join(max(0.0, deadline - time.monotonic()))
        log.removeFilter(_labelled)


def name_this_one(label: str) -> None:
    """Its lines in the log begin with that, since they come between those of the others."""
    if isinstance(strand := threading.current_thread(), Strand):
        strand.label = label


def check_in(has_sent_jobs: bool = False) -> None:
    """A run calls this at each tick. Ctrl-C reaches only the main thread, and is passed on here.

    A search that stays in this process sends no jobs, and so is given no company.
    """
    if isinstance(strand := threading.current_thread(), Strand):
        strand.has_sent_jobs |= has_sent_jobs
        if strand.must_stop:
            raise KeyboardInterrupt


def _supervise(workers: Workers, take_a_run: Callable[[], bool], strands: list[Strand]) -> None:
    """Start strands while there is room, until the last to end has found nothing to take."""
    not_before = 0.0
    while True:
        if not strands or (time.monotonic() >= not_before and _wants_another(workers, strands)):
            strands.append(Strand(take_a_run))
            strands[-1].start()
        time.sleep(POLL_SECONDS)
        ended = [strand for strand in strands if not strand.is_alive()]
        for strand in ended:
            strands.remove(strand)
            if strand.error:
                raise strand.error
        if any(strand.found_one for strand in ended):
            not_before = 0.0
        elif ended and strands:
            not_before = time.monotonic() + RETRY_SECONDS
        elif ended:
            return


def _wants_another(workers: Workers, strands: list[Strand]) -> bool:
    """Not before the newest has sent its first jobs, which may be all that was wanted."""
    return strands[-1].has_sent_jobs and len(strands) < MOST_STRANDS and workers.has_room()


def _labelled(record: logging.LogRecord) -> bool:
    if label := getattr(threading.current_thread(), "label", ""):
        record.msg, record.args = "%s: %s", (label, record.getMessage().lstrip())
    return True
