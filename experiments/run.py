"""Run the experiments of the SDAG thesis. Run it again to continue them.

python experiments/run.py exp02 --scale cpu
python experiments/run.py --scale tiny --data digits
"""

import argparse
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
    """An experiment's file, at a scale. Each scale has runs of its own."""
    found = tomllib.loads((FOLDER / f"{name}.toml").read_text())
    kind = "sweep" if "space" in found else "retrain" if "retrain" in found else "tendency"
    found["settings"] |= SCALES[scale].get("all", {}) | SCALES[scale].get(kind, {})
    found["name"] = name if scale == "thesis" else f"{name}-{scale}"
    return found | ({"data": data} if data else {})


def earlier(name: str) -> phylon.Run | None:
    """The run of this name, taken to its end, if it has been started."""
    is_started = any(run["name"] == name for run in phylon.Workspace(create=True).runs())
    return phylon.resume(name) if is_started else None


def perform(name: str, scale: str, data: str | None) -> None:
    experiment = load(name, scale, data)
    own, settings = experiment["name"], experiment["settings"]
    if "space" in experiment:
        print_sweep(phylon.sweep(experiment).summary())
    elif "retrain" in experiment:
        for source in experiment["retrain"]:
            best = phylon.sweep(load(source, scale, data)).summary()["best"]
            if best is None:
                raise phylon.PhylonError(f"No trial of {source} is complete.")
            new = f"{own}-{source}"
            print_run(earlier(new) or phylon.train(best["run"], name=new, **settings))
    else:
        print_run(earlier(own) or phylon.evolve(experiment["data"], name=own, **settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="tendency, or exp01 to exp12. Default: all.")
    parser.add_argument("--scale", choices=SCALES, default="thesis")
    parser.add_argument("--data", help="Images to use in place of CIFAR-10.")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(NAMES):
        parser.error(f"there is no experiment {name!r}: expected one of {', '.join(NAMES)}")
    show_log()
    try:
        for name in arguments.names or NAMES:
            perform(name, arguments.scale, arguments.data)
    except phylon.PhylonError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("This script, run again, continues all that it was asked for.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
