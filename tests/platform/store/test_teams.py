"""One database and one place for files, shared by machines that share nothing else."""

import shutil
import socket
import threading
from pathlib import Path

import psycopg
import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer
from sklearn.datasets import load_iris

import phylon
import toy
from helpers import (
    PATIENCE_SECONDS,
    SERVED,
    count,
    history,
    kill,
    mlflow_of,
    query,
    set_flags,
    start,
    using,
    wait_until,
)
from phylon.errors import hide_passwords
from postgres import PASSWORD, free_port
from sweep_files import toy_sweep

TABLE = {"name": "run", "population": 2, "generations": 4, "final_epochs": 2, "mlflow": False}


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """The folder of an FTP server, which is where the artifacts go."""
    (folder := tmp_path / "remote").mkdir()
    handler = type("Handler", (FTPHandler,), {"authorizer": DummyAuthorizer()})
    handler.authorizer.add_user("me@lab", f"{PASSWORD} @/", str(folder), perm="elradfmwMT")
    server, is_over = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not is_over.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    url = f"ftp://me@lab:{PASSWORD} %40%2F@127.0.0.1:{server.address[1]}/team"
    monkeypatch.setenv("PHYLON_ARTIFACTS_URL", url)
    yield folder
    is_over.set()
    thread.join()


def another_machine(served, name):
    SERVED[folder := Path(name).resolve()] = SERVED[served]
    return folder


def test_a_run_on_data_from_python_resumes_and_predicts_on_other_machines(
    served, remote, workspace, monkeypatch
):
    def stop(progress):
        if progress.generation == 3:
            raise KeyboardInterrupt

    data, first = load_iris(return_X_y=True), another_machine(served, "first")
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve(data, workspace=first, progress=stop, **TABLE)
    shutil.rmtree(first)
    phylon.resume(workspace=another_machine(served, "second"))
    third = phylon.Workspace(another_machine(served, "third"))
    assert third.gc()["models"] == 0
    predicted = third.run("run").predict(data[0])

    with monkeypatch.context() as patch:
        patch.delenv("PHYLON_ARTIFACTS_URL")
        with pytest.raises(phylon.PhylonError, match=r"kept its files in ftp://me@lab:\*\*\*@"):
            phylon.Workspace("fourth").run("run").predict(data[0])
        with using(workspace):
            assert phylon.evolve(data, workspace=workspace, **TABLE).predict(data[0]) == predicted
    assert history(served) == history(workspace)
    kinds = [part for path in remote.rglob("*") if path.is_file() for part in path.parts[-3:-1]]
    assert (kinds.count("artifacts"), kinds.count("data"), "weights" in kinds) == (1, 1, True)
    phylon.Workspace("second").delete("run")
    assert not any(Path("second/data").iterdir())
    assert not [path for path in remote.rglob("*") if path.is_file()]


def test_a_long_job_goes_on_from_its_snapshot_on_another_machine(served, remote):
    settings = set_flags(final_epochs=60, epoch_seconds=0.03, snapshot_seconds=0.1, mlflow=False)
    process = start(served, "evolve", "pooled-toy", "--generations", 1, *settings)
    wait_until(lambda: len(toy.ledger("epoch")) > 20, process)
    process.terminate()
    process.communicate(timeout=PATIENCE_SECONDS)

    phylon.resume(workspace=another_machine(served, "second"))
    assert [entry["key"] for entry in toy.ledger("epoch")].count(0) == 1
    assert not any(remote.glob("**/snapshots/*"))


def test_files_that_are_out_of_reach_are_not_taken_for_lost(remote, workspace, monkeypatch):
    run = phylon.evolve("iris", workspace=workspace, **TABLE)

    def hang_up(*arguments, **options):
        raise ConnectionResetError("hung up")

    monkeypatch.setattr("ftplib.FTP.sendcmd", hang_up)
    for use in (lambda: run.predict("iris"), lambda: phylon.resume(run)):
        with pytest.raises(phylon.PhylonError, match=r"Cannot (reach|use) ftp.*hung up"):
            use()


def test_a_longer_search_path_finds_the_same_runs_and_the_same_locks(served, monkeypatch):
    def resume(progress):
        monkeypatch.setenv(
            "PHYLON_DATABASE_URL", f"{SERVED[served]}?options=-csearch_path%3Da,public"
        )
        with pytest.raises(phylon.InputError, match="running in another process"):
            phylon.resume("run")

    with psycopg.connect(SERVED[served]) as db:
        db.execute("CREATE SCHEMA a")
    run = phylon.evolve("toy", name="run", generations=1, mlflow=False, callbacks=[resume])
    assert run.summary()["status"] == "finished"


def test_no_password_is_shown_or_stored(served, remote):
    tracking = f"http://tester:{PASSWORD}@127.0.0.1:{free_port()}"
    said = []
    for more in ({"MLFLOW_TRACKING_URI": tracking, "no_proxy": "127.0.0.1"}, {}):
        process = start(served, "evolve", "toy", "--generations", 2, **more)
        said += process.communicate(timeout=PATIENCE_SECONDS)
        assert process.returncode == 0
    assert "MLflow is behind" in said[1]
    assert "MLflow is behind" not in said[3]

    tables = "SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ('public', 'mlflow')"
    stored = [query(served, f"SELECT * FROM {'.'.join(name)}") for name in query(served, tables)]
    files = [p.read_bytes() for top in (served, remote) for p in top.rglob("*") if p.is_file()]
    assert "ftp://me@lab:***@" in str(stored)
    assert PASSWORD not in str([said, stored, files])


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PHYLON_DATABASE_URL", "oracle://me:s3cr3t@{at}/runs", "expected postgresql://"),
        ("PHYLON_DATABASE_URL", "postgresql://me:a@s3cr3t@{at}/runs", "%40"),
        ("PHYLON_DATABASE_URL", "postgresql://me:s3cr3t/runs", "expected postgresql://"),
        ("PHYLON_DATABASE_URL", "host=127.0.0.1 password=s3cr3t", "expected postgresql://"),
        ("PHYLON_DATABASE_URL", "postgres://me:s3cr3t@{at}/runs", "password authentication"),
        ("PHYLON_DATABASE_URL", "postgresql://me@{at}/a?password=s3cr3t", "password authent"),
        ("PHYLON_DATABASE_URL", f"postgresql://tester:{PASSWORD}@{{at}}/no", '"no" does not exist'),
        ("PHYLON_ARTIFACTS_URL", "ftp://me:s3cr3t/a@127.0.0.1:{closed}/x", "write / as %2F"),
        ("PHYLON_DATABASE_URL", "postgresql://me:s3cr3t@{at}/a?sslmod=require", '"sslmod"'),
        ("PHYLON_ARTIFACTS_URL", "s3:/bucket/folder", "absolute path"),
        ("PHYLON_ARTIFACTS_URL", "memory://folder", "absolute path"),
        ("PHYLON_ARTIFACTS_URL", "/dev/null/folder", "Not a directory"),
        ("PHYLON_ARTIFACTS_URL", "nosuch://me:s3cr3t@127.0.0.1/x", "that fsspec knows"),
        ("PHYLON_ARTIFACTS_URL", "ftp://me:s3cr3t@127.0.0.1:{closed}/x", "Cannot reach ftp://me"),
    ],
)
def test_a_bad_url_is_refused_without_its_password_and_leaves_no_run(
    server, command, monkeypatch, workspace, variable, value, message
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        places = {"at": f"127.0.0.1:{server.port}", "closed": closed.getsockname()[1]}
        monkeypatch.setenv(variable, value.format(**places))
        done = command("evolve", "toy", "--workspace", workspace)
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert "s3cr3t" not in done.output
    assert count(workspace, "runs") == 0


@pytest.mark.parametrize(
    "text", ["see http://host:5000/#/runs?x=1", "mail me@host: a://b", "tcp://10.0.0.1:8786 a@b"]
)
def test_text_without_a_password_is_left_as_it_is(text):
    assert hide_passwords(text) == text


def test_workspaces_in_schemas_of_one_database_keep_apart(served, monkeypatch, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    monkeypatch.setenv("PHYLON_ARTIFACTS_URL", str(shared))
    with psycopg.connect(SERVED[served]) as db:
        db.execute("CREATE SCHEMA lab")
    monkeypatch.setenv("PHYLON_DATABASE_URL", SERVED[served] + "?options=-csearch_path%3Dlab")
    run = phylon.evolve("toy", generations=1, workspace="mine")

    assert (count(served, "lab.runs"), count(served, "lab_mlflow.runs")) == (1, 1)
    mlflow, _ = mlflow_of(tmp_path / "theirs")
    listed = mlflow.list_artifacts(run.summary()["mlflow_run_id"])
    assert {each.path for each in listed} == {"champion.json", "report.html"}
    assert any(shared.glob("phylon-*/mlflow/models/*/artifacts/toy"))
    with using(served):
        other = phylon.Workspace(served, create=True)
        assert (other.runs(), other.gc()["models"]) == ([], 0)


def test_a_sweep_in_a_schema_works_through_pgbouncer_with_both_mirrors(pooled, monkeypatch, caplog):
    with psycopg.connect(SERVED[pooled]) as db:
        db.execute("CREATE SCHEMA lab")
    monkeypatch.setenv("PHYLON_DATABASE_URL", SERVED[pooled] + "?options=-csearch_path%3Dlab")
    phylon.sweep(toy_sweep({"elitism": [0.1]}, {"mlflow": True}), workspace=pooled)
    opened = phylon.Workspace(pooled)

    assert opened.sql("SELECT status FROM runs") == [{"status": "finished"}]
    assert (count(pooled, "lab_mlflow.runs"), count(pooled, "lab_optuna.trials")) == (2, 1)
    assert query(pooled, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []
    assert opened.delete("s") == ["s-t0-s0"]
    assert not [r for r in caplog.records if r.name == "phylon" and "MLflow" in r.getMessage()]


def test_a_teammate_who_may_only_read_can_look_at_a_killed_run(served, monkeypatch):
    settings = set_flags(generations=500, job_seconds=0.05, mlflow=False)
    process = start(served, "evolve", "toy", *settings)
    wait_until(lambda: count(served, "population"), process)
    kill(process)
    with psycopg.connect(SERVED[served]) as db:
        db.execute(f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    monkeypatch.setenv("PHYLON_DATABASE_URL", SERVED[served].replace("tester", "reader"))

    assert phylon.Workspace(served).run("toy-1").lineage()
    with pytest.raises(phylon.PhylonError, match="permission denied"):
        phylon.resume(workspace=served)
