"""A SQLite file is whole by itself and closed between commands, also with an old SQLite."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from sqlalchemy import Engine, event

import phylon
from helpers import complete, count, query_copy
from sweep_files import toy_sweep

TOY = {"population": 4, "generations": 2, "mlflow": False}
READER = """
import sqlite3, sys
db = sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True, isolation_level=None)
db.execute(sys.argv[2])
print(db.execute("SELECT count(*) FROM sqlite_master").fetchall(), flush=True)
sys.stdin.read()
"""


@contextmanager
def reader(file, first="SELECT 1"):
    """Another program that has the file open."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", READER, file, first], **pipes) as process:
        assert process.stdout.readline()
        yield


def open_files(workspace):
    paths = (Path(each.path) for each in psutil.Process().open_files())
    return [path.name for path in paths if path.is_relative_to(workspace)]


def test_a_command_leaves_the_record_in_one_file(tmp_path):
    complete(tmp_path, "evolve", "toy", "--generations", 2, "--set", "mlflow=false")
    assert not list(tmp_path.glob("*.db-*"))
    assert query_copy(tmp_path, "SELECT status FROM runs") == [("finished",)]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_so_does_a_run_that_is_cut_off_beside_a_reader(tmp_path, error):
    def stop(progress):
        raise error

    phylon.Workspace(tmp_path, create=True)
    with reader(tmp_path / "phylon.db"):
        with pytest.raises(error):
            phylon.evolve("toy", workspace=tmp_path, callbacks=[stop], **TOY)
        status = "interrupted" if error is KeyboardInterrupt else "failed"
        assert query_copy(tmp_path, "SELECT status FROM runs") == [(status,)]


def test_all_three_files_are_whole_and_closed_after_each_call_beside_readers(workspace):
    def copies():
        return [
            query_copy(workspace, sql, tool)[0][0]
            for tool, sql in (
                ("phylon", "SELECT count(*) FROM runs"),
                ("mlflow", "SELECT count(*) FROM runs WHERE lifecycle_stage = 'active'"),
                ("optuna", "SELECT count(*) FROM trials"),
            )
        ]

    phylon.sweep(toy_sweep({"elitism": [0.1]}), workspace=workspace)
    with ExitStack() as readers:
        for tool in ("phylon", "mlflow", "optuna"):
            readers.enter_context(reader(workspace / f"{tool}.db"))
        file = toy_sweep({"elitism": [0.5]}, {"mlflow": True}, name="t")
        sweep = phylon.sweep(file, workspace=workspace)
        assert (copies(), open_files(workspace)) == ([2, 2, 2], [])
        phylon.Workspace(workspace).delete(sweep)
        assert (copies(), open_files(workspace)) == ([1, 0, 1], [])


def test_a_reader_within_a_transaction_is_named_and_any_later_command_catches_up(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("phylon.store.sqlite.READER_SECONDS", 0.1, raising=False)
    phylon.Workspace(tmp_path, create=True)
    with reader(tmp_path / "phylon.db"):
        with reader(tmp_path / "phylon.db", "BEGIN"):
            phylon.evolve("toy", workspace=tmp_path, **TOY)
        assert "only in phylon.db-wal" in caplog.text
        phylon.Workspace(tmp_path).runs()
        assert query_copy(tmp_path, "SELECT status FROM runs") == [("finished",)]


def test_a_workspace_in_a_read_only_folder_is_read_without_making_a_file(tmp_path, monkeypatch):
    def look(connection, *more):
        seen.update(path.name for path in tmp_path.glob("*.db-*"))

    phylon.evolve("toy", workspace=tmp_path, **TOY)
    seen, access = set(), os.access  # root may write anywhere
    monkeypatch.setattr("os.access", lambda path, *a, **k: path != tmp_path and access(path, *a))
    event.listen(Engine, "after_execute", look)
    try:
        opened = phylon.Workspace(tmp_path)
        assert len(opened.runs()) == len(opened.sql("SELECT * FROM runs")) == 1
    finally:
        event.remove(Engine, "after_execute", look)
    assert not seen


def test_no_statement_needs_a_recent_sqlite(tmp_path, monkeypatch):
    def note(connection, cursor, statement, *more):
        statements.append(statement)

    statements = []
    monkeypatch.setattr("sqlite3.dbapi2.sqlite_version_info", (3, 31, 1))  # SQLAlchemy reads it
    event.listen(Engine, "before_cursor_execute", note)
    try:
        for name in ("payer", "heir"):
            phylon.evolve("toy", name=name, workspace=tmp_path, **TOY)
        phylon.Workspace(tmp_path).delete("payer")
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert count(tmp_path, "evaluations") > 0
    recent = re.compile(r"\bRETURNING\b|^UPDATE \w+ SET [^(]* FROM ")
    assert not [each for each in statements if recent.search(each)]


def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch, command):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 22, 0))
    monkeypatch.setattr("sqlite3.sqlite_version", "3.22.0")
    done = command("evolve", "toy", "--set", "mlflow=false", "--workspace", tmp_path)
    assert done.exit_code == 2
    assert "needs SQLite 3.31 or later, and this Python has 3.22.0" in done.stderr
