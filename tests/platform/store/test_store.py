import json
import re

import pytest
from sqlalchemy.exc import IntegrityError

import phylon
from helpers import (
    PATIENCE_SECONDS,
    ROOT,
    SERVED,
    complete,
    count,
    history,
    outside_connection,
    query,
    start,
    using,
)
from phylon.store.checkpoints import Checkpoints
from phylon.store.models import MemberRow
from sweep_files import toy_sweep

CONTRACT = {
    "runs": "name strategy status seed settings sweep mlflow_run_id started_at heartbeat_at",
    "genomes": "hash kind spec",
    "genes": "genome position op inputs",
    "individuals": "run individual genome born operator",
    "mutations": "run individual kind detail",
    "population": "run generation slot individual genome age fitness loss params",
    "lineage": "run child parent parent_run role operator generation",
    "evaluations": "run genome status error seconds finished_at curve",
    "predictions": "run individual predicted deviation",
    "results": "run individual split metric value",
}
TOY = {"population": 6, "generations": 4, "fault": "nan", "mlflow": False}
TABLE = {"family": "graph", "population": 5, "generations": 4, "final_epochs": 2, "mlflow": False}
UNEQUAL = ("seconds", "compute", "started_at", "heartbeat_at", "finished_at")


def stock(workspace):
    with using(workspace):
        phylon.evolve("toy", name="digits-1", workspace=workspace, **TOY)
        phylon.evolve("iris", name="iris", workspace=workspace, **TABLE)
        phylon.evolve("toy", name="guided", strategy="pnas", workspace=workspace, **TOY)
        phylon.evolve(from_run="digits-1", name="heir", workspace=workspace, **TOY)
        file = toy_sweep({"elitism": [0.1, 0.5]}, {"final_epochs": 1}, name="first-try")
        phylon.sweep(file, workspace=workspace)
    return workspace


@pytest.fixture(scope="module")
def on_sqlite(new_workspace):
    return stock(new_workspace())


@pytest.fixture(scope="module")
def on_postgresql(new_served):
    return stock(new_served())


@pytest.fixture(params=["on_sqlite", "on_postgresql"])
def stocked(request):
    with using(request.getfixturevalue(request.param)) as workspace:
        yield workspace


@pytest.mark.parametrize("view", CONTRACT)
def test_the_promised_columns_have_rows(stocked, view):
    assert query(stocked, f"SELECT {', '.join(CONTRACT[view].split())} FROM {view}")


def test_every_view_recipe_and_reading_is_the_same_on_both_databases(on_sqlite, on_postgresql):
    views = query(on_sqlite, "SELECT name FROM sqlite_master WHERE type = 'view'")
    recipes = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)

    def comparable(rows):
        def plain(value):
            return round(value, 9) if isinstance(value, float) else value

        return sorted(
            str({k: plain(v) for k, v in row.items() if k not in UNEQUAL}) for row in rows
        )

    def readings(workspace):
        with using(workspace):
            opened = phylon.Workspace(workspace)
            heir = opened.run("heir")
            found = [
                opened.sql(sql) for sql in [*(f"SELECT * FROM {v}" for (v,) in views), *recipes]
            ]
            found += [
                opened.runs(),
                heir.lineage(),
                [heir.summary()],
                opened.run("iris").predict("iris"),
            ]
            found += [opened.sweep("first-try").summary()["trials"]]
            found += [heir.table(view).to_dict("records") for view in ("generations", "genes")]
            for names in (["heir"], ["first-try"], ["iris", "heir"]):
                assert opened.report(*names).stat().st_size
        return [*map(comparable, found)]

    assert readings(on_postgresql) == readings(on_sqlite)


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


def test_a_generation_commits_whole_or_not_at_all(workspace, either, monkeypatch):
    unbroken, broken, options = workspace, either, {"generations": 4, "mlflow": False}
    with using(unbroken):
        phylon.evolve("toy", name="run", workspace=unbroken, **options)
    insert = Checkpoints._insert

    def spoil_the_last_insert(self, session, table, rows):
        if table is MemberRow and rows[0]["generation"] == 2:
            rows[-1]["individual"] = 10**6
        insert(self, session, table, rows)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_insert", spoil_the_last_insert)
        with pytest.raises(IntegrityError, match=r"(?i)foreign key"):
            phylon.evolve("toy", name="run", workspace=broken, **options)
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
        "COMMIT; DELETE FROM core_results",
        "WITH x AS (DELETE FROM core_results RETURNING 1) SELECT * FROM x",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 7",
        "SELECT * FROM nowhere",
    ],
)
def test_sql_is_read_only(stocked, tmp_path, statement):
    before = count(stocked, "results")
    with pytest.raises(phylon.InputError, match=r"read-only.*population"):
        phylon.Workspace(stocked).sql(statement)
    assert count(stocked, "results") == before > 0
    assert not (tmp_path / "other.db").exists()


def test_sql_keeps_columns_with_one_name_and_text_with_colons(stocked):
    rows = phylon.Workspace(stocked).sql("SELECT 1 AS a, 2 AS a, ':b 5%' AS c")
    assert rows == [{"a": 1, "a_2": 2, "c": ":b 5%"}]


def test_a_read_transaction_held_open_throughout_disturbs_nothing(on_sqlite, either):
    opened = phylon.Workspace(either, create=True)
    with outside_connection(either) as reader:
        reader.execute("BEGIN" + " ISOLATION LEVEL REPEATABLE READ" * (either in SERVED))
        assert reader.execute("SELECT * FROM population, runs, lineage").fetchall() == []
        phylon.evolve("toy", name="run", workspace=either, **TOY)
        opened.gc()
        assert reader.execute("SELECT * FROM population").fetchall() == []
    assert history(either) == history(on_sqlite, "digits-1")


def test_sixteen_processes_that_start_at_once_share_a_new_workspace(empty):
    evolve = ["evolve", "toy", "--generations", 3, "--set"]
    processes = [start(empty, *evolve, f"mlflow={number < 3}") for number in range(16)]
    said = [process.communicate(timeout=PATIENCE_SECONDS)[1] for process in processes]

    assert [process.returncode for process in processes] == [0] * 16, said
    assert not [line for each in said for line in each.splitlines() if "behind" in line]
    names = [f"toy-{number}" for number in range(1, 17)]
    assert set(query(empty, "SELECT name, status FROM runs")) == {(n, "finished") for n in names}
    assert all(history(empty, name) == history(empty, "toy-1") for name in names)
    assert query(empty, "SELECT status FROM runs", tool="mlflow") == [("FINISHED",)] * 3


def test_deleting_and_collecting_leave_the_other_runs_whole(either):
    phylon.evolve("iris", name="payer", workspace=either, **TABLE)
    run = phylon.evolve("iris", name="run", workspace=either, **TABLE)
    phylon.sweep(toy_sweep({"elitism": [0.1]}), workspace=either)
    opened, before = phylon.Workspace(either), run.predict("iris")
    assert opened.delete("payer", "s") == ["s-t0-s0", "payer"]
    assert opened.gc()["weights"] > 0
    assert run.predict("iris") == before
    assert query(either, "SELECT * FROM studies", tool="optuna") == []
    assert phylon.resume(run, generations=6).summary()["generations"] == 6


def test_an_error_is_stored_whatever_its_characters_and_without_passwords(either):
    def fail(progress):
        raise ValueError("a \0 and a \udcff at ftp://me:p@ss/word@host/x?token=abc")

    with pytest.raises(ValueError, match="and a"):
        phylon.evolve("toy", workspace=either, callbacks=[fail], **TOY)
    stored = r"a \0 and a \udcff at ftp://me:***@host/x?token=***"
    assert query(either, "SELECT status, error FROM runs") == [("failed", stored)]


def test_the_database_can_lie_elsewhere(tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    complete(workspace, "db", "upgrade", PHYLON_DATABASE_URL=f"sqlite:///{tmp_path}/phylon.db")
    assert query(tmp_path, "SELECT * FROM runs") == []
    assert not (workspace / "phylon.db").exists()


def test_databases_that_share_a_folder_never_collect_each_others_models(workspace, monkeypatch):
    run = phylon.evolve("iris", workspace=workspace, **TABLE)
    monkeypatch.setenv("PHYLON_DATABASE_URL", f"sqlite:///{workspace}/other.db")
    assert phylon.Workspace(workspace, create=True).gc()["models"] == 0
    assert len(run.predict("iris")) == 150
