"""`greedy` on images, with real networks."""

import shutil
from collections import defaultdict
from itertools import groupby
from random import Random
from types import SimpleNamespace

import pytest

import phylon
from helpers import (
    SLOWLY,
    TINY_GREEDY,
    complete,
    count,
    history,
    kill,
    query,
    set_flags,
    start,
    wait_until,
)
from phylon.config.plan import Plan
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.operators import BlockChoices
from phylon.genomes.blocks.size import Shape, Size
from phylon.genomes.blocks.space import BlockSpace
from phylon.interfaces.jobs import Evaluation, Job
from phylon.interfaces.strategy import Individual, Member
from phylon.strategies.greedy_images import PAST_CAP, GreedyImages, State, winner

pytestmark = pytest.mark.xdist_group("greedy-images")

SETTINGS = TINY_GREEDY | {"final_epochs": 3, "final_images": 400, "mlflow": False}
GENERATIONS = 7
CAP = 13_000  # the first network fits, and its first growth does not
NO_CAPS = Size(10**9, 10**12, 10**9, 200)
CHOICES = BlockChoices.model_validate(
    {name: own for name, own in GreedyImages.implies.items() if name in BlockChoices.model_fields}
)
PHASES = "SELECT phase FROM generations WHERE run = 'run' ORDER BY generation"


def evolve(workspace, name="run", data="digits", **settings):
    return phylon.evolve(data, name=name, workspace=workspace, workers=1, **SETTINGS | settings)


def phases(workspace):
    """Those in a row count once."""
    return [phase for (phase,), _ in groupby(query(workspace, PHASES))]


@pytest.fixture(scope="module")
def unbroken(new_workspace):
    workspace = new_workspace()
    evolve(workspace, generations=GENERATIONS)
    return workspace


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


@pytest.mark.parametrize(
    ("lost", "savings", "slot"),
    [
        ([3, 1, 2], [1, 1, 1], 1),
        ([2, 3, 9], [1, 2, 3], 1),
        ([0, 0], [1, 2], 1),
        ([1, -1], [9, 1], 1),
    ],
    ids=["equal savings", "loss for the saving", "a tie", "a gain"],
)
def test_the_winner(lost, savings, slot):
    assert winner(lost, savings) == slot


def test_weights_descend_unbroken_from_the_starter_to_a_larger_champion(unbroken):
    run = phylon.Workspace(unbroken).run("run")
    ancestors, champion = run.lineage(), run.summary()["champion"]
    assert sorted(row["born"] for row in ancestors) == list(range(champion["born"] + 1))
    assert [row["operator"] for row in ancestors if not row["parents"]] == ["starter"]
    [(fitness, params)] = query(unbroken, "SELECT fitness, params FROM population LIMIT 1")
    assert champion["fitness"] > fitness
    assert champion["params"] > params


def test_one_child_grows_and_then_distinct_children_of_one_parent_are_pruned(unbroken):
    assert phases(unbroken)[:4] == ["learning", "growing", "pruning", "growing"]
    sizes = query(
        unbroken,
        """SELECT phase, count(*), count(DISTINCT genome), count(DISTINCT parent)
        FROM lineage JOIN individuals USING (run, operator) JOIN generations g USING (run)
        WHERE individual = child AND g.generation = born GROUP BY born""",
    )
    for phase, children, genomes, parents in sizes:
        assert (children == 1, genomes, parents) == (phase == "growing", children, 1)


def test_under_a_cap_it_grows_past_it_and_is_pruned_back_before_it_contends(workspace):
    evolve(workspace, max_params=CAP, final_epochs=0)
    trained = count(workspace, "generations WHERE phase IN ('learning', 'growing')")
    assert trained == 4 < count(workspace, "generations")
    assert phases(workspace)[:4] == ["learning", "growing_past_cap", "pruning_to_cap", "learning"]
    rows = query(
        workspace, "SELECT phase, params FROM population JOIN generations USING (run, generation)"
    )
    assert all(CAP < params <= 1.75 * CAP for phase, params in rows if phase == "growing_past_cap")
    assert all(params <= CAP for phase, params in rows if phase == "learning")
    assert phylon.Workspace(workspace).run("run").summary()["champion"]["params"] <= CAP
    assert count(workspace, "evaluations WHERE status = 'failed'") == 0


@pytest.mark.parametrize(("is_control", "narrowed"), [(False, {2}), (True, {0, 1, 2})])
def test_pruning_takes_from_the_layer_that_matters_least(is_control, narrowed):
    def genome(depths):
        return BlockDag(tuple(Block("conv", (at,), 3, own) for at, own in enumerate(depths, -1)))

    def result(genome):
        """The last layer saves least, but is worth far less."""
        first, second, last = (block.depth for block in genome.blocks)
        return Evaluation(0, first + second + last / 10, None, {})

    wide, found = genome([32] * 3), set()
    space = BlockSpace(BlockChoices(), Shape(32, 8, 8), 2, Size(15_000, 10**9, 10**9, 99))
    for seed in range(20):
        search = SimpleNamespace(
            generation=1,
            space=space,
            rng=Random(seed),
            population=[Member(Individual(0, wide, 0), result(wide))],
            birth=lambda genome, *_: Individual(1, genome, 1),
            evaluate=lambda jobs: [result(job.genome) for job in jobs],
        )
        made = GreedyImages(random_fitness=is_control).step(State(), search)
        blocks = made.members[made.state.parent].individual.genome.blocks
        found.add([block.depth for block in blocks].index(24))
    assert found == narrowed


def simulated(caps, seconds, slowdown=lambda now: 1, rounds=1, examples=45_000):
    """One round on CIFAR-10's shapes. It gives each phase's jobs, and the time at its end."""
    space = BlockSpace(CHOICES, Shape(3, 32, 32), 10, NO_CAPS._replace(**caps), examples)
    now, state, jobs, ends = 0.0, None, defaultdict(list), {}

    def needed(job):
        return slowdown(now) * space.measure(job.genome).cost * job.options["images"] / 36e9

    def evaluate(given):
        nonlocal now
        made.extend(given)
        now += sum(map(needed, given))
        return [Evaluation(0, space.measure(job.genome).params, None, {}) for job in given]

    search = SimpleNamespace(space=space, rng=Random(0), ancestors=(), generation=0)
    search.birth, search.evaluate = lambda genome, *_: Individual(1, genome, 1), evaluate
    search.share_of_time = lambda job: needed(job) / (seconds - now)
    while len(jobs["learning"]) <= rounds:
        made = []
        generation = GreedyImages().step(state, search)
        state, search.population = generation.state, generation.members
        jobs[generation.phase] += made
        ends[generation.phase] = now
        search.generation += 1
    return jobs, ends


@pytest.mark.parametrize(
    ("caps", "seconds", "parts"),
    [
        ({"params": 50_000}, 100, 0),
        ({"params": 50_000}, 300, 4),
        ({"madds": 5_000_000}, 720, 0),
        ({"madds": 5_000_000}, 2400, 4),
    ],
    ids=str,
)
def test_it_grows_past_a_cap_only_if_there_is_time_for_a_long_training(caps, seconds, parts):
    jobs, _ = simulated(caps, seconds)
    assert (len(jobs["growing_past_cap"]), len(jobs["learning_past_cap"])) == (bool(parts), parts)
    assert (jobs["learning"][1].options["images"] == 8 * 45_000) == (not parts)


def test_a_small_data_set_needs_only_the_time_that_its_round_takes():
    jobs, _ = simulated({"params": 50_000}, 50, examples=1000)
    assert [job.options["images"] for job in jobs["learning_past_cap"]] == [12_000] * 4


@pytest.mark.parametrize("factor", [0.5, 1, 3])
def test_the_long_training_takes_its_share_of_the_time_though_the_speed_changes(factor):
    jobs, ends = simulated({"params": 50_000}, 300, lambda now: factor if now > 60 else 1)
    most = 0.56 if factor <= 1 else 0.75
    assert 0.45 < ends["learning_past_cap"] / 300 < most
    cycle = [end for job in jobs["learning_past_cap"] for end in job.options["part"]]
    assert cycle == pytest.approx([0, 0.175, 0.175, 0.35, 0.35, 0.525, 0.525, 0.7])


def test_a_second_round_ends_its_cycle_before_it_competes_with_the_first():
    jobs, _ = simulated({"params": 50_000}, 1500, rounds=2)
    _, first, second = (job.options["images"] for job in jobs["learning"])
    parts = sum(job.options["images"] for job in jobs["learning_past_cap"][4:])
    assert first < 10_000
    assert second / (parts + second) == pytest.approx(0.3, abs=0.01)


def test_with_time_it_trains_long_past_the_cap_and_is_then_fine_tuned(workspace, caplog):
    caplog.set_level("INFO", "phylon")
    run = evolve(workspace, max_params=CAP, time=3600, generations=3, final_epochs=0)
    assert "learning_past_cap #2: fitness" in caplog.text
    assert "before any child was judged" in caplog.text
    run = phylon.resume("run", workspace=workspace, workers=1, generations=20)
    assert phases(workspace)[:5] == ["learning", *PAST_CAP, "learning"]
    rows = query(
        workspace, "SELECT phase, loss FROM population JOIN generations USING (run, generation)"
    )
    first, second, *_ = (loss for phase, loss in rows if phase == "learning")
    assert second < first / 2
    assert run.summary()["champion"]["params"] <= CAP


def test_a_childs_training_is_timed_as_a_share_of_a_final_epoch():
    family = Plan.make("cnn", "digits", {}).family
    job = Job(family.space.starter(64), 0, {"images": 10 * family.space.examples})
    assert family.children.epoch_cost(job) == pytest.approx(10 * family.final.cost(job), rel=0.01)


def test_killed_and_then_extended_equals_uninterrupted(unbroken, workspace):
    settings = SETTINGS | {"generations": GENERATIONS - 1, "final_threads": 1}
    flags = ["--name", "run", *set_flags(**settings)]
    process = start(workspace, "evolve", "digits", *flags, **SLOWLY)
    wait_until(lambda: count(workspace, "evaluations") > 1, process)
    kill(process)
    assert count(workspace, "generations") < GENERATIONS - 1
    complete(workspace, "resume", "--generations", GENERATIONS, "--workers", 2)
    assert history(workspace) == history(unbroken)
    [model] = (workspace / "artifacts").iterdir()
    assert model.read_bytes() == (unbroken / "artifacts" / model.name).read_bytes()


def test_another_run_takes_the_weights_only_for_the_same_training_images(copy, caplog):
    def first_loss(name, **settings):
        settings |= {"generations": 1, "final_epochs": 0, "trial_images": 1}
        phylon.evolve(from_run="run", name=name, workspace=copy, **settings)
        return query(copy, "SELECT loss FROM population WHERE run = ?", name)[0][0]

    same = first_loss("same")
    assert "new weights" not in caplog.text
    assert same < first_loss("other", split_seed=1) / 2
    assert "new weights" in caplog.text


def test_retraining_goes_on_from_the_model_and_keeps_the_caps_of_its_search(copy):
    before = phylon.Workspace(copy).run("run").summary()
    still = {"final_learning_rate": 1e-9, "final_muon_rate": 0}
    after = phylon.train("run", workspace=copy, epochs=1, **still).summary()
    assert after["valid"]["loss"] == pytest.approx(before["valid"]["loss"], rel=0.1)
    assert after["settings"]["max_params"] == 20_000_000


def test_with_no_phases_the_starter_gets_the_final_training(copy):
    summary = evolve(copy, "plain", phases=0).summary()
    assert (summary["generations"], summary["stop_reason"]) == (1, "convergence")
    assert summary["model"]["epochs"] == 3
