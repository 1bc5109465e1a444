"""Each method against its paper, since repeatable is not the same as right."""

from statistics import mean

import pytest

import phylon
from helpers import query
from phylon.interfaces.jobs import Evaluation
from phylon.strategies.sdag import Sdag


def result(loss, std=1.0, params=100):
    return Evaluation(0, None if loss is None else -loss, params, {"loss_std": std})


def evolve(workspace, **settings):
    return phylon.evolve("toy", workspace=workspace, final_epochs=0, mlflow=False, **settings)


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (result(1.0, 9.0, 900), result(1.25, 1.0, 1)),  # the gap in means just reaches the slack
        (result(1.2, 1.0, 900), result(1.0, 1.125, 1)),  # or else the gap in deviations does
        (result(1.2, 1.1, 99), result(1.0, 1.0, 100)),  # or else the smaller network wins
        (result(99.0, 99.0, 900), result(None, params=1)),
    ],
)
def test_the_slack_tournament(winner, loser):
    sdag = Sdag(mean_slack=0.25, std_slack=0.125)
    assert sdag.beats(winner, loser)
    assert not sdag.beats(loser, winner)


def test_without_slack_a_tie_still_goes_to_the_smaller_network():
    assert Sdag(mean_slack=0, std_slack=0).beats(result(1.0, params=1), result(1.0, params=2))


def test_sdag_copies_the_floor_of_the_elite_share_and_crosses_the_rest(workspace):
    evolve(workspace, population=100, elitism=0.29, mutation_probability=0, generations=2)
    assert query(
        workspace,
        """SELECT age, operator, count(*) FROM population JOIN individuals USING (run, individual)
           WHERE generation = 1 GROUP BY 1, 2""",
    ) == [(0, "crossover", 71), (1, "random", 29)]
    roles = "SELECT role, count(*) FROM lineage GROUP BY 1"
    assert query(workspace, roles) == [("inner", 71), ("outer", 71)]


def test_a_mutated_elite_is_a_new_individual(workspace):
    evolve(workspace, population=10, elitism=1, mutation_probability=1, generations=3)
    assert query(workspace, "SELECT max(age) FROM population") == [(0,)]
    assert query(workspace, "SELECT DISTINCT operator, role FROM lineage") == [
        ("mutation", "parent")
    ]


def test_aging_drops_the_oldest_and_mutates_the_best_of_its_sample(workspace):
    evolve(
        workspace,
        strategy="aging",
        population=5,
        children_per_generation=2,
        sample_size=500,
        generations=6,
    )
    for generation in range(1, 6):
        queue = "SELECT individual, fitness FROM population WHERE generation = ? ORDER BY slot"
        before, after = (
            dict(query(workspace, queue, generation - 1)),
            query(workspace, queue, generation),
        )
        assert [number for number, _ in after] == list(range(2 * generation, 2 * generation + 5))
        parents = query(workspace, "SELECT parent FROM lineage WHERE generation = ?", generation)
        assert [before[parent] for (parent,) in parents] == [max(before.values())] * 2
    assert query(workspace, "SELECT count(*), max(step) FROM mutations") == [(10, 0)]


@pytest.mark.parametrize(("strategy", "generations"), [("sdag", 30), ("aging", 59)])
def test_evolution_beats_random_search_at_an_equal_budget(workspace, strategy, generations):
    def best(strategy, generations):
        runs = [
            evolve(workspace, strategy=strategy, generations=generations, seed=s) for s in range(4)
        ]
        return mean(run.summary()["champion"]["fitness"] for run in runs)

    assert best(strategy, generations) > best("random", 30) + 1
