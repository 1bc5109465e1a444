"""Runs and sweeps on a real Dask scheduler, whose workers join, leave and are killed."""

import logging
import signal
import socket
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

import phylon
import toy
from clusters import Loopback
from helpers import (
    PATIENCE_SECONDS,
    TINY,
    complete,
    count,
    history,
    is_gone,
    kill,
    query,
    set_flags,
    start,
    stripes,
    wait_until,
)
from phylon.errors import InfrastructureError
from postgres import free_port
from sweep_files import GRID, mlflow_runs, record, write
from tasks import Echo

TOY = {"name": "run", "population": 6, "generations": 3, "mlflow": False}
BEAT = "SELECT heartbeat_at, seconds FROM runs"

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    ledger = tmp_path_factory.mktemp("cluster") / "ledger"
    with Loopback(TOY_LEDGER=str(ledger)) as running:
        running.ledger = ledger
        yield running


@pytest.fixture
def cluster(scheduler, monkeypatch):
    """It has two workers, of two threads each."""
    monkeypatch.setenv("TOY_LEDGER", str(scheduler.ledger))
    scheduler.ledger.write_text("")
    while sum(worker.poll() is None for worker in scheduler.workers) < 2:
        scheduler.add_worker(threads=2)
    scheduler.client.wait_for_workers(2, PATIENCE_SECONDS)
    return scheduler


def worker_of(entry):
    return psutil.Process(entry["pid"]).parent()


def test_real_images_give_the_local_rows_and_reach_each_worker_once(cluster, new_workspace, caplog):
    images, labels = stripes(600, side=16)
    np.savez("data.npz", images=images, labels=labels)
    here, there, options = new_workspace(), new_workspace(), TINY | TOY | {"final_epochs": 2}
    phylon.evolve("data.npz", workspace=here, **options)

    def take_the_data_away(progress):
        Path("data.npz").unlink(missing_ok=True)

    with caplog.at_level(logging.DEBUG, "phylon"):
        phylon.evolve(
            "data.npz",
            workspace=there,
            cluster=cluster.client,
            progress=take_the_data_away,
            **options,
        )
    assert history(there) == history(here)
    assert [p.name for p in (there / "artifacts").iterdir()] == [
        p.name for p in (here / "artifacts").iterdir()
    ]
    sent = [record.args for record in caplog.records if record.msg.startswith("Sent ")]
    assert len(set(sent)) == len(sent)
    assert len({worker for _, size, worker in sent if size == 200 * 16 * 16 * 3}) == 2
    assert cluster.client.status == "running"


def test_dense_networks_give_the_local_rows_and_the_same_ensemble(cluster, new_workspace):
    here, there, options = new_workspace(), new_workspace(), TOY | {"population": 3, "folds": 2}
    local = phylon.evolve("wine", workspace=here, **options)
    remote = phylon.evolve("wine", workspace=there, cluster=cluster.client, **options)
    assert history(there) == history(here)
    assert remote.predict("wine") == local.predict("wine")


@pytest.mark.parametrize("task", [Echo, "gym:Aim-v0"])
def test_a_control_task_gives_the_local_rows(task, cluster, new_workspace):
    here, there, options = new_workspace(), new_workspace(), TOY | {"generations": 2}
    phylon.evolve(task, workspace=here, workers=1, **options)
    phylon.evolve(task, workspace=there, cluster=cluster.client, **options)
    assert history(there) == history(here)


def test_workers_may_all_be_killed_and_others_join(cluster, new_workspace):
    settings = set_flags(population=6, generations=8, job_seconds=0.1, mlflow=False)
    evolve = ["evolve", "pooled-toy", "--name", "run", *settings]
    unbroken, broken = new_workspace(), new_workspace()
    complete(unbroken, *evolve, "--workers", 6, TOY_LEDGER="")
    process = start(broken, *evolve, "--cluster", cluster.address)
    wait_until(lambda: count(broken, "generations"), process)
    for worker in cluster.workers:
        if worker.poll() is None:
            kill(worker)  # which also sees that it leaves no process behind
    assert count(broken, "generations") < 8
    cluster.add_worker(threads=2)

    assert process.wait(PATIENCE_SECONDS) == 0, process.stderr.read()
    assert history(broken) == history(unbroken)
    jobs = "SELECT key, status FROM evaluations ORDER BY key"
    assert query(broken, jobs) == query(unbroken, jobs)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_a_long_job_goes_on_from_its_snapshot_on_another_worker(cluster, workspace, sent):
    settings = set_flags(final_epochs=60, epoch_seconds=0.05, snapshot_seconds=0.1, mlflow=False)
    evolve = ["evolve", "pooled-toy", "--generations", 1, *settings, "--cluster", cluster.address]
    process = start(workspace, *evolve)
    wait_until(lambda: len(toy.ledger("epoch")) > 25, process)
    worker_of(toy.ledger("epoch")[-1]).send_signal(sent)

    assert process.wait(PATIENCE_SECONDS) == 0, process.stderr.read()
    epochs = toy.ledger("epoch")
    assert epochs[0]["pid"] != epochs[-1]["pid"]
    assert {entry["key"] for entry in epochs} == set(range(60))
    assert [entry["key"] for entry in epochs].count(10) == 1
    assert count(workspace, "evaluations WHERE artifact IS NOT NULL") == 1


@pytest.mark.parametrize(("fault", "failure"), [("die", "crashed"), ("hang", "hung")])
def test_a_candidate_that_kills_or_hangs_fails_alone_and_costs_no_worker(
    cluster, workspace, fault, failure
):
    before = set(cluster.client.nthreads())
    options = TOY | {"generations": 1, "fault": fault, "fault_share": 0.15, "hang_seconds": 0.5}
    phylon.evolve("pooled-toy", workspace=workspace, cluster=cluster.address, **options)

    starts = Counter(entry["key"] for entry in toy.ledger("start"))
    rows = query(workspace, "SELECT key, genome, failure FROM evaluations WHERE artifact IS NULL")
    assert {found for *_, found in rows} == {None, failure}
    for key, genome, found in rows:
        assert (found, starts[key]) == ((failure, 3) if toy.is_faulty(genome, 0.15) else (None, 1))
    assert set(cluster.client.nthreads()) == before


def test_a_killed_coordinators_jobs_stop_and_its_run_resumes_without_the_cluster(
    cluster, workspace
):
    settings = set_flags(generations=1, final_epochs=1000, epoch_seconds=0.05, mlflow=False)
    process = start(workspace, "evolve", "pooled-toy", *settings, "--cluster", cluster.address)
    job = psutil.Process(wait_until(lambda: toy.ledger("epoch"), process)[0]["pid"])
    kill(process)
    wait_until(lambda: is_gone(job))
    assert len(toy.ledger("epoch")) < 1000

    def stop(progress):
        raise KeyboardInterrupt(progress.phase)

    with pytest.raises(KeyboardInterrupt, match="final"):
        phylon.resume(workspace=workspace, progress=stop)


def test_a_sweep_has_several_runs_at_once_and_gives_the_local_rows(cluster, workspace, either):
    text = GRID.replace('"toy"', '"pooled-toy"').replace("population = 6", "population = 3")
    text = text.replace("[0.1, 0.3, 0.6]", "[0.3]")
    file = write(text.replace("[settings]", "[settings]\njob_seconds = 0.15"))
    local = write(
        text.replace("[settings]", "[settings]\njob_seconds = 0.15\nmlflow = false"), "a.toml"
    )
    reference = start(workspace, "sweep", local, "--workers", 3, TOY_LEDGER="")

    process = start(either, "sweep", file, "--cluster", cluster.address)
    wait_until(lambda: count(either, "runs WHERE status = 'running'") > 1, process)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert errors.endswith(f"sweep {file} --cluster {cluster.address} --workspace {either}\n")
    assert count(either, "runs WHERE status = 'running'") == 0

    complete(either, "sweep", file, "--cluster", cluster.address)
    assert reference.wait(PATIENCE_SECONDS) == 0
    assert record(either) == record(workspace)
    assert [status for _, status, _ in mlflow_runs(either)] == ["FINISHED"] * 5


def test_workers_use_a_fitness_function_as_it_is_now_or_say_that_they_lack_it(
    cluster, workspace, monkeypatch
):
    np.savez("data.npz", **dict(zip(("images", "labels"), stripes(90), strict=True)))
    options = TINY | {"population": 2, "generations": 1, "final_epochs": 0, "mlflow": False}
    options |= {"workspace": workspace, "cluster": cluster.client}
    Path("mine.py").write_text("import neighbour\ndef fitness(c): return neighbour.VALUE")
    monkeypatch.syspath_prepend(Path.cwd())
    for value in (3, 44):
        Path("neighbour.py").write_text(f"VALUE = {value}")
        run = phylon.evolve("data.npz", fitness="mine.py:fitness", **options)
        assert set(run.table("population").fitness) == {value}

    monkeypatch.setattr("phylon.utils.user_code.fingerprint", lambda reference: "another")
    with pytest.raises(InfrastructureError, match="A worker has other code"):
        phylon.evolve("data.npz", fitness="mine.py:fitness", **options)
    Path("elsewhere").mkdir()
    Path("elsewhere/only_here.py").write_text("def fitness(c): return 0")
    monkeypatch.syspath_prepend(Path("elsewhere").resolve())
    with pytest.raises(InfrastructureError, match="A worker cannot load only_here:fitness"):
        phylon.evolve("data.npz", fitness="only_here:fitness", **options)


def test_a_worker_that_data_cannot_reach_is_named(workspace):
    with Loopback(DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="1s") as cluster:
        cluster.add_worker(1, "--contact-address", far := f"tcp://127.0.0.1:{free_port()}")
        with pytest.raises(InfrastructureError, match=f"Cannot send data to the worker {far}"):
            phylon.evolve("pooled-toy", workspace=workspace, cluster=cluster.client, **TOY)


def test_ctrl_c_ends_a_sweep_whose_search_stays_on_this_machine(cluster, workspace):
    text = GRID.replace("generations = 3", "generations = 100000\nmlflow = false")
    process = start(workspace, "sweep", write(text), "--cluster", cluster.address)
    wait_until(lambda: count(workspace, "generations") > 50, process)
    process.send_signal(signal.SIGINT)
    assert "runs on this machine" in process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert query(workspace, "SELECT status FROM runs") == [("interrupted",)]


def test_a_worker_with_other_versions_is_refused(cluster, workspace, monkeypatch):
    identity = toy.ToyRunner.identity
    monkeypatch.setattr(toy.ToyRunner, "identity", lambda self: identity(self) | {"role": "2.0"})
    with pytest.raises(phylon.PhylonError, match=r"^A worker has role candidate, and this .* 2\.0"):
        phylon.evolve("pooled-toy", workspace=workspace, cluster=cluster.client, **TOY)
    assert count(workspace, "evaluations") == 0


def test_a_run_waits_for_a_worker_off_the_clock_and_stops_if_the_scheduler_is_lost(workspace):
    settings = set_flags(generations=500, job_seconds=0.05, mlflow=False)
    with Loopback() as doomed:
        process = start(workspace, "evolve", "pooled-toy", *settings, "--cluster", doomed.address)
        while "Waiting for one to join" not in (line := process.stderr.readline()):
            assert line
        beats = set()
        wait_until(lambda: beats.update(query(workspace, BEAT)) or len(beats) > 3, process)
        assert len({seconds for _, seconds in beats}) <= 2
        doomed.add_worker()
        wait_until(lambda: count(workspace, "evaluations"), process)
        doomed.scheduler.kill()
        errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert (process.returncode, "Fix the error, then run: phylon resume" in errors) == (1, True)
    assert query(workspace, "SELECT DISTINCT status FROM evaluations") == [("ok",)]


def test_a_bad_cluster_is_refused_and_leaves_no_workspace(command, monkeypatch):
    monkeypatch.setattr("phylon.executors.dask.connection.CONNECT_SECONDS", 0.2)
    with closing(socket.socket()) as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        for flags, message in [
            ([address], f"Cannot reach a Dask scheduler at {address}"),
            ([f"127.0.0.1:{silent.getsockname()[1]}"], "Cannot reach a Dask scheduler"),
            ([address, "--workers", 2], "leave --workers out"),
            ([""], "expected the address"),
            (["slurm"], "expected the address"),
        ]:
            done = command("evolve", "toy", "--cluster", *flags)
            assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert not Path(".phylon").exists()
