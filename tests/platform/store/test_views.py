"""The columns that the views compute, and what `phylon sql` adds, on both databases."""

import csv
import io
import json
import statistics

import pytest

import phylon
from helpers import outside_connection, query
from phylon.genomes.blocks.genome import Block, BlockDag


def test_the_gain_in_sql_is_that_of_the_lineage(either):
    options = {"mlflow": False, "final_epochs": 0, "workspace": either}
    toy = phylon.evolve("toy", population=6, generations=4, fault="nan", **options)
    graph = phylon.evolve("diabetes", family="graph", population=3, generations=9, **options)
    for run in (toy, graph, phylon.evolve(from_run=toy, generations=2, seed=3)):
        links = run.table("lineage").drop_duplicates("child")
        expected = [run.lineage(child)[0]["gain"] for child in links.child.tolist()]
        assert any(expected)
        assert links.gain.astype(object).where(links.gain.notna(), None).tolist() == expected


def test_genes_have_their_activations(either):
    options = {"mlflow": False, "final_epochs": 0, "workspace": either, "generations": 1}
    run = phylon.evolve(
        "diabetes", strategy="node-splitting", first_nodes=1, activation="tanh", **options
    )
    assert run.table("genes").activation.fillna("output").tolist() == ["tanh"] * 11 + ["output"] * 2
    blocks = Block("conv", (-1,), 3, 8), Block("conv", (0,), 3, 8, "selu"), Block("max_pool", (1,))
    with outside_connection(either) as db:
        spec = json.dumps(BlockDag(blocks).spec())
        db.execute(f"INSERT INTO core_genomes (hash, kind, spec) VALUES ('a', 'b', '{spec}')")
    sql = "SELECT activation FROM genes WHERE genome = 'a' ORDER BY position"
    assert query(either, sql) == [("relu",), ("selu",), (None,)]


def test_a_standard_deviation_as_csv(either, command):
    run = phylon.evolve("toy", generations=2, mlflow=False, workspace=either)
    sql = "SELECT stddev(fitness) AS sd, stddev_pop(fitness) AS whole, '=1' AS text FROM population"
    done = command("sql", sql, "--csv", "--workspace", either)
    [row], fitness = csv.DictReader(io.StringIO(done.stdout)), run.table("population").fitness
    assert float(row["sd"]) == pytest.approx(statistics.stdev(fitness), rel=1e-12)
    assert float(row["whole"]) == pytest.approx(statistics.pstdev(fitness), rel=1e-12)
    assert row["text"] == "'=1"
