import subprocess
import sys

import pytest

import phylon
from helpers import ROOT, SERVED, environment, outside_connection, query


def relations(workspace):
    if workspace in SERVED:
        sql = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
        return query(workspace, sql)
    return query(workspace, "SELECT DISTINCT tbl_name FROM sqlite_master")


def test_alembic_works_from_the_root_and_finds_the_models_and_revisions_equal(empty):
    def alembic(*arguments):
        command = [sys.executable, "-m", "alembic", *arguments]
        subprocess.run(command, cwd=ROOT, env=environment(PHYLON_WORKSPACE=str(empty)), check=True)

    alembic("upgrade", "head")
    alembic("check")
    assert query(empty, "SELECT * FROM population") == []
    alembic("downgrade", "base")
    assert relations(empty) == [("alembic_version",)]


def test_a_migration_that_fails_leaves_nothing_behind(empty):
    with outside_connection(empty) as db:
        db.execute("CREATE TABLE results (mine text)")
    with pytest.raises(phylon.InputError, match=r"results.* already exists.*of its own"):
        phylon.Workspace(empty, create=True)
    assert relations(empty) == [("results",)]


@pytest.mark.parametrize(
    ("found", "message"), [("9999", "schema 9999.*up to {}"), ("a1b2c3d4e5f6", "another program")]
)
def test_an_unknown_schema_is_refused_by_name(empty, found, message):
    ours = phylon.Workspace(empty, create=True).schema
    with outside_connection(empty) as db:
        db.execute(f"UPDATE alembic_version SET version_num = '{found}'")
    with pytest.raises(phylon.InputError, match=message.format(ours)):
        phylon.Workspace(empty, upgrade=True)


def test_reading_makes_no_workspace(empty, command):
    done = command("runs", "--workspace", empty)
    assert (done.exit_code, "There is no workspace at" in done.stderr) == (2, True)
    assert not any(empty.iterdir())
    assert empty not in SERVED or relations(empty) == []


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "phylon.db").write_text("my notes " * 100)
    with pytest.raises(phylon.InputError, match=r"phylon\.db: file is not a database"):
        phylon.Workspace(tmp_path)
    assert (tmp_path / "phylon.db").read_text() == "my notes " * 100
