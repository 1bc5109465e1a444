"""What a release stored opens whole in this version, and in one with a further migration."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command as alembic
from alembic.config import Config
from sklearn.datasets import load_digits

import phylon
from helpers import (
    ROOT,
    SERVED,
    count,
    kill,
    outside_connection,
    query,
    set_flags,
    start,
    wait_until,
)
from phylon.store import schema
from phylon.store.location import database_of

FROZEN = sorted((Path(__file__).parent / "frozen").iterdir())
NEXT = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", "{head}"
def upgrade():
    op.add_column("core_runs", sa.Column("more", sa.Text()))
    {then}
"""


def thaw(frozen, workspace):
    """For PostgreSQL, the tables are made at that revision, and filled from the file."""
    if workspace not in SERVED:
        shutil.copytree(frozen, workspace, dirs_exist_ok=True)
        return
    config, tables = Config(), sa.MetaData()
    config.set_main_option("script_location", schema.SCRIPTS)
    with closing(frozen_file(frozen)) as source, database_of(workspace).write() as session:
        config.attributes["connection"] = target = session.connection()
        alembic.upgrade(config, frozen.name)
        target.exec_driver_sql("DELETE FROM core_identity")
        tables.reflect(target, only=lambda name, _: name.startswith("core_"))
        for table in tables.sorted_tables:
            for row in source.execute(f"SELECT {', '.join(table.c.keys())} FROM {table.name}"):
                target.execute(table.insert(), dict(zip(table.c.keys(), row, strict=True)))
            if "id" in table.c:
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                target.exec_driver_sql(f"SELECT setval({sequence}, max(id)) FROM {table.name}")
    [(uid,)] = query(workspace, "SELECT uid FROM core_identity")
    shutil.copytree(frozen / "artifacts", workspace / f"phylon-{uid}" / "artifacts")


def frozen_file(frozen):
    return sqlite3.connect(f"file:{frozen}/phylon.db?immutable=1", uri=True)


def assert_still_there(frozen, workspace, views=None):
    """Every row and column that the views had then."""
    opened = phylon.Workspace(workspace)
    with closing(frozen_file(frozen)) as then:
        every = [
            name for (name,) in then.execute("SELECT name FROM sqlite_master WHERE type = 'view'")
        ]
        for view in views or every:
            columns = [row[1] for row in then.execute(f"PRAGMA table_info({view})")]
            # PostgreSQL drops the zeros at the end of a time.
            sql = ", ".join(
                f"rtrim(CAST({c} AS text), '0')" if c.endswith("_at") else c for c in columns
            )
            sql = f"SELECT {sql} FROM {view}"
            rows = set(then.execute(sql))
            assert set() < rows <= {tuple(row.values()) for row in opened.sql(sql)}, view


@pytest.fixture
def next_version(tmp_path, monkeypatch):
    """Gives this Phylon one more migration."""

    def add(then="pass"):
        scripts = shutil.copytree(ROOT / "migrations/phylon_migrations", tmp_path / "scripts")
        head = max(path.name[1:5] for path in scripts.glob("versions/r*.py"))
        (scripts / "versions/r9000_next.py").write_text(NEXT.format(head=head, then=then))
        monkeypatch.setattr(schema, "SCRIPTS", str(scripts))

    return add


def test_each_schema_has_a_frozen_workspace():
    revisions = (ROOT / "migrations/phylon_migrations/versions").glob("r*.py")
    assert sorted(path.name[1:5] for path in revisions) == [path.name for path in FROZEN]


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda path: path.name)
def test_a_frozen_workspace_upgrades_answers_and_resumes(empty, frozen, next_version):
    thaw(frozen, empty)
    next_version()
    opened = phylon.Workspace(empty, upgrade=True)
    assert opened.schema == "9000"
    assert_still_there(frozen, empty)

    answers = json.loads((frozen / "answers.json").read_text())
    for name in answers.keys() - {"sweep"}:
        data, step = (load_digits().images[:5], 1) if name == "images" else ("iris", 30)
        rows = opened.run(name).predict(data)[::step]
        assert rows == [pytest.approx(row, abs=1e-4) for row in answers[name]]
    assert opened.run("heir").lineage()[-1]["run"] == "table"

    cut = query(empty, "SELECT name FROM runs WHERE status <> 'finished'")
    assert len(cut) >= 8
    for (name,) in cut:
        summary = phylon.resume(name, workspace=empty, workers=1).summary()
        assert (summary["status"], summary["generations"]) == ("finished", 4), name
    assert phylon.resume("table", workspace=empty, generations=6).summary()["generations"] == 6
    wider = answers["sweep"] | {"space": {"batch_size": [8, 16]}}
    assert len(phylon.sweep(wider, workspace=empty).summary()["trials"]) == 2
    assert_still_there(frozen, empty, ["population", "lineage", "evaluations", "results", "trials"])


def test_a_sqlite_file_is_backed_up_with_its_last_commits(workspace, next_version, caplog):
    run = phylon.evolve("toy", generations=2, mlflow=False, workspace=workspace)
    old = phylon.Workspace(workspace).schema
    next_version()
    with outside_connection(workspace) as other:
        other.execute("UPDATE core_runs SET status = 'failed'")
        assert (workspace / "phylon.db-wal").stat().st_size  # so a copy of the file would lack it
        assert phylon.Workspace(workspace).schema == "9000"

    with closing(sqlite3.connect(workspace / f"phylon.db.schema-{old}.backup")) as backup:
        assert backup.execute("SELECT * FROM alembic_version").fetchall() == [(old,)]
        assert backup.execute("SELECT name, status FROM runs").fetchall() == [(run.name, "failed")]


def test_a_teams_database_is_upgraded_only_when_asked(served, next_version, command):
    old = phylon.Workspace(served, create=True).schema
    next_version()
    refused = command("runs")
    assert refused.exit_code == 2
    assert f"has schema {old}, and this Phylon needs 9000" in refused.stderr
    assert command("db", "upgrade").stdout.endswith("is at schema 9000.\n")


def test_an_upgrade_that_fails_changes_nothing(empty, next_version):
    old = phylon.Workspace(empty, create=True).schema
    next_version(then="raise RuntimeError('halfway')")
    with pytest.raises(RuntimeError, match="halfway"):
        phylon.Workspace(empty, upgrade=True)
    assert query(empty, "SELECT * FROM alembic_version") == [(old,)]
    with pytest.raises(Exception, match="more"):
        query(empty, "SELECT more FROM core_runs")


def test_an_upgrade_waits_for_the_runs_of_the_older_version(empty, next_version):
    settings = set_flags(generations=500, job_seconds=0.05, mlflow=False)
    process = start(empty, "evolve", "toy", *settings)
    wait_until(lambda: count(empty, "runs"), process)
    next_version()
    with pytest.raises(phylon.InputError, match="an older Phylon is running 'toy-1'"):
        phylon.Workspace(empty, upgrade=True)
    kill(process)
    assert phylon.Workspace(empty, upgrade=True).schema == "9000"
