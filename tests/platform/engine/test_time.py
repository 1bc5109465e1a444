"""A run ends on time when speeds change. The clock is one that only the toy's work advances."""

import json
import shutil
from itertools import pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import phylon
import toy
from helpers import count, query
from phylon.interfaces.jobs import Job
from phylon.interfaces.schedule import Schedule
from phylon.interfaces.strategy import Generation, Strategy
from phylon.reports import tree
from phylon.strategies.common import founders, scored
from phylon.tracking.mirror import Mirror

SETTINGS = {"name": "run", "strategy": "random", "population": 4, "mlflow": False}
SETTINGS |= {"job_seconds": 1, "epoch_seconds": 10, "epoch_steps": 100, "final_share": 0.7}
SHARES = []


def evolve(workspace, **settings):
    return phylon.evolve("toy", workspace=workspace, **SETTINGS | settings)


def decisions(workspace):
    return json.loads(query(workspace, "SELECT schedule FROM core_finals")[0][0])


def model_of(workspace):
    [(name,)] = query(workspace, "SELECT artifact FROM evaluations WHERE artifact IS NOT NULL")
    return (workspace / "artifacts" / name).read_bytes()


@pytest.mark.parametrize(("moment", "factor"), [(0, 1), *product([0.1, 0.5, 0.9], [0.5, 2, 3])])
@pytest.mark.parametrize("time", [100, 600])
def test_a_run_ends_on_time_though_the_speed_changes(
    tmp_path, clock, monkeypatch, time, moment, factor
):
    monkeypatch.setattr(toy, "slowdown", lambda: factor if clock[0] > moment * time else 1)
    assert evolve(tmp_path, time=time).summary()["stop_reason"] == "time"
    assert clock[0] == pytest.approx(time, rel=0.01)


def test_reading_the_data_and_closing_the_run_are_within_the_time(workspace, clock, monkeypatch):
    def slow(function, seconds):
        return lambda *given, **more: (toy.time.sleep(seconds), function(*given, **more))[1]

    monkeypatch.setattr(toy.ToySource, "__init__", slow(toy.ToySource.__init__, 50))
    monkeypatch.setattr(Mirror, "_copy_page", slow(Mirror._copy_page, 20))
    monkeypatch.setattr(tree, "data", slow(tree.data, 30))
    evolve(workspace, time=600, mlflow=True)
    assert clock[0] == pytest.approx(600, rel=0.01)


@pytest.mark.parametrize(("job_seconds", "is_begun"), [(4, True), (20, False)])
def test_the_speed_of_an_epoch_says_whether_the_second_generation_fits(
    tmp_path, clock, monkeypatch, job_seconds, is_begun
):
    """The first generation's own time includes the start-up, and is not used."""
    monkeypatch.setattr(toy.ToyRunner, "epoch_cost", lambda *_: job_seconds / 10)
    evolve(tmp_path, time=400, job_seconds=job_seconds, generations=2)
    assert (count(tmp_path, "evaluations WHERE artifact IS NULL") > 5) == is_begun


class Unfinished(Strategy[None]):
    """Its generations 1 to 3 are of no use without the fourth."""

    unfinished_phases = ("middle",)
    population: int = 1

    def step(self, state: None, search):
        members = scored(search, founders(search, 1))
        SHARES.append(search.share_of_time(Job(members[0].individual.genome, 0)))
        return Generation(members, None, phase="middle" if 1 <= search.generation <= 3 else "end")


def test_time_stops_no_search_in_an_unfinished_phase(tmp_path, clock, monkeypatch):
    """The search's share is over in generation 2."""
    monkeypatch.setattr(toy.ToyRunner, "epoch_cost", lambda *_: 2)
    monkeypatch.setattr(toy, "slowdown", lambda: 2 if 70 < clock[0] < 200 else 1)
    SHARES.clear()
    summary = evolve(tmp_path, time=400, job_seconds=30, strategy=Unfinished).summary()
    assert (summary["generations"], summary["stop_reason"]) == (5, "time")
    assert clock[0] == pytest.approx(400, rel=0.01)
    assert SHARES[0] == 0  # there is no champion to time
    assert 20 / 400 < SHARES[1] < 40 / 400 < SHARES[2]


def test_on_the_command_line_the_time_counts_from_the_start(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("phylon.utils.clock._command_start", -40.0)
    evolve(tmp_path, time=100)
    assert clock[0] == pytest.approx(60, abs=1)


def test_a_model_of_a_fraction_of_an_epoch_is_trained_again_for_one(tmp_path):
    run = phylon.evolve("iris", workspace=tmp_path, time=0.001, mlflow=False)
    assert run.summary()["model"]["epochs"] < 0.5
    assert phylon.train(run).summary()["model"]["epochs"] == 1


def test_a_training_whose_time_is_up_still_lowers_its_rate(tmp_path, clock):
    def suspend(progress):
        clock[0] += 1000 * (progress.phase == "final" and progress.fraction > 0.5 > clock[0] / 2000)

    evolve(tmp_path, time=600, progress=suspend)
    start, end = next((start, end) for start, end in decisions(tmp_path) if end < 35)
    assert 0.02 * start < end - start < 0.1 * start


@pytest.mark.parametrize("loses_snapshots", [False, True])
def test_a_resume_keeps_each_decision_and_the_decisions_give_the_model(
    tmp_path, clock, monkeypatch, loses_snapshots
):
    def interrupt(progress):
        if progress.phase == "final" and progress.fraction > 0.6:
            raise KeyboardInterrupt

    monkeypatch.setattr(toy, "slowdown", lambda: 1 + clock[0] / 600)
    with pytest.raises(KeyboardInterrupt):
        evolve(tmp_path, time=600, progress=interrupt)
    committed = decisions(tmp_path)
    assert len({end for _, end in committed}) > 3
    if loses_snapshots:
        shutil.rmtree(tmp_path / "snapshots")
    run = phylon.resume(workspace=tmp_path)
    assert decisions(tmp_path)[: len(committed)] == committed != decisions(tmp_path)
    assert loses_snapshots or run.summary()["seconds"] == pytest.approx(600, rel=0.01)

    # Trained again in one piece, from the stored decisions alone.
    model = model_of(tmp_path)
    shutil.rmtree(tmp_path / "artifacts")
    phylon.resume(workspace=tmp_path)
    assert [path.read_bytes() for path in (tmp_path / "artifacts").iterdir()] == [model]
    assert count(tmp_path, "results WHERE final_number > 0") == 0


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("diabetes", {"family": "graph"}),
        ("diabetes", {"family": "dense", "folds": 2}),
        ("digits", {"start_depth": 8, "trial_images": 100, "final_batch_size": 400}),
    ],
)
def test_a_real_training_in_stages_equals_its_replay(tmp_path, monkeypatch, data, settings):
    """Each reading of this clock takes a while, and ever longer, so the training is cut short."""
    readings = iter(range(10**9))
    monkeypatch.setattr("phylon.utils.clock.monotonic", lambda: next(readings) ** 1.3 / 20)
    monkeypatch.setattr("phylon_trainers.graph.fitting.SLICE_WORK", 2000)
    monkeypatch.setattr("phylon_trainers.dense.training.SLICE_COST", 0)
    monkeypatch.setattr("phylon_trainers.dense.threads.ROUND_SECONDS", 0)
    monkeypatch.setattr("phylon_trainers.cnn.runners.CnnRunner.in_process", True)
    time = 850 if data == "diabetes" else 80
    phylon.evolve(data, workspace=tmp_path, time=time, generations=1, mlflow=False, **settings)
    assert len({end for _, end in decisions(tmp_path)}) > 3
    model = model_of(tmp_path)
    shutil.rmtree(tmp_path / "artifacts")
    phylon.resume(workspace=tmp_path)
    assert [path.read_bytes() for path in (tmp_path / "artifacts").iterdir()] == [model]


@given(
    st.integers(1, 500),
    st.floats(1, 50),
    st.lists(st.tuples(st.floats(0, 1), st.floats(0.01, 20)), max_size=5),
)
def test_a_decision_changes_no_earlier_step_and_the_rate_never_jumps(epoch_steps, first, changes):
    schedule, step = Schedule.lasting(first), 0
    for share, more in changes:
        before = schedule.in_steps(epoch_steps)
        step += int(share * (before.end - 1 - step))
        done = step / before.end * schedule.end
        schedule = Schedule([*schedule.decisions, [done, done + more]])
        after = schedule.in_steps(epoch_steps)
        assert after.decisions[-1][0] == step
        assert [after.progress(at) for at in (0, step / 2, step)] == [
            before.progress(at) for at in (0, step / 2, step)
        ]
    steps = schedule.in_steps(epoch_steps)
    points = [steps.progress(steps.end * part / 20) for part in range(21)]
    assert (points[0], points[-1]) == (0, pytest.approx(1))
    assert all(low < high for low, high in pairwise(points))
