"""Runs `phylon evolve` as a user would, once for each seed, and prints a Markdown table.

    python benchmarks/images.py DATA --seeds 0 1 2 -- --strategy sdag --time 10m

Each run gets a new workspace, so nothing comes from the cache. docs/benchmarks.md says where the
data comes from. The share of the cores' matrix-multiply rate counts only the final training's
arithmetic, as direct convolutions would do it, over the time of the whole command.
"""

import argparse
import resource
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from common import show
from fast_path import matmul_rate
from joblib import cpu_count

import phylon
from phylon.config.plan import Plan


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
        run = phylon.Workspace(workspace).run("run")
        summary = run.summary()
        phases = run.table("generations").phase
        family = Plan.make("cnn", data, {}, summary["settings"]).family
    size = family.space.measure(family.space.load(summary["champion"]["spec"]))
    madds = 3 * size.madds * summary["model"]["epochs"] * family.space.examples
    return {
        "seed": seed,
        "seconds": round(seconds),
        "cores busy": f"{used / seconds:.2f} of {cpu_count()}",
        "of matmul": f"{madds / seconds / cpu_count() / matmul_rate():.0%}",
        "generations": summary["generations"],
        "of them pruning": phases.str.startswith("pruning").sum(),
        "params": f"{size.params:,}",
        "model's madds": f"{summary['valid']['madds']:,.0f}",
        "final epochs": f"{summary['model']['epochs']:g}",
        "validation": f"{summary['valid']['accuracy']:.2%}",
        "test": f"{summary['test']['accuracy']:.2%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("options", nargs="*", help="passed on to `phylon evolve`")
    arguments = parser.parse_intermixed_args()
    show([measure(arguments.data, seed, arguments.options) for seed in arguments.seeds])


if __name__ == "__main__":
    main()
