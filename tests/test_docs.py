"""The docs' recipes and examples run, and their references match the code."""

import re
import runpy
import subprocess
from ast import literal_eval
from collections import defaultdict
from importlib.metadata import distribution
from pathlib import Path
from statistics import mean

import pandas as pd
import pytest

import phylon
from helpers import ROOT, forked, orders, query
from phylon.config.plan import check
from sweep_files import toy_sweep, write

DOCS = ROOT / "docs"
SQL_PAGE = (DOCS / "sql.md").read_text()
RECIPES = dict(re.findall(r"### (.+?)\n.*?```sql\n(.*?)```", SQL_PAGE, re.DOTALL))


@pytest.fixture(scope="module")
def folder(new_workspace):
    """Two runs, so that a recipe that forgets to name its run gives a wrong answer."""
    folder = new_workspace()
    for name, seed in (("other", 5), ("digits-1", 1)):
        phylon.evolve("toy", name=name, seed=seed, population=6, fault="nan", workspace=folder)
    return folder


def recipe(folder, title):
    return [tuple(row.values()) for row in phylon.Workspace(folder).sql(RECIPES[title])]


def rows(folder, columns, view):
    return query(folder, f"SELECT {columns} FROM {view} WHERE run = 'digits-1'")


def family(folder, individual):
    parents = [
        parent for child, parent in rows(folder, "child, parent", "lineage") if child == individual
    ]
    return {individual}.union(*(family(folder, parent) for parent in set(parents)))


def test_ancestors(folder):
    champion = phylon.Workspace(folder).run("digits-1").summary()["champion"]["individual"]
    expected = sorted(family(folder, champion) - {champion}, reverse=True)
    assert len(expected) > 2  # more than its parents
    assert [row[0] for row in recipe(folder, "All ancestors of the champion")] == expected


def test_common_ancestor(folder):
    expected = max(family(folder, 20) & family(folder, 21))
    assert recipe(folder, "The latest common ancestor") == [(expected,)]


@pytest.mark.parametrize("title", ["All ancestors of the champion", "The latest common ancestor"])
def test_a_recursive_recipe_never_reads_a_whole_run(folder, title):
    steps = [step for *_, step in query(folder, f"EXPLAIN QUERY PLAN {RECIPES[title]}")]
    assert any("(run_id=? AND child=?)" in step for step in steps)
    assert not [step for step in steps if re.match(r"SEARCH [ip] .*run_id=\?\)", step)]


def test_operators(folder):
    fitness = dict(rows(folder, "individual, fitness", "population"))
    links, better = rows(folder, "child, parent", "lineage"), defaultdict(list)
    for child, kind in set(rows(folder, "individual, kind", "mutations")):
        theirs = [fitness[p] for c, p in links if c == child and fitness[p] is not None]
        better[kind].append(
            bool(theirs) and fitness[child] is not None and fitness[child] > max(theirs)
        )
    found = {row[0]: row[1:3] for row in recipe(folder, "Which operators improve on their parents")}
    assert found == {kind: pytest.approx((len(each), mean(each))) for kind, each in better.items()}


def test_age(folder):
    slots = rows(folder, "generation, age", "population")
    ages = [[age for g, age in slots if g == generation] for generation in range(10)]
    expected = [pytest.approx((g, mean(each), max(each))) for g, each in enumerate(ages)]
    assert recipe(folder, "Age by generation") == expected


def test_failures(folder):
    failed = rows(folder, "status", "evaluations").count(("failed",))
    assert [row[:2] for row in recipe(folder, "Why candidates failed")] == [("diverged", failed)]


def test_the_surrogates_misses(workspace):
    options = {"generations": 2, "mlflow": False, "workspace": workspace}
    phylon.evolve("toy", name="digits-1", strategy="pnas", **options)
    fitness = dict(rows(workspace, "individual, fitness", "population"))
    predicted = rows(workspace, "individual, predicted", "predictions")
    miss = mean(abs(value - fitness[individual]) for individual, value in predicted)
    [found] = recipe(workspace, "How good the surrogate is")
    assert found[:2] == pytest.approx((1, miss))


def test_the_champions_modules_and_their_ancestors(either):
    options = {"strategy": "leaf", "mlflow": False, "workspace": either}
    phylon.evolve("toy", name="other", generations=2, seed=3, **options)
    run = phylon.evolve("toy", name="digits-1", generations=6, **options)
    parts = {row.part: row for row in run.table("parts").itertuples()}

    def line(number):
        relatives = [int(n) for n in (parts[number].parent, parts[number].mate) if pd.notna(n)]
        return {number}.union(*map(line, relatives))

    modules = [int(each["name"][1:]) for each in run.summary()["champion"]["spec"]["modules"]]
    expected = {(module, ancestor) for module in modules for ancestor in line(module)}
    assert len(expected) > len(modules)
    found = recipe(either, "The champion's modules, and where each came from")
    assert sorted(row[:2] for row in found) == sorted(expected)


def test_the_example_of_a_comparison_is_valid():
    assert len(phylon.plan_sweep(ROOT / "examples" / "compare.toml")) == 5 * 3


def test_a_sweeps_runs(workspace):
    file = toy_sweep({"elitism": [0.1, 0.5]}, {"final_epochs": 1}, name="first-try", seeds=[0, 1])
    trials = phylon.sweep(file, workspace=workspace).summary()["trials"]
    expected = sorted((trial["settings"]["elitism"], 2, trial["mean"]) for trial in trials)
    assert recipe(workspace, "A sweep's runs by one setting") == [*map(pytest.approx, expected)]


def test_the_sweeps_page_has_valid_files():
    whole, axes = re.findall(r"```toml\n(.*?)```", (DOCS / "sweeps.md").read_text(), re.DOTALL)
    assert len(phylon.plan_sweep(write(whole))) == 8
    assert (
        len(phylon.plan_sweep(write(f'data = "digits"\nsampler = "tpe"\ntrials = 5\n{axes}'))) == 5
    )


def test_the_schema_page_lists_every_view_and_column(folder):
    listed = {
        view: re.findall(r"`(\w+)`", columns)
        for view, columns in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", SQL_PAGE, re.MULTILINE)
    }
    assert listed == {
        view: [name for (name,) in query(folder, "SELECT name FROM pragma_table_info(?)", view)]
        for (view,) in query(folder, "SELECT name FROM sqlite_master WHERE type = 'view'")
    }


def test_the_generated_pages_are_current():
    generator = runpy.run_path(str(DOCS / "generate.py"))
    owners = {row["of"] for row in phylon.describe_settings()}
    of_the_tests = set(distribution("toy_plugins").entry_points.names)
    assert owners - of_the_tests == generator["OWNERS"].keys()
    for name, text in generator["pages"]().items():
        assert (DOCS / name).read_text() == text, "run `make docs`"


def test_a_familys_defaults_are_those_of_its_default_strategy():
    shown = {(row["of"], row["setting"]): row["default"] for row in phylon.describe_settings()}
    cap = check("cnn", {})[2].max_params
    other = check("cnn", {"strategy": "sdag"})[2].max_params
    assert shown["cnn", "max_params"] == f"{cap} (other strategies: {other})"
    assert shown["cnn", "learning_rate"] == "not used (other strategies: 0.02)"
    assert shown["cnn", "image_size"] == "32"
    assert shown["graph", "activation"] == '"relu" (cascade: "tanh", neat: "steep_sigmoid")'
    assert shown["graph", "decimal"] == ""


def test_the_ten_main_settings_exist():
    opening = (DOCS / "settings.md").read_text().split("\n## ")[0]
    names = re.findall(r"^\| `(\w+)` \|", opening, re.MULTILINE)
    assert len(names) == 10
    assert set(names) <= {row["setting"] for row in phylon.describe_settings()}


def test_the_python_examples_run(tmp_path):
    pages = [(DOCS / name).read_text() for name in ("python.md", "mlflow.md")]
    script = "\n".join(re.findall(r"```python\n(.*?)```", "".join(pages), re.DOTALL))
    done = subprocess.run(forked(script), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(
        r"[01]\.\d+\n\[\{'generation': 0.*\n\[[\d. ]+\]\n\[\d(, \d){4}\]\n", done.stdout
    )


@pytest.mark.xdist_group("exports")  # where the exporters are already imported
def test_the_export_pages_example_runs(workspace, capsys, monkeypatch):
    options = {"generations": 1, "mlflow": False, "workspace": workspace}
    run = phylon.evolve(orders(60), target="band", **options)
    for name in ("houses.py", "houses.pt2", "houses.onnx"):
        run.export(name)
    orders(2, seed=1).to_csv("new-houses.csv", index=False)
    monkeypatch.syspath_prepend(Path.cwd())
    exec(re.search(r"```python\n(.*?)```", (DOCS / "export.md").read_text(), re.DOTALL)[1], {})
    found = [
        [row["prediction"] for row in literal_eval(line)]
        for line in capsys.readouterr().out.splitlines()
    ]
    assert found == [[row["prediction"] for row in run.predict("new-houses.csv")]] * 3


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
