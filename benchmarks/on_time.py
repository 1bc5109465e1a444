"""Whether the whole command ends at its `--time`, also when another process takes a core half-way.

python benchmarks/on_time.py IMAGES TABLE TARGET
"""

import json
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from tempfile import TemporaryDirectory

# Seconds, and whether a core is taken.
IMAGE_RUNS = [(30, False), (60, True), (120, False), (180, True), (600, True)]
TABLE_RUNS = [(30, False), (30, True), (60, False), (120, True), (240, False)]
# By default `greedy` ends by itself on node graphs, and would have no work left.
ENDLESS = ["--family", "graph", "--set", "phases=100000", "--set", "stale_phases=100000"]


def timed(arguments, seconds, is_busy):
    others = []
    spin = [sys.executable, "-c", "while True: pass"]
    timer = threading.Timer(seconds / 2, lambda: others.append(subprocess.Popen(spin)))
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "phylon_cli", "evolve", *arguments, "--time", str(seconds)]
        if is_busy:
            timer.start()
        began = time.monotonic()
        try:
            subprocess.run([*command, "--workspace", folder], check=True, capture_output=True)
            took = time.monotonic() - began
        finally:
            timer.cancel()
            for other in others:
                other.kill()
        with closing(sqlite3.connect(f"{folder}/phylon.db")) as db:
            [(stop, schedule)] = db.execute(
                "SELECT stop_reason, schedule FROM core_runs JOIN core_finals ON id = run_id"
            )
            score = (
                "SELECT value FROM results WHERE split = 'test' AND metric IN ('accuracy', 'r2')"
            )
            [(value,)] = db.execute(score)
    epochs = [end for _, end in json.loads(schedule)]
    print(
        f"| {seconds} | {'yes' if is_busy else 'no'} | {took:.1f} | {stop} | "
        f"{epochs[0]:g} to {epochs[-1]:g} | {len(epochs)} | {value:.3f} |",
        flush=True,
    )


if __name__ == "__main__":
    images, table, target = sys.argv[1:]
    print("| time | core taken | ended | stop | epochs | decisions | test score |")
    for run in TABLE_RUNS:
        timed([table, "--target", target, *ENDLESS], *run)
    for run in IMAGE_RUNS:
        timed([images], *run)
