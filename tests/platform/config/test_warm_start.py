"""Starting a run from another's champion or generation."""

import pytest
from sklearn.datasets import load_diabetes

import phylon
from helpers import history, orders, query

TOY = {"population": 6, "generations": 4, "mlflow": False, "elitism": 0.5}


@pytest.fixture
def first(workspace):
    return phylon.evolve("toy", name="first", fault="nan", workspace=workspace, **TOY)


def test_a_champion_founds_a_run_whose_lineage_crosses_over(first, command):
    arguments = ["--from", "first", "--name", "next", "--generations", 3, "--population", 5]
    assert command("evolve", *arguments, "--workspace", first.workspace).exit_code == 0
    run, champion = phylon.Workspace(first.workspace).run("next"), first.summary()["champion"]

    founders = run.table("lineage").query("generation == 0")
    assert (
        founders[["parent_run", "parent"]].values.tolist()
        == [["first", champion["individual"]]] * 5
    )
    assert founders.operator.tolist() == ["copy"] + ["mutation"] * 4
    assert run.table("individuals").genome[0] == champion["genome"]
    assert [row for row in run.lineage() if row["run"] == "first"] == first.lineage()
    assert run.lineage(0)[0]["gain"] == 0
    settings = run.summary()["settings"]
    assert [settings[name] for name in ("elitism", "fault", "population")] == [0.5, "nan", 5]
    tree = command("lineage", "next", "--workspace", first.workspace).stdout
    assert f"● {champion['individual']} of first" in tree


@pytest.mark.parametrize("strategy", ["sdag", "aging", "random"])
def test_a_generation_gives_its_best_to_any_strategy(first, strategy):
    run = phylon.evolve(
        from_run=first, from_generation=1, strategy=strategy, population=2, generations=3
    )
    alive = first.table("population").query("generation == 1").dropna(subset="fitness")
    best = alive.drop_duplicates("individual").sort_values(
        "fitness", ascending=False, kind="stable"
    )
    crossing = run.table("lineage").query("parent_run == 'first'")
    assert crossing.generation.tolist() == [0, 0]
    assert run.table("population").fitness[:2].tolist() == best.fitness[:2].tolist()


def test_an_interruption_before_the_first_generation_changes_nothing(first):
    def interrupt(progress):
        raise KeyboardInterrupt

    options = {"from_run": first, "from_generation": "last", "generations": 3}
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve(name="broken", progress=interrupt, **options)
    assert query(first.workspace, "SELECT * FROM generations WHERE run = 'broken'") == []
    phylon.resume("broken", workspace=first.workspace)
    phylon.evolve(name="whole", **options)
    assert history(first.workspace, "broken") == history(first.workspace, "whole")


def test_a_table_goes_on_from_its_weights_on_other_data(workspace):
    X, y = load_diabetes(return_X_y=True)
    options = {"population": 5, "generations": 9, "mlflow": False, "workspace": workspace}
    first = phylon.evolve((X[:300], y[:300]), family="graph", **options)
    # At this rate nothing is learnt, so the score is that of the inherited weights.
    run = phylon.evolve((X, y), from_run=first, generations=1, learning_rate=1e-9)
    assert run.summary()["champion"]["genome"] == first.summary()["champion"]["genome"]
    assert run.summary()["valid"]["r2"] > 0.3
    assert run.summary()["overlap"] == 240
    assert run.lineage()[0]["gain"] is None  # scores on other data do not compare

    with pytest.raises(phylon.InputError, match="depend on its columns"):
        phylon.evolve((X[:, :5], y), from_run=first)
    with pytest.raises(phylon.InputError, match="over max_nodes = 0"):
        phylon.evolve(from_run=first, from_generation=3, max_nodes=0)


def test_a_new_preset_beats_what_is_inherited(first):
    run = phylon.evolve(from_run=first, preset="thesis", generations=1)
    assert run.summary()["settings"]["population"] == 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Expected DATA, or a run to start from"),
        ("toy --from-generation 1", "Expected the run to start from"),
        ("--from firs", "Did you mean 'first'?"),
        ("--from first --from-generation 4", "has 4 generations"),
        ("--from first --from-generation 1 --from-individual 1", "and not both"),
        ("iris --from first", "need toy"),
    ],
)
def test_bad_starts(first, command, arguments, message):
    done = command("evolve", *arguments.split(), "--workspace", first.workspace)
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert query(first.workspace, "SELECT name FROM runs") == [("first",)]


def test_inherited_weights_compute_the_same_on_rows_of_another_scale(workspace):
    frame, options = orders(300).drop(columns="band"), {"mlflow": False, "workspace": workspace}
    first = phylon.evolve(
        frame, family="graph", target="cost", population=3, generations=9, **options
    )
    some = frame[(frame.shop == "Rye") & (frame.cost > 35)].dropna().iloc[:, ::-1]
    run = phylon.evolve(some, from_run=first, generations=1, learning_rate=1e-12, final_epochs=1)
    assert run.score(frame) == pytest.approx(first.score(frame), rel=1e-4)
    assert phylon.resume(run, generations=2).summary()["generations"] == 2

    same = phylon.train(first, epochs=1)
    assert same.table("runs").dataset[0] == first.table("runs").dataset[0]
    for changed in ({"target": "stamp"}, {"drop": "shop"}, {"scaling": "unit"}):
        with pytest.raises(
            phylon.InputError, match=f"setting '{next(iter(changed))}' would change"
        ):
            phylon.evolve(from_run=first, **changed)
