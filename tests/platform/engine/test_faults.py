"""Faults of the machine and of the servers. Each must end with nothing lost or doubled."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import phylon
import toy
from helpers import (
    PATIENCE_SECONDS,
    SERVED,
    STARTED,
    complete,
    count,
    environment,
    forked,
    history,
    outside_connection,
    query,
    set_flags,
    start,
    using,
    wait_until,
)
from phylon.errors import OutageError
from phylon.store.run_store import RunStore
from sweep_files import GRID, record, write

SETTINGS = {"population": 6, "generations": 12, "job_seconds": 0.03, "mlflow": False}
EVOLVE = ["evolve", "pooled-toy", "--name", "run", *set_flags(**SETTINGS)]

pytestmark = pytest.mark.xdist_group("faults")


@pytest.fixture(scope="module")
def unbroken(new_workspace):
    folder = new_workspace()
    complete(folder, *EVOLVE, TOY_LEDGER="")
    return folder


def assert_whole(workspace, unbroken):
    jobs = "SELECT key, status, fitness FROM evaluations"
    assert sorted(query(workspace, jobs)) == sorted(query(unbroken, jobs))
    assert history(workspace) == history(unbroken)
    assert query(workspace, "SELECT status, error FROM runs") == [("finished", None)]


def ended(process):
    errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert "Traceback" not in errors
    return process.returncode, errors


def test_workers_that_are_killed_from_outside_leave_no_trace(workspace, unbroken):
    process = start(workspace, *EVOLVE)
    for generation in (1, 4):
        wait_until(lambda least=generation: count(workspace, "generations") >= least, process)
        for worker in process.children():
            worker.kill()
    assert ended(process)[0] == 0
    assert len({entry["pid"] for entry in toy.ledger("start")}) > 2
    assert_whole(workspace, unbroken)


def test_a_run_outlasts_a_crash_of_postgresql_and_keeps_its_lock(served, server, unbroken):
    process = start(served, *EVOLVE, "--workers", 1)
    wait_until(lambda: count(served, "generations") >= 2, process)
    server.crash()
    try:
        while "Waiting for it to come back" not in (line := process.stderr.readline()):
            assert line
    finally:
        server.start()
    done = count(served, "generations")
    wait_until(lambda: count(served, "generations") > done, process)
    assert phylon.Workspace(served).runs()[0]["status"] == "running"

    assert ended(process)[0] == 0
    assert_whole(served, unbroken)


def test_a_sweep_outlasts_restarts_of_postgresql(served, server, workspace):
    file = write(GRID.replace("[settings]", "[settings]\nmlflow = false\njob_seconds = 0.01"))
    with using(workspace):
        phylon.sweep(file, workspace=workspace)
    processes = [start(served, "sweep", file) for _ in range(2)]
    for runs in (4, 8):
        wait_until(lambda least=runs: count(served, "runs") >= least, processes[0])
        server.crash()
        server.start()
    assert [ended(process)[0] for process in processes] == [0, 0]
    assert record(served) == record(workspace)


def test_a_commit_whose_answer_is_lost_is_not_made_twice(workspace, unbroken, monkeypatch):
    write, writes = RunStore.write, iter(range(10**6))

    @contextmanager
    def lose_some_answers(run_store):
        with write(run_store) as session:
            yield session
        if next(writes) % 4 == 3:
            raise OutageError("The line was cut.")

    monkeypatch.setattr(RunStore, "write", lose_some_answers)
    monkeypatch.setattr("phylon.store.database.RETRY_SECONDS", 0)
    phylon.evolve("toy", name="run", workspace=workspace, **SETTINGS)
    assert_whole(workspace, unbroken)


def test_a_server_that_stays_away_stops_the_run_which_resumes_later(
    served, server, unbroken, monkeypatch
):
    monkeypatch.setattr("phylon.store.database.OUTAGE_SECONDS", 0)
    crash = [lambda progress: progress.generation == 3 and server.crash()]
    try:
        with pytest.raises(phylon.PhylonError, match="No committed work is lost"):
            phylon.evolve("toy", name="run", workspace=served, callbacks=crash, **SETTINGS)
    finally:
        server.start()
    phylon.resume(workspace=served)
    assert_whole(served, unbroken)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's files")
def test_a_full_disk_stops_the_run_with_a_message_and_fails_no_candidate(workspace, unbroken):
    process = start(workspace, *EVOLVE)
    wait_until(lambda: count(workspace, "generations") >= 2, process)
    process.rlimit(resource.RLIMIT_FSIZE, (1, 1))
    status, errors = ended(process)
    assert (status, f"Cannot use the database {workspace}" in errors) == (1, True)
    assert "Fix the error, then run: phylon resume run" in errors

    complete(workspace, "resume")
    assert_whole(workspace, unbroken)


def test_a_model_that_cannot_be_written_is_stored_once_there_is_room(either, unbroken, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_room)
        with pytest.raises(phylon.PhylonError, match=r"artifacts/\w+: .*No space left"):
            phylon.evolve("toy", name="run", workspace=either, **SETTINGS)
    assert not any(either.glob("**/artifacts/*"))
    phylon.resume(workspace=either)
    assert_whole(either, unbroken)


def test_of_two_resumes_at_once_one_does_the_work(either, unbroken):
    complete(either, *EVOLVE, "--generations", 1, "--final-epochs", 0)
    processes = [start(either, "resume", "--generations", 40, "--workers", 1) for _ in range(2)]
    (first, said), (second, told) = sorted(map(ended, processes))

    assert (first, "Resuming run" in said) == (0, True)
    assert (second, "running in another process" in told) == (2, True)
    started = [entry["key"] for entry in toy.ledger("start")]
    assert len(started) == len(set(started)) == count(either, "evaluations")
    assert history(either)["population"][: 6 * 12] == history(unbroken)["population"]


@pytest.mark.parametrize("moment", ["p.fraction == 0", "p.fraction > 0", "p.phase == 'final'"])
def test_a_coordinator_that_lost_its_lock_writes_nothing_when_it_wakes(either, unbroken, moment):
    script = f"""
import os, signal, phylon
naps = [signal.SIGSTOP]
def watch(p):
    if naps and p.generation >= 10 and {moment}:
        os.kill(os.getpid(), naps.pop())
phylon.evolve("toy", name="run", workspace={str(either)!r}, progress=watch, **{SETTINGS})
"""
    command = forked(script)
    STARTED.append(sleeper := psutil.Popen(command, env=environment(), stderr=subprocess.PIPE))
    wait_until(lambda: sleeper.status() == psutil.STATUS_STOPPED, sleeper)
    if either in SERVED:
        with outside_connection(either) as db:
            db.execute(
                "SELECT pg_terminate_backend(pid, 9000) FROM pg_locks WHERE locktype = 'advisory'"
            )
    else:
        shutil.rmtree(either / "locks")
    phylon.resume(workspace=either)
    before = query(either, "SELECT * FROM runs")

    sleeper.send_signal(signal.SIGCONT)
    assert b"Another process has taken over" in sleeper.communicate(timeout=PATIENCE_SECONDS)[1]
    assert query(either, "SELECT * FROM runs") == before
    assert_whole(either, unbroken)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100)])
def test_a_lost_model_is_named_and_a_resume_makes_it_again(workspace, command, damage):
    options = {"population": 3, "generations": 3, "mlflow": False}
    run = phylon.evolve("iris", name="run", workspace=workspace, **options)
    before = run.predict("iris"), history(workspace)
    damage(*(workspace / "artifacts").iterdir())
    refused = command("predict", "run", "iris", "--workspace", workspace)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "missing or damaged. `phylon resume run` trains it again" in refused.stderr

    phylon.resume(run)
    assert (run.predict("iris"), history(workspace)) == before


def test_the_lost_model_of_a_training_is_made_again_from_the_ancestors_weights(workspace):
    first = phylon.evolve("iris", workspace=workspace, population=3, generations=3, mlflow=False)
    run = phylon.train(first, last_generation=True, epochs=2)
    before = run.predict("iris"), count(workspace, "results")
    phylon.Workspace(workspace).gc()
    shutil.rmtree(workspace / "artifacts")
    phylon.resume(run)
    assert (run.predict("iris"), count(workspace, "results")) == before


def test_a_lost_model_that_comes_out_otherwise_gets_its_own_results(workspace, monkeypatch):
    run = phylon.evolve("toy", workspace=workspace, generations=1, mlflow=False)
    shutil.rmtree(workspace / "artifacts")
    monkeypatch.setattr(toy.ToyRunner, "identity", lambda self: {"role": self.role, "version": 2})
    phylon.resume(run)
    scores = query(
        workspace, "SELECT value FROM results WHERE split = 'test' ORDER BY final_number"
    )
    assert scores[0] != scores[1] == (run.summary()["test"]["accuracy"],)


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_job_goes_on_from_its_snapshot_unless_that_is_cut_off(workspace, is_cut_off):
    def interrupt(progress):
        if any(workspace.glob("snapshots/*/*")):
            raise KeyboardInterrupt

    options = {"generations": 1, "final_epochs": 40, "epoch_seconds": 0.02, "snapshot_seconds": 0.1}
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve(
            "pooled-toy", workspace=workspace, progress=interrupt, mlflow=False, **options
        )
    [snapshot] = workspace.glob("snapshots/*/*")
    os.truncate(snapshot, snapshot.stat().st_size - is_cut_off)

    assert phylon.resume(workspace=workspace).summary()["status"] == "finished"
    assert [entry["key"] for entry in toy.ledger("epoch")].count(0) == 1 + is_cut_off
