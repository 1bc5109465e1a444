"""The kernel against plain PyTorch, a recorded run's rate, neat-python, and growth with the rows.

pip install neat-python
python benchmarks/greedy_speed.py [kernel] [rate] [neat] [rows]
"""

import sys
import time
import timeit
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import evolve_command, friedman_table, show
from greedy_thesis import CURVES

import phylon
from graph_module import GraphModule
from phylon.config.plan import Plan
from phylon_trainers.data.tables import sources
from phylon_trainers.graph.fitting import Fitting, Recipe, pack

MOMENTS = (0.1, 0.3, 1, 3, 10)


def kernel() -> None:
    """One generation of 51 networks with 9 hidden nodes: 6 epochs on 100 points, then the loss."""
    family = Plan.make("graph", "sine-cosine", {}).family
    data, rng, wirings = family.candidates.data["train"], Random(0), []
    for _ in range(51):
        wiring = family.space.perceptron(rng)
        for _ in range(9):
            wiring, _ = family.space.grow(wiring, rng)
        wirings.append(wiring)
    features, targets = torch.tensor(data.features), torch.tensor(data.targets)

    def compiled() -> None:
        fitting = Fitting(pack(wirings), Recipe(sample_rows=100, weight_decay=0.1))
        fitting.losses(*fitting.trial(data, data, 0))

    def plain() -> None:
        for module in map(GraphModule, wirings):
            optimiser = torch.optim.Adam(module.parameters(), 0.01)
            for batch in torch.cat([torch.randperm(100) for _ in range(6)]).split(32):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(module(features[batch]), targets[batch]).backward()
                optimiser.step()
            with torch.no_grad():
                torch.nn.functional.mse_loss(module(features), targets).item()

    def median_seconds(function, repeats: int) -> float:
        function()
        return float(np.median(timeit.repeat(function, number=1, repeat=repeats)))

    ours, theirs = median_seconds(compiled, 200), median_seconds(plain, 3)
    times = {"kernel, ms each": f"{ours / 0.051:.3f}", "PyTorch": f"{theirs / 0.051:.1f}"}
    show([times | {"ratio": f"{theirs / ours:.0f}"}])


def recorded(curve: str, **settings: object) -> list[dict]:
    """Each generation's time since the first, its individuals, and a learner's error."""
    with TemporaryDirectory() as folder:
        options = {"population": 51, "max_nodes": CURVES[curve], "final_epochs": 0} | settings
        phylon.evolve(curve, workspace=folder, **options)
        return phylon.Workspace(folder).sql(
            """SELECT g.seconds - (SELECT min(seconds) FROM generations) AS seconds, g.phase,
                      (SELECT count(*) FROM individuals WHERE born = g.generation) AS born,
                      (SELECT min(json_extract(e.metrics, '$.mae')) FROM population p
                       JOIN evaluations e USING (genome) WHERE p.generation = g.generation
                       AND e.fitness = p.fitness) AS error
               FROM generations g ORDER BY generation"""
        )


def individuals_a_second(curve: str, **settings: object) -> float:
    generations = recorded(curve, phases=40, stale_phases=40, **settings)
    return sum(row["born"] for row in generations[1:]) / generations[-1]["seconds"]


def rate() -> None:
    """From generation 1 on, with SQL and MLflow recording: the median and range of five seeds."""
    rows = []
    for name, settings in (("preset", {"preset": "thesis"}), ("defaults", {})):
        rows.append({"settings": name})
        for curve in CURVES:
            rates = sorted(individuals_a_second(curve, seed=seed, **settings) for seed in range(5))
            rows[-1][curve] = f"{rates[2]:,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f})"
    show(rows)


def neat_errors(curve: str, seed: int) -> list[tuple[float, float]]:
    import neat

    points = sources.read(curve, None).cells.to_numpy().tolist()
    settings = str(Path(__file__).with_name("neat.cfg"))
    kinds = (neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet)
    config = neat.Config(*kinds, neat.DefaultStagnation, settings)

    def evaluate(genomes: list, config: object) -> None:
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            genome.fitness = -sum(abs(network.activate([x])[0] - y) for x, y in points) / len(
                points
            )

    population, errors, began = neat.Population(config, seed=seed), [], time.monotonic()
    while time.monotonic() - began < MOMENTS[-1]:
        error = -population.run(evaluate, 1).fitness
        errors.append((time.monotonic() - began, error))
    return errors


def our_errors(curve: str, seed: int) -> list[tuple[float, float]]:
    generations = recorded(curve, seed=seed, mlflow=False)
    return [(row["seconds"], row["error"]) for row in generations if row["error"] is not None]


def against_neat() -> None:
    """The lowest mean absolute error so far, as the median of three seeds."""
    rows = []
    for curve in CURVES:
        for name, errors_of in (("Phylon", our_errors), ("neat-python", neat_errors)):
            runs = [errors_of(curve, seed) for seed in range(3)]
            rows.append({"curve": curve, "method": name})
            for moment in MOMENTS:
                best = [min([run[0][1], *(e for at, e in run if at <= moment)]) for run in runs]
                rows[-1][f"{moment} s"] = f"{np.median(best):.3f}"
    show(rows)


def growth_with_rows() -> None:
    rows = []
    for count, options in [(50_000, []), (500_000, []), (500_000, ["--time", "40s"])]:
        with TemporaryDirectory() as folder:
            friedman_table(count).to_csv(f"{folder}/rows.csv", index=False)
            run, seconds, memory = evolve_command(folder, "rows.csv", "--family=graph", *options)
            test = run.summary()["test"]
        rows.append(
            {
                "rows": f"{count:,}",
                "options": " ".join(options),
                "seconds": f"{seconds:.0f}",
                "largest process, MB": f"{memory:,.0f}",
                "test RMSE (noise: 1)": f"{test['rmse']:.3f}",
            }
        )
    show(rows)


if __name__ == "__main__":
    PARTS = {"kernel": kernel, "rate": rate, "neat": against_neat, "rows": growth_with_rows}
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
