"""The lookup trainer, on made-up scores in the benchmark's layout."""

import shutil
from itertools import product
from pathlib import Path
from random import Random

import pytest

import phylon
from helpers import query
from phylon.genomes.cells.genome import OPS, Cell
from phylon.genomes.cells.space import CellSpace
from phylon_trainers.lookup import nasbench

CELLS = [Cell(ops) for ops in product(OPS, repeat=6)]


def validation(cell):
    convolutions = sum("conv" in cell.ops[at] for at in cell.live)
    return round(50 + 5 * convolutions + Random(cell.name).random(), 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The test scores run against the validation scores, so a search that saw them would show."""
    made = tmp_path_factory.mktemp("bench")
    scores = {cell.name: validation(cell) for cell in CELLS}
    for name, column, sign in ((nasbench.SHORT, "val", 1), (nasbench.FULL, "test", -1)):
        rows = [f"{cell},{sign * score % 100:.3f}" for cell, score in scores.items()]
        (made / name).write_text("\n".join([f"cellstr,cifar10-{column}", *rows]) + "\n")
    return made


def test_a_search_sees_validation_scores_and_only_its_champion_is_tested(
    folder, workspace, command
):
    flags = ["--strategy", "aging", "--evaluations", 60, "--name", "run"]
    done = command("evolve", folder, *flags, "--workspace", workspace)
    assert done.exit_code == 0, done.stderr
    assert "node 2 to 3: " in done.stdout
    assert "phylon predict" not in done.stderr
    run = phylon.Workspace(workspace).run("run")
    summary = run.summary()
    score = validation(CellSpace().load(summary["champion"]["spec"]))
    assert query(workspace, "SELECT max(fitness) FROM population") == [(score,)]
    assert summary["test"] == {"accuracy": pytest.approx(1 - score / 100)}
    assert query(workspace, "SELECT count(*) FROM results WHERE split = 'test'") == [(1,)]
    assert any(row["change"].startswith("edge ") for row in run.lineage())
    with pytest.raises(phylon.InputError, match="scores and no weights"):
        run.export(format="python")


def test_a_cell_is_never_said_to_have_trained_for_other_epochs(folder, workspace):
    settings = {"strategy": "random", "generations": 1, "mlflow": False, "workspace": workspace}
    with pytest.raises(phylon.InputError, match="has 200 epochs, or 0"):
        phylon.evolve(folder, final_epochs=3, **settings)
    untested = phylon.evolve(folder, final_epochs=0, **settings)
    assert phylon.train(untested).summary()["model"]["epochs"] == 200


def test_strategies_are_compared_at_an_equal_budget(folder, workspace, caplog):
    file = {"name": "race", "data": str(folder), "seeds": [0, 1, 2], "settings": {"mlflow": False}}
    file["space"] = {"strategy": ["random", "aging"]}
    phylon.plan_sweep(file, workspace=workspace)
    assert "To compare them at equal cost" in caplog.text
    caplog.clear()
    file["settings"]["evaluations"] = 200
    trials = phylon.sweep(file, workspace=workspace).summary()["trials"]
    assert "equal cost" not in caplog.text
    assert [trial["settings"]["strategy"] for trial in trials] == ["aging", "random"]
    assert all(200 - 16 < trial["evaluations"] <= 200 for trial in trials)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace(",", ";"), "with commas between"),
        (lambda text: text[: text.rindex("|none~0|+")], "are missing, such as"),
        (lambda text: text + "|none~0|,50", "row 15626: expected a cell"),
        (lambda text: text + f"{CELLS[0].name},7", "another score"),
        (lambda text: text + f"{CELLS[0].name},nan", "expected a percentage"),
        (lambda text: "", "an empty file"),
    ],
)
def test_a_bad_table_names_its_fault(folder, spoil, message):
    path = Path(shutil.copytree(folder, "bench"), nasbench.SHORT)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(phylon.InputError, match=message):
        phylon.evolve("bench")


def test_a_table_that_a_spreadsheet_saved_reads_the_same(folder):
    header, *rows = (folder / nasbench.SHORT).read_text().splitlines()
    saved = "\r\n".join([header, *(f'"{row}"'.replace(",", '"," ') for row in rows[::-1]), ","])
    Path("saved.csv").write_text(saved, "utf-8-sig")
    found, clean = (
        nasbench.read(p, "cifar10-val") for p in (Path("saved.csv"), folder / nasbench.SHORT)
    )
    assert list(found.items()) == list(clean.items())
