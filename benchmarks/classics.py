"""The tasks on which cascade-correlation and NEAT were published.

pip install neat-python
python benchmarks/classics.py [cascade] [xor]
"""

import statistics
import sys
from configparser import ConfigParser
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import evolve, mean, on_every_core, show

import phylon
from phylon.extending import Candidate

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import xor

CASCADE = {"strategy": "cascade", "fitness": "accuracy", "penalty": 0.001, "max_nodes": 40}
CASCADE |= {"valid_fraction": 0, "test_fraction": 0, "final_epochs": 0}
CASCADE_SEEDS, XOR_SEEDS, POPULATION = range(20), range(100), 150
# Where the settings of neat-python's own XOR example differ from neat.cfg.
THEIR_XOR = {"num_inputs": 2, "activation_default": "sigmoid", "activation_options": "sigmoid"}
THEIR_XOR |= {"activation_mutate_rate": 0, "conn_delete_prob": 0.5, "node_delete_prob": 0.2}
THEIR_XOR |= {"bias_mutate_power": 0.5, "bias_replace_rate": 0.1, "weight_mutate_power": 0.5}
THEIR_XOR |= {"weight_mutate_rate": 0.8, "weight_replace_rate": 0.1}


def parity() -> pd.DataFrame:
    bits = pd.DataFrame(product((0, 1), repeat=8)).add_prefix("bit ")
    return bits.assign(target=bits.sum(axis=1) % 2)


def spirals() -> pd.DataFrame:
    """Lang and Witbrock's 194 points: three turns each."""
    steps = np.arange(97)
    points = 6.5 * (104 - steps) / 104 * np.exp(1j * np.pi * steps / 16)
    both = np.concatenate([points, -points]).round(9)
    return pd.DataFrame({"x": both.imag, "y": both.real, "target": np.repeat([1, 0], 97)})


def hidden_nodes(table: pd.DataFrame, activation: str, seed: int) -> int | None:
    """The hidden nodes of the first network that classifies every row correctly, by any margin."""
    until_right = [lambda progress: progress.fitness == 1]
    run = evolve(table, activation=activation, seed=seed, callbacks=until_right, **CASCADE)
    return len(run["champion"]["spec"]["nodes"]) - 1 if run["champion"]["fitness"] == 1 else None


def cascade() -> None:
    rows = []
    for task, activation in product((parity, spirals), ("gaussian", "tanh")):
        found = on_every_core(hidden_nodes, [(task(), activation, s) for s in CASCADE_SEEDS])
        solved = [count for count in found if count is not None]
        rows.append({"task": task.__name__, "activation": activation})
        rows[-1]["solved"] = f"{len(solved)} of {len(found)}"
        rows[-1]["hidden nodes"] = solved and f"{mean(solved, 1)} ({min(solved)} to {max(solved)})"
    show(rows)


class Solution(NamedTuple):
    """The first network with all four answers right. Every slot counts, as in the paper."""

    evaluations: int
    hidden: int
    seconds: float


RIGHT: list[bool] = []


def watched(candidate: Candidate) -> float:
    RIGHT.append(candidate.metrics["accuracy"] == 1)
    return xor.closeness(candidate)


def ours(seed: int) -> Solution | None:
    RIGHT.clear()
    settings = xor.SETTINGS | {"seed": seed, "fitness": watched, "final_epochs": 0, "mlflow": False}
    with TemporaryDirectory() as workspace:
        began = monotonic()
        phylon.evolve(xor.XOR, workspace=workspace, callbacks=[lambda _: any(RIGHT)], **settings)
        seconds = monotonic() - began
        first = phylon.Workspace(workspace).sql(
            f"""SELECT {POPULATION} * generation + slot + 1 AS count,
                       json_array_length(spec, '$.nodes') - 1 AS hidden
                FROM population JOIN genomes ON hash = genome WHERE accuracy = 1 ORDER BY 1"""
        )
    return Solution(first[0]["count"], first[0]["hidden"], seconds) if first else None


def theirs(seed: int) -> Solution | None:
    import neat

    settings = ConfigParser()
    settings.read(Path(__file__).with_name("neat.cfg"))
    settings.read_dict({"DefaultGenome": THEIR_XOR})
    with TemporaryDirectory() as folder:
        with (path := Path(folder, "xor.cfg")).open("w") as file:
            settings.write(file)
        kinds = (neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet)
        config = neat.Config(*kinds, neat.DefaultStagnation, str(path))
    rows, tried, began = xor.XOR.to_numpy().tolist(), [], monotonic()

    def evaluate(genomes: list, config: object) -> None:
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            errors = [abs(network.activate([a, b])[0] - wanted) for a, b, wanted in rows]
            genome.fitness = 4 - sum(error**2 for error in errors)
            tried.append(len(genome.nodes) - 1 if max(errors) < 0.5 else None)

    population = neat.Population(config, seed=seed)
    for _ in range(xor.SETTINGS["generations"]):
        before = len(tried)
        population.run(evaluate, 1)
        for count, hidden in enumerate(tried[before:], before + 1):
            if hidden is not None:
                return Solution(count, hidden, monotonic() - began)
    return None


def against_neat_python() -> None:
    ours(len(XOR_SEEDS))  # loads the kernel
    pairs, rows = [(ours(seed), theirs(seed)) for seed in XOR_SEEDS], []
    for name, found in zip(("Phylon", "neat-python"), zip(*pairs, strict=True), strict=True):
        counts, hidden, seconds = zip(*filter(None, found), strict=True)
        rows.append(
            {
                "program": name,
                "solved": f"{len(counts)} of {len(found)}",
                "evaluations": f"{mean(counts)} ± {statistics.stdev(counts):,.0f}",
                "most": max(counts),
                "hidden nodes": mean(hidden, 2),
                "seconds": mean(seconds, 2),
            }
        )
    show(rows)


if __name__ == "__main__":
    PARTS = {"cascade": cascade, "xor": against_neat_python}
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
