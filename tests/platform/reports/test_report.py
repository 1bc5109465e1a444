"""The reports, in a real browser that has no network."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import NullPool, create_engine, update

import phylon
from helpers import mlflow_of, orders, query
from phylon.reports import figures, tree
from phylon.store.models import GenomeRow, RunRow
from sweep_files import toy_sweep

NASTY = ['</script><img src=x onerror="document.title=1">', "<b>%{x}</b>", "{{ 7*7 }}&amp;"]
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
GRAPH = {"family": "graph", "population": 3, "mlflow": False}
TOY = {"population": 8, "generations": 6, "fault": "nan", "mlflow": False}


@pytest.fixture(scope="module")
def browse():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the path")

    @contextmanager
    def opened(path):
        errors.clear()
        page.goto(Path(path).resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        page.goto("about:blank")
        assert errors == []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        # One tab serves every test, since a new one takes two seconds more to draw a report.
        page, errors = browser.new_context(offline=True).new_page(), []
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda sent: sent.url.startswith("http") and errors.append(sent.url))
        yield opened
        browser.close()


def traces(page, panel):
    return {
        each.get("name"): each
        for each in page.evaluate("id => document.getElementById(id).data", panel)
    }


def test_a_runs_report_shows_what_is_in_sql(browse, workspace, command):
    run = phylon.evolve("toy", name="run", workspace=workspace, **TOY)
    assert command("report", "run", "--workspace", workspace).stdout == "run.html\n"
    population, champion = run.table("population"), run.summary()["champion"]
    ancestors = {row["individual"]: row for row in run.lineage()}
    by_generation = population.groupby("generation")
    with browse("run.html") as page:
        assert (
            traces(page, "fitness-generation")["best"]["y"] == by_generation.fitness.max().tolist()
        )
        assert (
            traces(page, "fitness-seconds")["champion"]["x"]
            == run.table("generations").seconds.tolist()
        )
        assert traces(page, "age")["oldest"]["y"] == by_generation.age.max().tolist()
        assert traces(page, "diversity")[""]["y"] == (by_generation.genome.nunique() / 8).tolist()
        assert traces(page, "size")["champion"]["x"] == [champion["params"]]
        assert set(traces(page, "tree")["the champion's ancestors"]["customdata"]) == set(ancestors)
        expect(page.locator("#champion rect")).to_have_count(len(champion["spec"]["genes"]) + 2)

        links = run.table("lineage").query("operator == 'crossover'")
        fitness = population.groupby("individual").fitness.max()
        theirs = links.parent.map(fitness).groupby(links.child).max().dropna()
        wins = int((fitness[theirs.index] > theirs).sum())
        assert f"{wins} of {len(theirs)}" in traces(page, "operators")[None]["text"]

        chosen = [row for row in ancestors.values() if row["parents"]][-1]
        place = sorted(ancestors).index(chosen["individual"])
        point = page.locator("#tree .trace").nth(5).locator(".point").nth(place)
        point.scroll_into_view_if_needed()
        point.click(force=True)
        panel = page.locator("#individual")
        expect(panel.locator("h3")).to_contain_text(f"Individual {chosen['individual']}")
        expect(panel).to_contain_text(chosen["change"])
        expect(panel.locator("svg")).to_have_count(1 + len(chosen["parents"]))
        panel.locator("button").first.click()
        expect(panel.locator("h3")).to_have_text(
            f"Individual {next(iter(chosen['parents'].values()))}"
        )
        page.select_option("#height", "fitness")
        expect(page.locator("#tree .ytitle")).to_have_text("fitness")


def test_what_a_mutation_added_is_marked(browse, workspace):
    run = phylon.evolve("wine", generations=2, workspace=workspace, **GRAPH)
    changes = run.table("mutations").query("individual == 2")
    with browse(run.report()) as page:
        page.fill("#find", "2")
        page.press("#find", "Enter")
        expect(page.locator("#individual h3")).to_have_text("Individual 2")
        expect(page.locator("#individual rect.new")).to_have_count(
            int((changes.kind == "node").sum())
        )
        # Those from the bias, whose number is 0, are not drawn.
        added = sum(number % 2**26 > 0 for detail in changes.detail for number in detail["on"])
        expect(page.locator("#individual path.new")).to_have_count(added)
        expect(page.locator("#individual .gone")).to_have_count(0)


MARKS = """numbers => numbers.map((number) => {
  const find = document.getElementById("find");
  find.value = number;
  find.onchange();
  const count = (mark) => document.querySelectorAll(`#individual path.${mark}`).length;
  return [count("new"), count("gone")];
})"""


@pytest.mark.parametrize(
    "method",
    [
        {"max_nodes": 8, "node_growth": 0.1, "node_inputs": 1, "population": 5, "generations": 8},
        {"preset": "thesis", "population": 5, "generations": 8},
        {"strategy": "aging", "population": 4, "generations": 4, "node_mutation": "split"},
    ],
    ids=["pruning", "crossover", "from scratch"],
)
def test_a_tables_colours_are_the_recorded_changes(browse, workspace, method):
    run = phylon.evolve("wine", mlflow=False, workspace=workspace, final_epochs=0, **method)
    expected = {}
    for number, changes in run.table("mutations").sort_values("step").groupby("individual"):
        balance = Counter()
        for detail in changes.detail:
            balance.update(detail.get("on", ()))
            balance.subtract(detail.get("off", ()))
        drawn = [sign for link, sign in balance.items() if link % 2**26]
        expected[int(number)] = [drawn.count(1), drawn.count(-1)]
    assert any(gone for _, gone in expected.values())
    with browse(run.report()) as page:
        assert dict(zip(expected, page.evaluate(MARKS, list(expected)), strict=True)) == expected


def test_a_supernets_report_has_its_mixing_weights_and_draws_the_cell_once(browse, workspace):
    run = phylon.evolve("toy", strategy="darts", generations=3, mlflow=False, workspace=workspace)
    weights = run.table("mixing_weights").query("decision == 'edge 2-3' and choice == 'none'")
    [module] = run.summary()["champion"]["spec"]["modules"]
    with browse(run.report()) as page:
        assert traces(page, "mixing")["none"]["y"] == pytest.approx(list(weights.weight))
        expect(page.locator("#champion rect.call")).to_have_count(3)
        expect(page.locator("#champion rect.module")).to_have_count(1)
        expect(page.locator("#champion rect")).to_have_count(10 + 1 + len(module["genes"]))
        expect(page.locator("main")).to_contain_text("The scores are with shared weights")
        assert "Pareto" not in page.locator("main").inner_text()


def test_a_reopened_run_does_not_give_its_new_champion_the_old_scores(browse, workspace):
    def interrupt(progress):
        if progress.champion:
            raise KeyboardInterrupt

    options = GRAPH | {"workspace": workspace}
    run = phylon.evolve("sine-cosine", name="run", generations=1, **options)
    old = run.summary()["champion"]
    with pytest.raises(KeyboardInterrupt):
        phylon.resume(run, generations=50, progress=interrupt)
    new = run.summary()["champion"]
    assert phylon.Workspace(workspace).runs()[0]["test"] is None
    with browse(run.report()) as page:
        expect(page.locator(".facts")).to_contain_text(f"#{new['individual']}")
        assert "rmse" not in page.locator(".facts").inner_text()
        expect(page.locator(".about")).to_contain_text("has had no final training")
        expect(page.locator("main")).to_contain_text("Final training, of the earlier model, #0")
    phylon.evolve("sine-cosine", name="other", generations=1, **options)
    with browse(phylon.Workspace(workspace).report("run", "other")) as page:
        place = page.locator("#runs th").all_inner_texts().index("params") + 1
        sizes = page.locator(f"#runs td:nth-child({place})").all_inner_texts()
        assert sizes[0] == str(old["params"]) != str(new["params"])


@pytest.mark.parametrize("own", [{"family": "graph", "generations": 5}, {"generations": 1}])
def test_names_from_the_data_stay_text(browse, workspace, own):
    frame = orders(120).drop(columns="cost").rename(columns={"stamp": NASTY[1], "band": NASTY[0]})
    frame[NASTY[0]] = frame[NASTY[0]].map(dict(zip(frame[NASTY[0]].unique(), NASTY, strict=True)))
    test = frame[90:]
    options = own | {"population": 3, "workspace": workspace, "name": "run"}
    run = phylon.evolve(frame[:90], test=test, target=NASTY[0], **options)
    mlflow, _ = mlflow_of(workspace)
    with browse(mlflow.download_artifacts(run.summary()["mlflow_run_id"], "report.html")) as page:
        assert page.title() == "run · Phylon"
        expect(page.locator(".facts")).to_contain_text("finished")
        expect(page.locator("img, b, tspan[style*=bold]")).to_have_count(0)
        for name in NASTY:
            expect(page.locator(".about")).to_contain_text(name)
            if "family" in own or name == NASTY[1]:  # a dense network's drawing names no class
                expect(page.locator("#champion")).to_contain_text(name[:20])
            expect(page.locator("#answers-0")).to_contain_text(name[:20])
        predicted, classes = (
            np.array([row["prediction"] for row in run.predict(test)]),
            sorted(NASTY),
        )
        counts = [
            [((test[NASTY[0]] == a) & (predicted == p)).sum() for p in classes] for a in classes
        ]
        assert traces(page, "answers-0")[None]["text"] == [
            [str(n or "") for n in row] for row in counts
        ]


def test_a_regression_and_a_comparison(browse, workspace):
    options = {"population": 3, "generations": 5, "mlflow": False, "workspace": workspace}
    runs = [
        phylon.evolve("diabetes", name=f"r{size}", batch_size=size, **options) for size in (8, 16)
    ]
    with browse(runs[0].report("reports/")) as page:
        points = traces(page, "answers-0")[""]
        error = np.abs(np.subtract(points["x"], points["y"])).mean()
        assert error == pytest.approx(runs[0].summary()["test"]["mae"])
    with browse(phylon.Workspace(workspace).report("r8", "r16")) as page:
        assert page.locator("#runs th").all_inner_texts()[-2:] == ["seconds", "batch_size"]
        for cost in ("evaluations", "compute"):
            assert list(traces(page, f"progress-{cost}")) == ["r8", "r16"]


def test_a_sweeps_report(browse, workspace):
    space = {"elitism": [0.1, 0.5], "depths": [[4], [8, 16]]}
    sweep = phylon.sweep(toy_sweep(space, seeds=[0, 1]), workspace=workspace)
    trials = sweep.summary()["trials"]
    with browse(sweep.report()) as page:
        assert page.locator("#ranking td:nth-child(2)").all_inner_texts() == [
            str(t["trial"]) for t in trials
        ]
        assert traces(page, "trials")["a trial's mean"]["y"] == [trial["mean"] for trial in trials]
        assert len(traces(page, "setting-1")["a seed"]["y"]) == 8


def test_runs_that_have_little_to_show(browse, workspace):
    def interrupt(progress):
        raise KeyboardInterrupt

    options = TOY | {"workspace": workspace, "generations": 2}
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve("toy", name="empty", progress=interrupt, **options)
    with pytest.raises(phylon.PhylonError):
        phylon.evolve("toy", name="failed", fault_share=1, **options)
    phylon.train(phylon.evolve("toy", name="whole", **options), name="trained")
    opened = phylon.Workspace(workspace)
    for names, words in (
        (["empty"], "interrupted"),
        (["failed"], "Failed: the result was not a finite number"),
        (["trained"], "of whole"),
        (["empty", "failed", "whole"], "3 runs compared"),
    ):
        with browse(opened.report(*names)) as page:
            expect(page.locator("body")).to_contain_text(words)


def test_a_large_run_is_cut_down_around_its_champion(browse, workspace, monkeypatch):
    """benchmarks/report.py does this at 100,000 individuals, with the limits as they are."""
    monkeypatch.setattr(tree, "MOST_DRAWN", 60)
    monkeypatch.setattr(tree, "SPEC_BYTES", 5000)
    run = phylon.evolve("toy", workspace=workspace, **TOY | {"population": 30, "generations": 10})
    [(total,)] = query(workspace, "SELECT count(*) FROM individuals")
    with browse(run.report()) as page:
        expect(page.locator("main")).to_contain_text(f"Of {total} individuals, 60 are drawn")
        expect(page.locator("#individual svg").first).to_be_visible()
        page.fill("#find", str(traces(page, "tree")["others"]["customdata"][0]))
        page.press("#find", "Enter")
        expect(page.locator("#individual")).to_contain_text("Individual")


OWN_FAMILY = """
from dataclasses import dataclass

from phylon.interfaces.genome import Genome, Node
from phylon_trainers.lookup.family import LookupFamily as Family


@dataclass(frozen=True)
class Ops(Genome):
    kind = "ops"
    genes: list

    def spec(self):
        return {"genes": self.genes}

    @classmethod
    def from_spec(cls, spec):
        return cls(spec["genes"])
"""
OVERRIDES = """
    def describe(self):
        return ["a line of its own"]

    def drawing(self, terminals):
        boxes = [Node("conv", [at], (gene["op"],)) for at, gene in enumerate(self.genes)]
        return [Node("input", lines=("start",)), *boxes]

    @classmethod
    def describe_change(cls, change):
        return "words of its own"
"""


@pytest.mark.parametrize(
    "source",
    [OWN_FAMILY, OWN_FAMILY + OVERRIDES, None],
    ids=["defaults", "overrides", "uninstalled"],
)
def test_a_genome_from_outside_the_package(browse, workspace, monkeypatch, tmp_path, source):
    run = phylon.evolve("toy", name="run", workspace=workspace, **TOY)
    with create_engine(f"sqlite:///{workspace}/phylon.db", poolclass=NullPool).begin() as database:
        database.execute(update(GenomeRow).values(kind="ops"))
        database.execute(update(RunRow).values(family="ops"))
    if source:
        (tmp_path / "own_family.py").write_text(source)
        (info := tmp_path / "own-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: own\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[phylon.families]\nops = own_family:Family\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def output(*words):
        command = [sys.executable, "-m", "phylon_cli", *words, "--workspace", workspace]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    is_own = source not in (OWN_FAMILY, None)
    assert ("a line of its own" if is_own else '{"genes": [{') in output("show", "run")
    last = str(run.summary()["individuals"] - 1)
    assert ("words of its own" if is_own else "crossover") in output("lineage", "run", last)
    with browse(output("report", "run").strip()) as page:
        page.fill("#find", last)
        page.press("#find", "Enter")
        expect(page.locator("#champion")).to_contain_text("start" if is_own else '{"genes": [{')
        expect(page.locator(f"#individual {'svg' if is_own else 'pre'}").nth(1)).to_be_visible()


def test_built_in_genomes_are_described_without_loading_a_family(trained):
    program = (
        "import sys, phylon, phylon_cli.summaries as summaries;"
        f"summaries.print_run(run := phylon.Workspace({str(trained)!r}).run('demo'));"
        "run.lineage(); run.report(); sys.exit('phylon_trainers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_the_pareto_front():
    points = [
        figures.Sized(*each, "") for each in ((3, 0.9), (1, 0.5), (2, 0.4), (1, 0.6), (4, 0.9))
    ]
    assert [each[:2] for each in figures.pareto_front(points, "accuracy")] == [(1, 0.6), (3, 0.9)]
    assert [each[:2] for each in figures.pareto_front(points, "rmse")] == [(1, 0.5), (2, 0.4)]


def test_a_report_replaces_no_other_kind_of_file(trained, command):
    Path("data.csv").write_text("mine")
    done = command("report", "demo", "--output", "data.csv", "--workspace", trained)
    assert (done.exit_code, Path("data.csv").read_text()) == (2, "mine")
