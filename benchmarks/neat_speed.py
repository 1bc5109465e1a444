"""The time to solve XOR and CartPole, beside neat-python, and the time of one call of a network.

pip install neat-python
python benchmarks/neat_speed.py [xor] [cartpole] [call]

Both programs have started their worker processes before the clock does, and it stops with the
generation that solves the task.
"""

import statistics
import sys
import timeit
from configparser import ConfigParser
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

import gymnasium
import neat
import numpy as np
from common import mean, show

from phylon.api.driver import Driver
from phylon.config.plan import Plan, on_disk
from phylon.executors.pool import Pool
from phylon.extending import NetworkProblem
from phylon.genomes.nodes import operators
from phylon.store.store import Store
from phylon_trainers.control import kernel

SEEDS, POPULATION, GENERATIONS = range(20), 150, 200
# Where the settings of neat-python's own XOR example differ from neat.cfg.
THEIR_XOR = {"num_inputs": 2, "activation_default": "sigmoid", "activation_options": "sigmoid"}
THEIR_XOR |= {"activation_mutate_rate": 0, "conn_delete_prob": 0.5, "node_delete_prob": 0.2}
THEIR_XOR |= {"bias_mutate_power": 0.5, "bias_replace_rate": 0.1, "weight_mutate_power": 0.5}
THEIR_XOR |= {"weight_mutate_rate": 0.8, "weight_replace_rate": 0.1}
THEIR_CARTPOLE = THEIR_XOR | {"num_inputs": 4}
# The fastest of six variants on XOR, with other seeds.
TUNED = {"conn_delete_prob": 0, "node_delete_prob": 0, "weight_mutate_power": 1.5}
TUNED |= {"bias_mutate_power": 1.5, "compatibility_weight_coefficient": 0.2}


class Attempt(NamedTuple):
    seconds: float
    networks: int
    is_solved: bool


def xor_fitness(answer) -> float:
    """That of neat-python's example, but 4 once all four answers are right."""
    errors = [abs(answer([a, b])[0] - (a ^ b)) for a in (0, 1) for b in (0, 1)]
    return 4 if max(errors) < 0.5 else 4 - sum(error**2 for error in errors)


class Xor(NetworkProblem):
    inputs: int = 2
    outputs: int = 1
    output_activation: str = "sigmoid"
    deterministic: bool = True
    goal: float = 4

    def evaluate(self, network, job):
        return xor_fitness(network)


def ours(data, driver: Driver, mlflow: bool, seed: int) -> Attempt:
    ends, settings = [], {"seed": seed, "generations": GENERATIONS, "mlflow": mlflow}
    driver.callbacks, began = [lambda _: ends.append(monotonic())], monotonic()
    plan = Plan.make("control", on_disk(data, Path()), settings | {"final_epochs": 0})
    row = driver.store.run(driver.start(plan, None, began).name)
    networks = row.settings["population"] * len(ends)
    return Attempt(ends[-1] - began, networks, row.stop_reason == "goal")


def their_config(changes: dict) -> neat.Config:
    settings = ConfigParser()
    settings.read(Path(__file__).with_name("neat.cfg"))
    settings.read_dict({"DefaultGenome": changes})
    with TemporaryDirectory() as folder:
        with (path := Path(folder, "neat.cfg")).open("w") as file:
            settings.write(file)
        kinds = (neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet)
        return neat.Config(*kinds, neat.DefaultStagnation, str(path))


def theirs(changes: dict, is_solved, seed: int) -> Attempt:
    """`is_solved` scores a generation's genomes."""
    config, solved, state = their_config(changes), [], {"rng": Random(seed), "bar": -np.inf}
    began, population = monotonic(), neat.Population(config, seed=seed)

    def evaluate(genomes: list, config: neat.Config) -> None:
        if is_solved([genome for _, genome in genomes], config, state):
            solved.append(monotonic() - began)

    for generation in range(1, GENERATIONS + 1):
        population.run(evaluate, 1)
        if solved:
            return Attempt(solved[0], POPULATION * generation, True)
    return Attempt(monotonic() - began, POPULATION * GENERATIONS, False)


def their_xor(genomes: list, config: neat.Config, state: dict) -> bool:
    """On one core: sending such short jobs to a second makes it slower."""
    for genome in genomes:
        genome.fitness = xor_fitness(neat.nn.FeedForwardNetwork.create(genome, config).activate)
    return any(genome.fitness == 4 for genome in genomes)


@cache
def cartpole_env():
    return gymnasium.make("CartPole-v1", disable_env_checker=True)


def cartpole_rewards(seeds: list[int], bar: float, network) -> list[int]:
    """With Phylon's rule for dropping a network that is behind the champion."""
    env, found = cartpole_env(), []
    for seed in seeds:
        (seen, _), steps, is_over = env.reset(seed=seed), 0, False
        while not is_over:
            seen, _, has_fallen, is_cut_off, _ = env.step(
                int(network.activate(seen.tolist())[0] > 0.5)
            )
            steps, is_over = steps + 1, has_fallen or is_cut_off
        found.append(steps)
        if not len(found) % 10 and np.mean(found) + 2 * np.std(found) / len(found) ** 0.5 <= bar:
            break
    return found


@cache
def cartpole_envs():
    return gymnasium.make_vec("CartPole-v1", 100)


def vectorised_rewards(seeds: list[int], bar: float, network) -> list[int]:
    """All 100 episodes at once, in the vectorised environment that Phylon validates in."""
    envs, steps, is_playing = cartpole_envs(), np.zeros(100, int), np.ones(100, bool)
    seen, _ = envs.reset(seed=seeds[0])
    while is_playing.any():
        actions = np.zeros(100, int)
        actions[is_playing] = [network.activate(row)[0] > 0.5 for row in seen[is_playing].tolist()]
        seen, _, has_fallen, is_cut_off, _ = envs.step(actions)
        steps += is_playing
        is_playing &= ~(has_fallen | is_cut_off)
    return steps.tolist()


def their_cartpole(pool, validation, genomes: list, config: neat.Config, state: dict) -> bool:
    """With Phylon's episodes, its two contenders and its rule for stopping, on both cores."""
    networks = [neat.nn.FeedForwardNetwork.create(genome, config) for genome in genomes]
    play = partial(cartpole_rewards, [100 + state["rng"].getrandbits(30) for _ in range(2)], 0)
    for genome, rewards in zip(genomes, pool.map(play, networks), strict=True):
        genome.fitness = statistics.fmean(rewards)
    best = sorted(range(len(genomes)), key=lambda at: -genomes[at].fitness)[:2]
    validate = partial(validation, list(range(100)), state["bar"])
    whole = [each for each in pool.map(validate, [networks[at] for at in best]) if len(each) == 100]
    state["bar"] = max([state["bar"], *map(np.mean, whole)])
    return any(np.mean(each) - 2 * np.std(each) * 0.02**0.5 >= 475 for each in whole)


def compare(data, changes: dict, is_solved, others: dict) -> None:
    with (
        TemporaryDirectory() as folder,
        closing(Pool()) as pool,
        Driver(Store(Path(folder), create=True), pool, None) as driver,
    ):
        programs = {
            "neat-python": partial(theirs, changes, is_solved),
            "neat-python, tuned": partial(theirs, changes | TUNED, is_solved),
            **others,
            "Phylon": partial(ours, data, driver, True),
            "Phylon, `mlflow=false`": partial(ours, data, driver, False),
        }
        for solve in programs.values():
            solve(len(SEEDS))  # starts the workers, and makes MLflow's tables
        found = [[solve(seed) for solve in programs.values()] for seed in SEEDS]
    rows = []
    for name, own in zip(programs, zip(*found, strict=True), strict=True):
        seconds, networks, _ = zip(*(each for each in own if each.is_solved), strict=True)
        rows.append({"program": name, "solved": f"{len(seconds)} of {len(own)}"})
        rows[-1] |= {"networks": mean(networks), "seconds": mean(seconds, 2)}
        rows[-1]["with the unsolved"] = mean([each.seconds for each in own], 2)
        rows[-1]["µs for a network"] = f"{1e6 * sum(seconds) / sum(networks):,.0f}"
    show(rows)


def xor() -> None:
    compare(Xor, THEIR_XOR, their_xor, {})


def cartpole() -> None:
    with get_context("fork").Pool() as pool:
        plain = partial(their_cartpole, pool, cartpole_rewards)
        vectorised = partial(their_cartpole, pool, vectorised_rewards)
        others = {"neat-python, vectorised": partial(theirs, THEIR_CARTPOLE, vectorised)}
        compare("gym:CartPole-v1", THEIR_CARTPOLE, plain, others)


def call() -> None:
    """The same network in both, with tanh nodes."""
    rows, rng = [], Random(0)
    for inputs, outputs, hidden in ((2, 1, 0), (2, 1, 1), (8, 4, 10)):
        wiring = operators.perceptron(inputs, outputs, 0.1, rng)
        for _ in range(hidden):
            wiring, _ = operators.split_connection(wiring, rng, spare_bias=True)
        genome = replace(wiring, activation="tanh").genome()
        network = kernel.network(genome, wiring.to_bytes(), {"activation": "tanh"})
        nodes = [
            (at, neat.activations.tanh_activation, sum, 0.1, 1.0, [(s, 0.1) for s in own if s])
            for at, own in enumerate(genome.nodes, inputs + 1)
        ]
        last = [node[0] for node in nodes[-outputs:]]
        other = neat.nn.FeedForwardNetwork(list(range(1, inputs + 1)), last, nodes)
        rows.append({"connections": genome.connections})
        for name, function in (("Phylon", network), ("neat-python", other.activate)):
            best = min(timeit.repeat(partial(function, [0.5] * inputs), number=20_000, repeat=7))
            rows[-1][f"{name}, µs"] = f"{best / 0.02:.2f}"
    show(rows)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (xor, cartpole, call)}
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
