"""The guarantees, shown on real processes that train real networks and are killed with SIGKILL."""

import signal
import time
from random import Random

import pytest

import phylon
import toy
from helpers import (
    SERVED,
    SLOWLY,
    STARTED,
    TINY,
    complete,
    count,
    history,
    kill,
    query,
    set_flags,
    start,
    wait_until,
)
from phylon.store.artifacts import CHECK_BYTES
from phylon_trainers.common.saving import load_snapshot

POPULATION, GENERATIONS, FINAL_EPOCHS = 8, 6, 12
FINAL_STEPS = FINAL_EPOCHS * (1295 // 32)
# The cap lets founders through and fails some of their children.
SETTINGS = TINY | {"max_params": 500, "mutation_probability": 0.4, "candidate_images": 1000}
SETTINGS |= {"mutate_within_caps": False, "final_batch_size": 32}
EVOLVE = [
    *("evolve", "digits", "--name", "run"),
    *set_flags(population=POPULATION, generations=GENERATIONS, final_epochs=FINAL_EPOCHS),
    *set_flags(snapshot_seconds=0.05, final_threads=1, **SETTINGS),
]
SLOW_TOY = [
    "evolve",
    "pooled-toy",
    "--name",
    "run",
    "--set",
    "job_seconds=0.1",
    "--generations",
    500,
]


def evaluations(workspace):
    return query(
        workspace, "SELECT key, fitness, finished_at FROM evaluations ORDER BY finished_at, key"
    )


def final_step(workspace):
    """The step that the final training's snapshot has reached."""
    if not count(workspace, "runs WHERE stop_reason IS NOT NULL"):
        return 0
    for path in workspace.glob("**/snapshots/*/" + "[0-9a-f]" * 32):
        return load_snapshot(path.read_bytes()[:-CHECK_BYTES])[1][0]
    return 0


def mlflow_record(workspace):
    def rows(sql):
        return sorted(query(workspace, sql, tool="mlflow"))

    return {
        "runs": rows("SELECT name, status FROM runs"),
        "points": rows("SELECT key, step, value FROM metrics"),
        "params": rows("SELECT key, value FROM params"),
        "files": sorted(path.name for path in (workspace / "mlflow").rglob("*.*")),
    }


def mlflow_stores(workspace):
    """`mlflow` once it is whole, and a longer name while it is being made."""
    if workspace in SERVED:
        names = query(workspace, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'mlflow%'")
        return {name for (name,) in names}
    return {path.name.removesuffix(".db") for path in workspace.glob("mlflow.*")}


def is_begun(workspace):
    if workspace in SERVED:
        return count(workspace, "pg_locks WHERE locktype = 'advisory'")
    return (workspace / "phylon.db").exists()


@pytest.fixture(scope="module")
def unbroken(new_workspace):
    folder = new_workspace()
    complete(folder, *EVOLVE, "--workers", 1)
    return folder


@pytest.mark.xdist_group("kills")
def test_a_run_killed_in_every_phase_ends_as_an_unbroken_one(unbroken, empty):
    broken, rng, jobs = empty, Random(2026), count(unbroken, "evaluations")
    assert count(unbroken, "evaluations WHERE failure = 'too_large' AND error LIKE '%max_params%'")
    kept = []

    def kill_when(condition, *arguments, after=0.0):
        process = start(broken, *arguments, "--workers", 2, HOLD_MODELS="1", **SLOWLY)
        wait_until(condition, process)
        time.sleep(after)
        workers = kill(process)
        if count(broken, "runs"):
            wait_until(lambda: phylon.Workspace(broken).runs()[0]["status"] == "interrupted")
            assert evaluations(broken)[: len(kept)] == kept
            kept[:] = evaluations(broken)
        return workers

    # Start-up: as our database is being made, and then as MLflow's is, with workers starting.
    kill_when(lambda: is_begun(broken), *EVOLVE)
    again = ["resume"] if count(broken, "runs") else EVOLVE

    def is_starting():
        return mlflow_stores(broken) and STARTED[-1].children()

    assert kill_when(is_starting, *again, after=rng.random() / 5)
    assert "mlflow" not in mlflow_stores(broken)

    # Mid-generation: some of the next generation's jobs are stored, and the generation is not.
    def is_mid_generation(least):
        ahead = count(broken, "evaluations WHERE genome NOT IN (SELECT genome FROM population)")
        is_due = count(broken, "population") >= least * POPULATION
        return 0 < ahead <= 2 and is_due and count(broken, "evaluations") > len(kept) + 1

    for generation in (rng.randint(0, 1), rng.randint(2, 3)):
        assert kill_when(lambda least=generation: is_mid_generation(least), "resume") == 2
        assert count(broken, "evaluations WHERE genome NOT IN (SELECT genome FROM population)")
        assert count(broken, "population") < GENERATIONS * POPULATION

    # Final training, twice. The first snapshot after a resume shows where it started from.
    moment = rng.uniform(0.3, 0.5) * FINAL_STEPS
    kill_when(lambda: final_step(broken) > moment, "resume")
    reached = final_step(broken)
    kill_when(lambda: final_step(broken) != reached, "resume")
    assert reached < final_step(broken) < FINAL_STEPS
    assert count(broken, "results") == 0

    # MLflow logging: the scores have reached it, and the model has not.
    def has_scores():
        is_whole = "mlflow" in mlflow_stores(broken)  # no life so far may have been long enough
        return is_whole and "test_accuracy" in str(mlflow_record(broken)["points"])

    kill_when(has_scores, "resume")
    assert "MLmodel" not in mlflow_record(broken)["files"]

    complete(broken, "resume")
    assert history(broken) == history(unbroken)
    [model] = broken.glob("**/artifacts/" + "[0-9a-f]" * 64)
    assert model.read_bytes() == (unbroken / "artifacts" / model.name).read_bytes()
    # Every computed job adds a row, so a repeated one would show here.
    assert evaluations(broken) == kept
    assert len({key for key, *_ in kept}) == len(kept) == jobs
    assert mlflow_record(broken) == mlflow_record(unbroken)
    assert mlflow_record(broken)["runs"] == [("run", "FINISHED")]
    assert not any(broken.glob("**/snapshots/*"))


def test_a_kill_loses_only_the_jobs_in_flight_and_the_last_second(either):
    process = start(either, *SLOW_TOY, *set_flags(population=200, mlflow=False))
    wait_until(lambda: count(either, "evaluations"), process)
    since = time.time()
    wait_until(lambda: sum(entry["at"] > since for entry in toy.ledger("end")) > 60, process)
    killed_at = time.time()
    assert kill(process) == 2

    stored = {key for key, *_ in evaluations(either)}
    assert count(either, "population") == 0
    assert {entry["key"] for entry in toy.ledger("end") if entry["at"] < killed_at - 1} <= stored
    phylon.resume(workspace=either, generations=1, workers=8)
    started = [entry["key"] for entry in toy.ledger("start")]
    assert all(started.count(key) == 1 for key in stored)


def test_one_coordinator_holds_a_run_and_a_killed_one_needs_no_unlocking(either, command):
    process = start(either, *SLOW_TOY, *set_flags(mlflow=False))
    wait_until(lambda: count(either, "population"), process)
    second = command("resume", "run", "--workspace", either)
    assert (second.exit_code, "running in another process" in second.stderr) == (2, True)
    assert phylon.Workspace(either).runs()[0]["status"] == "running"

    kill(process)
    assert phylon.Workspace(either).sql("SELECT status FROM runs") == [{"status": "interrupted"}]
    assert phylon.resume(workspace=either, generations=1).summary()["status"] == "finished"


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_with_130_and_prints_the_command_that_resumes(either, sent):
    process = start(either, *SLOW_TOY)
    wait_until(lambda: count(either, "population"), process)
    wait_until(lambda: "mlflow" in mlflow_stores(either) and mlflow_record(either)["runs"], process)
    workers = process.children()
    process.send_signal(sent)
    output, errors = process.communicate(timeout=60)

    assert (process.returncode, output) == (130, "")
    assert errors.endswith(f"phylon resume run --workspace {either}\n")
    assert "Traceback" not in errors
    assert len(workers) == 2
    assert not any(worker.is_running() for worker in workers)
    assert query(either, "SELECT status FROM runs") == [("interrupted",)]
    assert mlflow_record(either)["runs"] == [("run", "KILLED")]
