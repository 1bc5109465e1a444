"""Run the experiments of the SDAG thesis. Run it again to continue them.

python experiments/run.py exp02 --scale cpu
python experiments/run.py all --scale tiny --data digits
"""

import argparse
import os
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

import phylon
from phylon_cli.output import show_log
from phylon_cli.summaries import print_run, print_sweep

FOLDER = Path(__file__).parent
SCALES = tomllib.loads((FOLDER / "scales.toml").read_text())
NAMES = ["tendency", *sorted(path.stem for path in FOLDER.glob("exp*.toml"))]


def load(name: str, scale: str = "thesis", data: str | None = None) -> dict[str, Any]:
    """An experiment's file, at a scale. Each scale and each data has runs of its own."""
    found = tomllib.loads((FOLDER / f"{name}.toml").read_text())
    kind = "sweep" if "space" in found else "retrain" if "retrain" in found else "tendency"
    found["settings"] |= SCALES[scale].get("all", {}) | SCALES[scale].get(kind, {})
    stem = data and re.sub(r"\W+", "-", Path(data).resolve().stem)[:30]
    found["name"] = "-".join(part for part in (name, scale != "thesis" and scale, stem) if part)
    return found | ({"data": data} if data else {})


def earlier(name: str, workers: int | None = None) -> phylon.Run | None:
    """The run of this name, taken to its end, if it has been started."""
    is_started = any(run["name"] == name for run in phylon.Workspace(create=True).runs())
    return phylon.resume(name, workers=workers) if is_started else None


def perform(
    name: str, scale: str, data: str | None, workers: int | None = None, retry: bool = False
) -> None:
    def sweep(name: str) -> dict[str, Any]:
        return phylon.sweep(load(name, scale, data), workers=workers, retry=retry).summary()

    experiment = load(name, scale, data)
    own, settings = experiment["name"], experiment["settings"] | {"workers": workers}
    if "space" in experiment:
        print_sweep(sweep(name))
    elif "retrain" in experiment:
        for source in experiment["retrain"]:
            if (best := sweep(source)["best"]) is None:
                raise phylon.PhylonError(f"No trial of {source} is complete.")
            new = f"{own}-{source}"
            print_run(earlier(new, workers) or phylon.train(best["run"], name=new, **settings))
    else:
        print_run(earlier(own, workers) or phylon.evolve(experiment["data"], name=own, **settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=["all", *NAMES], help="The experiments to run.")
    parser.add_argument("--scale", choices=SCALES, default="thesis", help="Default: thesis.")
    parser.add_argument("--data", help="Images to use in place of CIFAR-10.")
    parser.add_argument("--workers", type=int, help="Default: one for each core.")
    parser.add_argument("--workspace", help="Default: PHYLON_WORKSPACE, or .phylon.")
    parser.add_argument("--retry", action="store_true", help="Try the failed trials again.")
    given = parser.parse_args()
    if given.workspace:
        os.environ["PHYLON_WORKSPACE"] = given.workspace
    show_log()
    try:
        for name in NAMES if "all" in given.names else given.names:
            perform(name, given.scale, given.data, given.workers, given.retry)
    except phylon.PhylonError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("This script, run again, continues all that it was asked for.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
