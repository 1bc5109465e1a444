"""Running as many of a sweep's runs at once as it takes to keep the workers busy.

A generation waits for its slowest job, and then for the coordinator. One run can therefore never
fill a large cluster, but several can, each in a thread of its own.
"""

import logging
import threading
import time
from collections.abc import Callable

from phylon.interfaces.executor import Executor
from phylon.utils.logs import log

MOST_THREADS = 32
POLL_SECONDS = 0.1
RETRY_SECONDS = 2.0  # after finding nothing to take
STOP_SECONDS = 30.0


class RunThread(threading.Thread):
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


def drain(executor: Executor, take_a_run: Callable[[], bool]) -> None:
    """Call `take_a_run` until it finds none."""
    if not executor.is_cluster:
        while take_a_run():
            pass
        return
    threads: list[RunThread] = []
    log.addFilter(_labelled)
    try:
        _supervise(executor, take_a_run, threads)
    finally:
        deadline = time.monotonic() + STOP_SECONDS
        for thread in threads:
            thread.must_stop = True
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        log.removeFilter(_labelled)


def name_this_one(label: str) -> None:
    """Its lines in the log begin with that, since they come between those of the others."""
    if isinstance(thread := threading.current_thread(), RunThread):
        thread.label = label


def check_in(has_sent_jobs: bool = False) -> None:
    """A run calls this at each tick. Ctrl-C reaches only the main thread, and is passed on here.

    A search that stays in this process sends no jobs, so no other run is started beside it.
    """
    if isinstance(thread := threading.current_thread(), RunThread):
        thread.has_sent_jobs |= has_sent_jobs
        if thread.must_stop:
            raise KeyboardInterrupt


def _supervise(
    executor: Executor, take_a_run: Callable[[], bool], threads: list[RunThread]
) -> None:
    """Start threads while there is room, until the last to end has found nothing to take."""
    not_before = 0.0
    while True:
        if not threads or (time.monotonic() >= not_before and _wants_another(executor, threads)):
            threads.append(RunThread(take_a_run))
            threads[-1].start()
        time.sleep(POLL_SECONDS)
        ended = [thread for thread in threads if not thread.is_alive()]
        for thread in ended:
            threads.remove(thread)
            if thread.error:
                raise thread.error
        if any(thread.found_one for thread in ended):
            not_before = 0.0
        elif ended and threads:
            not_before = time.monotonic() + RETRY_SECONDS
        elif ended:
            return


def _wants_another(executor: Executor, threads: list[RunThread]) -> bool:
    """Not before the newest has sent its first jobs, which may be all that was wanted."""
    return threads[-1].has_sent_jobs and len(threads) < MOST_THREADS and executor.has_room()


def _labelled(record: logging.LogRecord) -> bool:
    if label := getattr(threading.current_thread(), "label", ""):
        record.msg, record.args = "%s: %s", (label, record.getMessage().lstrip())
    return True
