import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import phylon
from helpers import ROOT, environment, query


def test_alembic_works_from_the_root_and_finds_the_models_and_revisions_equal(tmp_path):
    def alembic(*arguments):
        command = [sys.executable, "-m", "alembic", *arguments]
        subprocess.run(
            command, cwd=ROOT, env=environment(PHYLON_WORKSPACE=str(tmp_path)), check=True
        )

    alembic("upgrade", "head")
    alembic("check")
    assert query(tmp_path, "SELECT * FROM population") == []
    alembic("downgrade", "base")
    left = "SELECT DISTINCT tbl_name FROM sqlite_master"
    assert query(tmp_path, left) == [("alembic_version",)]


def test_a_migration_that_fails_leaves_nothing_behind(tmp_path):
    with closing(sqlite3.connect(tmp_path / "phylon.db")) as db:
        db.execute("CREATE TABLE results (mine)")
    with pytest.raises(Exception, match="already exists"):
        phylon.Workspace(tmp_path)
    assert query(tmp_path, "SELECT name FROM sqlite_master") == [("results",)]


def test_a_newer_schema_is_refused_with_both_versions(tmp_path):
    ours = phylon.Workspace(tmp_path, create=True).schema
    with closing(sqlite3.connect(tmp_path / "phylon.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(phylon.InputError, match=f"schema 9999.*up to {ours}"):
        phylon.Workspace(tmp_path)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "phylon.db").write_text("my notes " * 100)
    with pytest.raises(phylon.InputError, match=r"phylon\.db: file is not a database"):
        phylon.Workspace(tmp_path)
    assert (tmp_path / "phylon.db").read_text() == "my notes " * 100
