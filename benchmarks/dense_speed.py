"""Dense networks: the kernel's rate, runs with no limit, exported models, and growth with the rows.

    python benchmarks/dense_speed.py FOLDER [rate] [defaults] [rows]

FOLDER is that of table_suite.py, and has iris.data too.
"""

import sys
import timeit
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from common import evolve_command, friedman_table, show
from fast_path import matmul_rate
from table_suite import TABLES

from phylon.config.plan import Plan
from phylon.genomes.layers.genome import Layer
from phylon.interfaces.schedule import Schedule
from phylon_trainers.dense import threads
from phylon_trainers.dense.network import Layout
from phylon_trainers.dense.training import Recipe, Training

STEPS = 1000


def rate(folder: Path) -> None:
    """On one core, with the held-out checks. Only the three matrix products count as work."""
    [path] = folder.rglob("california.csv.gz")
    family, peak, rows = Plan.make("dense", str(path), {"target": TABLES[path.name]}).family, 0, []
    data, first = family.candidates.data, family.space.first
    for width, depth in ((64, 2), (128, 3), (256, 3)):
        genome = replace(first, layers=(Layer(width),) * depth)
        layout, size = Layout(genome, data.encoding), family.space.size(genome)
        recipe = Recipe(layout, data, Schedule.lasting(STEPS), STEPS // 12, genome.rate, size.cost)

        def train(layout: Layout = layout, recipe: Recipe = recipe) -> None:
            weights = layout.fresh(data.first_bias(layout.genome), np.random.default_rng(0))
            training = Training(recipe, 0, weights, 0)
            while training.work_left:
                training.advance()

        with threads.pool():
            rows_a_second = STEPS * genome.batch / min(timeit.repeat(train, number=1, repeat=3))
        peak = peak or matmul_rate()
        rows.append(
            {
                "layers": f"{depth} of {width}",
                "rows a second": f"{rows_a_second:,.0f}",
                "share of the rate": f"{3 * size.madds * rows_a_second / peak:.0%}",
                "rate, G multiply-adds a second": f"{peak / 1e9:.0f}",
            }
        )
    show(rows)


def defaults(folder: Path) -> None:
    """With no limit. The time for one row is the median of 1,000, on one thread."""
    rows, options = [], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name in ("iris.data", "california.csv.gz", "adult.csv.gz"):
        [path] = folder.resolve().rglob(name)
        with TemporaryDirectory() as own:
            run, seconds, _ = evolve_command(own, str(path), "--target", TABLES.get(name, "last"))
            run.export(f"{own}/model.onnx")
            session = onnxruntime.InferenceSession(f"{own}/model.onnx", options)
            row = {"input": np.ones((1, session.get_inputs()[0].shape[1]))}
            times = timeit.repeat(lambda s=session, r=row: s.run(None, r), number=1, repeat=1000)
            megabytes = Path(own, "model.onnx").stat().st_size / 1e6
        rows.append(
            {
                "table": name.split(".")[0],
                "seconds": f"{seconds:.0f}",
                "ONNX file, MB": f"{megabytes:.1f}",
                "one row, ms": f"{1000 * np.median(times):.2f}",
            }
        )
    show(rows)


def growth_with_rows(_: Path) -> None:
    rows = []
    for count in (100_000, 1_000_000):
        with TemporaryDirectory() as folder:
            friedman_table(count).to_csv(f"{folder}/rows.csv", index=False)
            run, seconds, megabytes = evolve_command(folder, "rows.csv", "--time", "60s")
            rows.append(
                {
                    "rows": f"{count:,}",
                    "ended after, s": f"{seconds:.1f}",
                    "memory, MB": f"{megabytes:,.0f}",
                    "test RMSE (noise: 1)": f"{run.summary()['test']['rmse']:.3f}",
                }
            )
    show(rows)


if __name__ == "__main__":
    PARTS = {"rate": rate, "defaults": defaults, "rows": growth_with_rows}
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
