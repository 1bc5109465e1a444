"""A report or an export replaces a file only where that loses nothing."""

import re
from pathlib import Path

import pytest

import phylon
from sweep_files import toy_sweep

TOY = {"population": 5, "generations": 2, "mlflow": False}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    for name in "abc":
        phylon.evolve("toy", name=name, workspace=folder, **TOY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        phylon.sweep(toy_sweep({"elitism": [0.1]}), workspace=folder)
    options = TOY | {"family": "graph", "generations": 1, "final_epochs": 1}
    phylon.evolve("wine", name="wine", workspace=folder, **options)
    return phylon.Workspace(folder)


@pytest.mark.parametrize("names", [["a"], ["s"], ["a", "b"]])
def test_a_report_replaces_a_page_only_by_force(opened, command, names):
    (page := Path("index.html")).write_text("mine")
    arguments = ["report", *names, "-o", page, "--workspace", opened.path]
    done = command(*arguments)
    assert (done.exit_code, "index.html exists" in done.stderr) == (2, True)
    assert page.read_text() == "mine"
    assert command(*arguments, "--force").exit_code == command(*arguments).exit_code == 0
    assert page.stat().st_size > 10_000


def test_a_report_follows_its_run_until_it_is_edited(opened):
    page = opened.report("c", output="page.html")
    before = page.read_bytes()
    phylon.resume(opened.run("c"), generations=3)
    assert opened.report("c", output=page).read_bytes() != before

    with pytest.raises(phylon.InputError, match="--force"):
        opened.report("a", output=page)
    with pytest.raises(phylon.InputError, match="--force"):
        phylon.evolve("toy", name="c", workspace="another", **TOY).report(page)
    page = opened.report("c")
    page.write_bytes(page.read_bytes().replace(b"<main>", b"<main><p>My notes</p>"))
    with pytest.raises(phylon.InputError, match="--force"):
        opened.report("c")


def test_a_page_without_a_stamp_or_of_another_run_is_kept_under_the_default_name(opened):
    page = opened.report("a")
    page.write_bytes(re.sub(rb"<!-- phylon.*\n", b"", page.read_bytes(), count=1))
    with pytest.raises(phylon.InputError, match="--force"):
        opened.report("a")
    opened.report("b", output=page, force=True)
    with pytest.raises(phylon.InputError, match="--force"):
        opened.report("a")


def test_comparisons_share_their_default_name_and_no_other(opened):
    assert opened.report("a", "b") == opened.report("b", "c")
    opened.report("a", "b", output="two.html")
    with pytest.raises(phylon.InputError, match="--force"):
        opened.report("b", "c", output="two.html")


@pytest.mark.parametrize(
    ("output", "mine"),
    [("best.pt2", "best.pt2"), ("best.onnx", "best.onnx"), ("best.pt2", "best_io.py")],
)
def test_an_export_writes_nothing_if_one_file_is_in_the_way(opened, output, mine):
    Path(mine).write_text("mine")
    with pytest.raises(phylon.InputError, match=f"{mine} exists"):
        opened.run("wine").export(output)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(mine, "mine")]


def test_an_export_is_replaced_by_the_same_model_and_not_by_the_next(opened):
    run = opened.run("wine")
    assert run.export("best.pt2") == run.export("best.pt2")
    before = Path("best.pt2").read_bytes()
    phylon.resume(run, generations=30)
    with pytest.raises(phylon.InputError, match=r"best\.pt2 exists"):
        run.export("best.pt2")
    assert Path("best.pt2").read_bytes() == before
    run.export("best.pt2", force=True)
    assert Path("best.pt2").read_bytes() != before
