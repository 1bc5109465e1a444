"""Runs `phylon evolve` as a user would, once for each seed, and prints a Markdown table.

    python benchmarks/images.py DATA --seeds 0 1 2 -- --strategy sdag --time 10m

Each run gets a new workspace, so nothing comes from the cache. docs/benchmarks.md says where the
data comes from.
"""

import argparse
import resource
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from joblib import cpu_count
from tabulate import tabulate

import phylon


def processor_seconds() -> float:
    """Of the finished children, and of the workers that they waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(data: str, seed: int, options: list[str]) -> dict[str, object]:
    with TemporaryDirectory() as workspace:
        command = [sys.executable, "-m", "phylon_cli", "evolve", data, "--name", "run", *options]
        command += ["--seed", str(seed), "--workspace", workspace]
        began, used = time.monotonic(), processor_seconds()
        subprocess.run(command, check=True, stdout=sys.stderr)
        seconds, used = time.monotonic() - began, processor_seconds() - used
        summary = phylon.Workspace(workspace).run("run").summary()
    population = summary["settings"].get("population", 1)  # a baseline with no search has none
    return {
        "seed": seed,
        "seconds": round(seconds),
        "cores busy": f"{used / seconds:.2f} of {cpu_count()}",
        "generations": f"{summary['generations']} of {population}",
        "params": f"{summary['champion']['params']:,}",
        "final epochs": f"{summary['model']['epochs']:g}",
        "validation": f"{summary['valid']['accuracy']:.1%}",
        "test": f"{summary['test']['accuracy']:.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("options", nargs="*", help="passed on to `phylon evolve`")
    arguments = parser.parse_intermixed_args()
    rows = [measure(arguments.data, seed, arguments.options) for seed in arguments.seeds]
    print(tabulate(rows, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
