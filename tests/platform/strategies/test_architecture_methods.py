"""The surveyed searches over architectures, each against its paper."""

import math
from itertools import product
from random import Random
from statistics import correlation, mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phylon
from helpers import query
from phylon.genomes.cells.space import CellSpace
from phylon.interfaces.jobs import Evaluation
from phylon.interfaces.spaces import Layer
from phylon.interfaces.strategy import Individual, Member
from phylon.strategies import nsga2
from phylon.strategies.autocnn import AutoCnn
from phylon.strategies.surrogates.controller import Controller
from phylon.strategies.surrogates.gaussian_process import Process
from phylon.strategies.surrogates.otmann import Profile

seeds = st.integers(0, 2**32)
CELLS = CellSpace()


def member(number, fitness, params=1):
    return Member(Individual(number, None, 0), Evaluation(number, fitness, params, {}))


def evolve(workspace, strategy, **settings):
    options = {"final_epochs": 0, "mlflow": False} | settings
    return phylon.evolve("toy", strategy=strategy, workspace=workspace, **options)


def chain(*layers):
    middle = [Layer(*layer, (at,)) for at, layer in enumerate(layers)]
    return Profile((Layer("input", "", 0, ()), *middle, Layer("output", "", 0, (len(layers),))))


@pytest.mark.parametrize(
    ("other", "distance"),
    [
        (("conv", "3x3", 10), 0),
        (("conv", "5x5", 10), 0.2 * 10),  # all its mass changes variant
        (("conv", "3x3", 15), 5 + 2 * 0.5),  # its spare mass is unmatched, and the terminals' too
    ],
)
def test_otmann_on_networks_of_one_layer(other, distance):
    assert chain(("conv", "3x3", 10)).distances([chain(other)]) == pytest.approx([distance])


def test_otmann_never_matches_a_convolution_with_a_pooling_layer():
    # Each terminal also moves, in 6 of its 18 path lengths.
    expected = 10 + 10 + 2 * 0.5 * 6 / 18
    found = chain(("conv", "3x3", 10)).distances([chain(("pool", "max", 10))])
    assert found == pytest.approx([expected])


@given(seeds)
def test_otmann_is_a_pseudo_metric(seed):
    rng = Random(seed)
    three = [Profile(CELLS.graph(CELLS.sample(rng))) for _ in range(3)]
    distances = np.array([each.distances(three) for each in three])
    np.testing.assert_allclose(distances.diagonal(), 0, atol=1e-9)
    np.testing.assert_allclose(distances, distances.T, atol=1e-9)
    assert distances[0, 2] <= distances[0, 1] + distances[1, 2] + 1e-9


def test_the_process_predicts_unseen_cells_and_avoids_what_is_pending():
    rng = Random(0)
    graphs = list(dict.fromkeys(CELLS.graph(CELLS.sample(rng)) for _ in range(90)))
    truth = np.array([sum(layer.kind == "conv" for layer in graph) - 2.0 for graph in graphs])
    known, new = [*map(Profile, graphs[:50])], [*map(Profile, graphs[50:])]
    process = Process(known, truth[:50])
    means, deviations = process.predict(new)
    assert correlation(means.tolist(), truth[50:].tolist()) > 0.9
    assert process.predict(known)[1].max() < deviations.mean()
    gains = process.improvements(new)
    best = gains.argmax()
    assert process.improvements(new, [new[best]])[best] < gains[best] / 2


def test_the_controllers_gradient_is_that_of_its_log_probability():
    rng = np.random.default_rng(0)
    decisions = [("op", [1, 1, 1]), ("input", [3, 1]), ("op", [1, 0, 2]), ("input", [1, 1, 1])]

    def episode(controller):
        controller.rng, steps = np.random.default_rng(1), []
        for kind, odds in decisions:
            controller.choose(steps, kind, odds)
        return steps

    episode(controller := Controller(rng))
    controller.arrays = {n: rng.normal(0, 0.3, a.shape) for n, a in controller.arrays.items()}
    gradients = controller.gradients([episode(controller)], [2.0])
    for name, array in controller.arrays.items():
        direction, sides = rng.normal(size=array.shape), []
        for step in (1e-6, -1e-6):
            moved = Controller(rng, controller.arrays | {name: array + step * direction})
            sides.append(2 * sum(math.log(each.chances[each.chosen]) for each in episode(moved)))
        slope = (sides[0] - sides[1]) / 2e-6
        assert (gradients[name] * direction).sum() == pytest.approx(slope, rel=1e-4, abs=1e-7)


def test_the_controller_learns_what_is_rewarded(workspace):
    evolve(workspace, "reinforce", generations=40, min_genes=8, max_genes=8)
    means = "SELECT avg(loss) FROM population WHERE generation BETWEEN ? AND ?"
    [(early,)], [(late,)] = query(workspace, means, 0, 4), query(workspace, means, 35, 39)
    assert late < early / 2


def test_pnas_grows_by_one_block_a_level(workspace):
    evolve(workspace, "pnas", generations=5, population=4)
    lengths = """SELECT DISTINCT born, (SELECT count(*) FROM genes WHERE genome = i.genome)
                 FROM individuals i ORDER BY 1"""
    assert query(workspace, lengths) == [(level, level + 1) for level in range(5)]


@pytest.mark.parametrize("strategy", ["pnas", "nasbot"])
def test_predictions_are_kept_apart_from_measurements(strategy, workspace):
    run = evolve(workspace, strategy, generations=4, population=4, min_genes=2, max_genes=6)
    predicted, measured = run.table("predictions"), run.table("population").set_index("individual")
    assert list(predicted["individual"]) == list(measured.index[measured["generation"] > 0])
    assert (predicted["predicted"].to_numpy() != measured["fitness"][predicted["individual"]]).all()
    assert measured["genome"].is_unique


def test_autocnn_never_loses_its_best():
    members, strategy = [member(n, n) for n in range(30)], AutoCnn(population=3)
    chosen = [strategy.survivors(members, Random(seed)) for seed in range(200)]
    assert all(members[-1] in each and members[0] not in each for each in chosen)
    assert mean(one.rank for each in chosen for one in each) > 20


@settings(max_examples=50)
@given(st.lists(st.tuples(st.none() | st.integers(0, 5), st.integers(1, 5)), min_size=1))
def test_fronts_are_what_peeling_the_undominated_gives(points):
    left = [member(n, *point) for n, point in enumerate(points)]

    def dominates(a, b):
        pairs = (a.rank, b.rank), (b.evaluation.params, a.evaluation.params)
        if -math.inf in (a.rank, b.rank):
            return a.rank > b.rank
        return all(x >= y for x, y in pairs) and any(x > y for x, y in pairs)

    for front in nsga2.fronts(left):
        expected = [b for b in left if not any(dominates(a, b) for a in left)]
        assert sorted(front, key=lambda each: each.individual.number) == expected
        left = [each for each in left if each not in expected]
    assert not left


def test_crowding_keeps_the_ends_and_then_the_loneliest():
    front = [
        member(n, *each) for n, each in enumerate([(0, 9), (1, 19), (2, 29), (8, 99), (9, 999)])
    ]
    assert [each.individual.number for each in nsga2.least_crowded(front)] == [4, 0, 3, 2, 1]


def test_the_front_of_nsga2_only_advances(workspace):
    evolve(workspace, "nsga2", generations=8, population=30)
    best = "SELECT fitness, params FROM population WHERE generation = ? AND niche = 'front 1'"
    first, last = query(workspace, best, 0), query(workspace, best, 7)
    assert set(first) != set(last)
    matched = {old for old, new in product(first, last) if new[0] >= old[0] and new[1] <= old[1]}
    assert matched == set(first)
