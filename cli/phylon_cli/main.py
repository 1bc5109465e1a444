"""The entry point. Importing a file of commands adds them to `cli`."""

import atexit
import gc
import signal

from phylon.utils import clock, collector, streams
from phylon_cli.commands import cli, evolution, experiments, inspection, maintenance  # noqa: F401


def main() -> None:
    clock.start_command()
    streams.ignore_closed_pipes()
    # Schedulers stop a job with SIGTERM: it gets the same tidy end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(collector.THRESHOLD)
    atexit.register(gc.freeze)  # collecting the objects of torch and MLflow would add seconds
    cli(prog_name="phylon")
