"""Sweeps in real processes: killed, interrupted, and several at once."""

import signal
import time
from random import Random

import pytest

import phylon
import toy
from helpers import PATIENCE_SECONDS, complete, count, kill, query, start, wait_until
from sweep_files import GRID, mlflow_runs, optuna_trials, record, toy_sweep, write

SLOW = GRID.replace('"toy"', '"pooled-toy"').replace("0.1, 0.3, 0.6", "0.1, 0.6")
SLOW = SLOW.replace("[settings]", "[settings]\njob_seconds = 0.03\nepoch_seconds = 0.2")
RUNS = [f"grid-t{trial}-s{seed}" for trial in range(4) for seed in range(2)]

# Both tests compare with one unbroken sweep, so they share a process.
pytestmark = pytest.mark.xdist_group("sweeps")


@pytest.fixture(scope="module")
def unbroken(new_workspace):
    folder = new_workspace()
    phylon.sweep(write(SLOW, folder / "sweep.toml"), workspace=folder)
    return folder


def assert_whole(workspace, unbroken):
    trials = optuna_trials(workspace, "grid")
    assert [trial[:2] for trial in trials] == [(number, "COMPLETE") for number in range(4)]
    assert len({str(params) for _, _, params, _ in trials}) == 4
    assert trials == optuna_trials(unbroken, "grid")
    assert [run[:2] for run in record(workspace)["runs"]] == [(name, "finished") for name in RUNS]
    assert mlflow_runs(workspace) == [
        ("grid", "FINISHED", None),
        *((name, "FINISHED", "grid") for name in RUNS),
    ]
    assert record(workspace) == record(unbroken)


def test_a_grid_killed_at_seeded_moments_ends_as_an_unbroken_one(workspace, unbroken):
    file, rng = write(SLOW), Random(4)
    (workspace / "optuna.db").unlink()
    moments = [
        lambda: any(workspace.glob("optuna.partial*")),  # Optuna is making its tables
        lambda: count(workspace, "population WHERE run = 'grid-t0-s1'"),  # in a search
        lambda: count(workspace, "runs WHERE trial = 1 AND stop_reason IS NOT NULL"),  # in a final
        lambda: count(workspace, "runs WHERE trial = 2 AND status = 'finished'"),  # between seeds
        lambda: count(workspace, "trials WHERE trial = 2 AND status = 'complete'"),  # and trials
        lambda: count(workspace, "trials WHERE trial = 3 AND status = 'complete'"),  # in mirroring
    ]
    for moment in moments:
        process = start(workspace, "sweep", file, "--workers", rng.randint(1, 3))
        wait_until(moment, process)
        time.sleep(rng.random() / 50)
        kill(process)
    complete(workspace, "sweep", file)

    assert_whole(workspace, unbroken)
    assert count(workspace, "evaluations") == count(unbroken, "evaluations")


def test_four_processes_share_a_grid_and_run_each_point_once(unbroken, empty):
    workspace, file = empty, write(SLOW)  # they also race to make the three stores
    processes = [start(workspace, "sweep", file, "--workers", 1) for _ in range(4)]
    said = [process.communicate(timeout=PATIENCE_SECONDS) for process in processes]

    assert [process.returncode for process in processes] == [0] * 4, said
    assert_whole(workspace, unbroken)
    started = [errors.count("\nTrial ") for _, errors in said]
    assert sum(started) == 8
    assert max(started) < 8
    assert len({output for output, _ in said}) == 1


def test_a_waiting_process_takes_over_from_one_that_dies(workspace):
    text = SLOW.replace("seeds = [0, 1]", "trials = 1").replace("0.03", "0.03\nmlflow = false")
    file = write(text.replace("generations = 3", "generations = 40"))
    first = start(workspace, "sweep", file)
    wait_until(lambda: count(workspace, "population"), first)
    first.suspend()
    second = start(workspace, "sweep", file)
    # It may be the first's last act to hold the database, which the kill frees as well.
    wait_until(lambda: second.cpu_percent(0.3) == 0, second)
    kill(first)
    second.communicate(timeout=PATIENCE_SECONDS)

    assert second.returncode == 0
    assert query(workspace, "SELECT name, status FROM runs") == [("grid-t0-s0", "finished")]
    assert count(workspace, "generations") == 40


def test_an_interrupt_prints_the_command_that_continues(workspace):
    file = write(SLOW)
    process = start(workspace, "sweep", file)
    wait_until(lambda: toy.ledger("end"), process)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)

    assert process.returncode == 130
    assert errors.endswith(f"phylon sweep {file} --workspace {workspace}\n")
    assert query(workspace, "SELECT status FROM trials") == [("running",)]


def test_tpe_that_is_cut_off_chooses_as_an_unbroken_one(new_workspace):
    space = {"elitism": {"low": 0, "high": 1}, "population": {"low": 3, "high": 9}}
    file = toy_sweep(space, sampler="tpe", trials=12)
    whole, broken = new_workspace(), new_workspace()
    phylon.sweep(file, workspace=whole)

    def interrupt(progress):
        if progress.run == "s-t9-s0":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        phylon.sweep(file, workspace=broken, progress=interrupt)
    phylon.sweep(file, workspace=broken)
    assert record(broken) == record(whole)
