import json
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy.exc import IntegrityError

import phylon
from helpers import complete, count, history, query, start
from phylon.store.checkpoints import Checkpoints
from phylon.store.models import MemberRow

CONTRACT = {
    "runs": "name strategy status seed settings sweep mlflow_run_id started_at heartbeat_at",
    "genomes": "hash kind spec",
    "genes": "genome position op inputs",
    "individuals": "run individual genome born operator",
    "mutations": "run individual kind detail",
    "population": "run generation slot individual genome age fitness loss params",
    "lineage": "run child parent parent_run role operator generation",
    "evaluations": "run genome status error seconds finished_at curve",
    "results": "run individual split metric value",
}


@pytest.mark.parametrize("view", CONTRACT)
def test_the_promised_columns_have_rows(trained, view):
    assert query(trained, f"SELECT {', '.join(CONTRACT[view].split())} FROM {view}")


def test_genes_spell_out_each_spec(trained):
    for genome, spec in query(trained, "SELECT hash, spec FROM genomes"):
        rows = query(
            trained, "SELECT position, op, inputs, depth FROM genes WHERE genome = ?", genome
        )
        assert [
            (position, op, json.loads(inputs), depth) for position, op, inputs, depth in rows
        ] == [
            (position, gene["op"], gene["inputs"], gene.get("depth"))
            for position, gene in enumerate(json.loads(spec)["genes"])
        ]


def test_a_run_records_its_resolved_settings_machine_and_split(trained):
    columns = "settings, environment, split FROM runs JOIN datasets ON fingerprint = dataset"
    settings, environment, split = map(json.loads, query(trained, f"SELECT {columns}")[0])
    assert (settings["strategy"], settings["candidate_epochs"]) == ("sdag", 1)
    assert settings["final_threads"] >= 1
    assert {"torch", "phylon"} <= environment["packages"].keys()
    assert environment["device"].startswith("cpu")
    assert (len(split["valid"]), len(split["test"])) == (30, 60)


def test_a_generation_commits_whole_or_not_at_all(new_workspace, monkeypatch):
    unbroken, broken = new_workspace(), new_workspace()
    phylon.evolve("toy", name="run", generations=4, workspace=unbroken)
    insert = Checkpoints._insert

    def spoil_the_last_insert(self, session, table, rows):
        if table is MemberRow and rows[0]["generation"] == 2:
            rows[-1]["individual"] = 10**6
        insert(self, session, table, rows)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_insert", spoil_the_last_insert)
        with pytest.raises(IntegrityError, match="FOREIGN KEY"):
            phylon.evolve("toy", name="run", generations=4, workspace=broken)
    assert query(broken, "SELECT max(born) FROM individuals") == [(1,)]
    phylon.resume(workspace=broken)
    assert history(broken) == history(unbroken)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM core_results",
        "DROP VIEW runs",
        "WITH x AS (SELECT 1) UPDATE core_runs SET name = 'x'",
        "SELECT 1; DELETE FROM core_results",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 7",
        "SELECT * FROM nowhere",
    ],
)
def test_sql_is_read_only(trained, tmp_path, statement):
    with pytest.raises(phylon.InputError, match=r"read-only.*population"):
        phylon.Workspace(trained).sql(statement)
    assert count(trained, "results") == 8
    assert not (tmp_path / "other.db").exists()


def test_sql_keeps_columns_with_one_name_and_text_with_colons(trained):
    rows = phylon.Workspace(trained).sql("SELECT 1 AS a, 2 AS a, ':b 5%' AS c")
    assert rows == [{"a": 1, "a_2": 2, "c": ":b 5%"}]


def test_an_open_reader_does_not_disturb_a_run(workspace):
    phylon.evolve("toy", generations=2, workspace=workspace)
    with closing(sqlite3.connect(workspace / "phylon.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM population").fetchone()
        assert phylon.resume(generations=5, workspace=workspace).summary()["generations"] == 5


def test_processes_that_start_at_once_share_a_new_workspace(tmp_path):
    processes = [start(tmp_path, "evolve", "toy", "--generations", 3) for _ in range(3)]
    assert ["MLflow" in p.communicate()[1].split("Try next")[0] for p in processes] == [False] * 3
    assert query(tmp_path, "SELECT name, status FROM runs ORDER BY 1") == [
        (f"toy-{number}", "finished") for number in (1, 2, 3)
    ]


def test_the_database_can_lie_elsewhere(workspace, tmp_path):
    complete(workspace, "db", "upgrade", PHYLON_DATABASE_URL=f"sqlite:///{tmp_path}/phylon.db")
    assert query(tmp_path, "SELECT * FROM runs") == []
    assert not (workspace / "phylon.db").exists()


def test_another_kind_of_database_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("PHYLON_DATABASE_URL", "oracle://me:secret@127.0.0.1/runs")
    with pytest.raises(phylon.InputError, match="expected a SQLite file") as error:
        phylon.Workspace()
    assert "secret" not in str(error.value)
