"""NEAT and HyperNEAT on control tasks, with every network recorded.

python benchmarks/control.py [gym] [lander] [others] [poles] [boxes]
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import double_pole
from common import evolve, evolve_command, mean, show, spread

import phylon
from phylon_trainers.control.portable import from_json

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from boxes import Boxes

BEST_FIRST = """SELECT individual, fitness, niche FROM population
                WHERE generation = {} AND fitness IS NOT NULL ORDER BY fitness DESC, slot"""


def on_environment(name: str, time: str, seeds: range) -> dict[str, object]:
    rewards, seconds = [], []
    for seed in seeds:
        with TemporaryDirectory() as folder:
            run, took, _ = evolve_command(folder, f"gym:{name}", "--time", time, f"--seed={seed}")
            summary = run.summary()
        rewards.append(summary["test"]["reward"])
        seconds.append(took)
    goal = summary["settings"]["goal"]
    return {
        "environment": name,
        "`--time`": time,
        "goal": f"{goal:g}",
        "passed": f"{sum(each >= goal for each in rewards)} of {len(rewards)}",
        "test reward": f"{mean(rewards, 1)} ({min(rewards):.1f} to {max(rewards):.1f})",
        "seconds": f"{statistics.median(seconds):.0f} ({min(seconds):.0f} to {max(seconds):.0f})",
    }


def gym() -> None:
    show([on_environment(name, "2m", range(10)) for name in ("CartPole-v1", "MountainCar-v0")])


def lander() -> None:
    show([on_environment("LunarLander-v3", "10m", range(5))])


def others() -> None:
    """No default was chosen on these."""
    show(
        [
            on_environment(name, "2m", range(3))
            for name in ("Acrobot-v1", "MountainCarContinuous-v0")
        ]
    )


def with_velocities(seed: int) -> int | None:
    run = evolve(double_pole.WithVelocities, seed=seed, generations=300)
    return (
        run["settings"]["population"] * run["generations"] if run["stop_reason"] == "goal" else None
    )


def without_velocities(seed: int) -> int | None:
    """It has the paper's mean budget, and its authors' program's rule for the test of success.

    In each generation, the fittest species that has improved since its last test has its best
    network tested.
    """
    with TemporaryDirectory() as folder:
        tested, passed = defaultdict(float), []  # by species, the fitness at its last test

        def check(progress) -> bool:
            workspace, file = phylon.Workspace(folder), Path(folder, "best.json")
            members = workspace.sql(BEST_FIRST.format(progress.generation))
            if best := next((m for m in members if m["fitness"] > tested[m["niche"]]), None):
                tested[best["niche"]] = best["fitness"]
                workspace.run("run").export(file, individual=best["individual"], force=True)
                passed.append(double_pole.generalises(from_json(json.loads(file.read_text()))))
            return any(passed)

        options = {"name": "run", "seed": seed, "generations": 331, "mlflow": False}
        options |= {"workspace": folder, "callbacks": [check], "final_epochs": 0}
        run = phylon.evolve(double_pole.WithoutVelocities, **options).summary()
    return run["settings"]["population"] * run["generations"] if any(passed) else None


def poles() -> None:
    rows = []
    for solve, count in ((with_velocities, 20), (without_velocities, 10)):
        found = [solve(seed) for seed in range(count)]
        print(solve.__name__, found, file=sys.stderr)
        counts = [each for each in found if each]
        rows.append({"task": solve.__name__, "solved": f"{len(counts)} of {len(found)}"})
        rows[-1]["evaluations"] = spread(counts, 0) if counts[1:] else counts
    show(rows)


def boxes() -> None:
    rows = []
    for strategy, zooms in (("hyperneat", (1, 3, 5)), ("neat", (1,))):
        found = []
        for seed in range(3):
            with TemporaryDirectory() as folder:
                options = {"seed": seed, "generations": 60, "stop_at_goal": False, "mlflow": False}
                run = phylon.evolve(Boxes, strategy=strategy, workspace=folder, **options)
                found.append([run.score(Boxes(zoom=zoom)) for zoom in zooms])
        for zoom, scores in zip(zooms, zip(*found, strict=True), strict=True):
            rows.append({"strategy": strategy, "field": f"{11 * zoom} x {11 * zoom}"})
            rows[-1]["distance"] = spread([-each["reward"] for each in scores], 2)
            rows[-1]["in the box"] = f"{statistics.fmean(s['accuracy'] for s in scores):.0%}"
    show(rows)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (gym, lander, others, poles, boxes)}
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
