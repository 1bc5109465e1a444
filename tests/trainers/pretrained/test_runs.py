"""Whole runs with the smallest real backbone, and with a vision transformer from a local file."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file

import phylon
from helpers import (
    ROOT,
    complete,
    count,
    history,
    kill,
    mlflow_uri,
    query,
    set_flags,
    start,
    wait_until,
)
from photos import BACKBONE, SHAPES, drawing, drawings, put
from phylon.config.plan import Plan
from phylon.genomes.backbones.genome import FINAL, BackboneSet, Input
from phylon.interfaces.jobs import Job, Task
from phylon_trainers.pretrained import backbones
from phylon_trainers.pretrained.features import Extractor
from phylon_trainers.pretrained.model import PretrainedModel
from stalling_hub import stalling_hub

pytestmark = pytest.mark.xdist_group("exports")  # where the exporters are already imported
QUICK = {"backbones": BACKBONE, "device": "cpu", "generations": 1, "mlflow": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawings")
    drawings(folder / "train", range(66))
    drawings(folder / "test", range(100, 112))
    return folder


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """The transformer's weights are random. The sample leaves images for the final training."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "own, small.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), path)
    own = {"backbones": [BACKBONE, f"test_vit={path}"], "candidate_images": 40, "population": 3}
    return own | {"generations": 6, "device": "cpu"}


@pytest.fixture(scope="module")
def run(data, settings, new_workspace):
    return phylon.evolve(data, name="run", workspace=new_workspace(), **settings)


def test_it_learns_and_tries_each_backbone(run, data):
    summary = run.summary()
    assert summary["family"] == "pretrained"
    assert summary["test"]["accuracy"] > 0.9
    assert run.score(data) == pytest.approx(summary["test"], abs=1e-4)
    used = {op for [op] in query(run.workspace, "SELECT op FROM genes")}
    assert used == {BACKBONE, "test_vit.r160_in1k"}
    assert {"add_backbone", "head", "taps"} <= {*run.table("mutations").kind}
    page = run.report(run.workspace / "report.html").read_text()
    assert BACKBONE in page
    assert "Accuracy against cost" in page


def test_another_run_finds_the_features_and_gc_drops_them(run, data, settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "_computed", None)
        options = settings | {"fitness": "accuracy", "generations": 1, "mlflow": False}
        phylon.evolve(data, workspace=run.workspace, time="10m", **options)
    (own := run.workspace / "cache" / "mine.npy").write_text("a user's")
    assert phylon.Workspace(run.workspace).gc()["cache"] > 66 * 96 * 72 * 3
    assert [*own.parent.iterdir()] == [own]
    again = phylon.train(run, mlflow=False).summary()
    assert again["test"] == run.summary()["test"]


def test_the_search_passes_over_inputs_for_which_there_is_no_time(run, data, settings, monkeypatch):
    def seconds(_, pieces):
        return 1e6 * any(each.network.backbone != BACKBONE or each.view > 1 for each in pieces)

    monkeypatch.setattr(Extractor, "seconds", seconds)
    options = settings | {"generations": 100, "candidate_images": 70, "mlflow": False}
    timed = phylon.evolve(data, workspace=run.workspace, time="1h", **options)
    assert timed.summary()["stop_reason"] == "time"
    assert timed.summary()["model"]["epochs"] == 1
    assert {*timed.table("genes").op} == {BACKBONE}
    assert "views" in {*timed.table("mutations").kind}

    monkeypatch.undo()
    longer = timed.summary()["generations"] + 1
    resumed = phylon.resume(timed, time="2h", generations=longer)
    assert "test_vit.r160_in1k" in {*resumed.table("genes").op}


def test_a_killed_run_ends_as_an_unbroken_one(run, data, settings, tmp_path):
    def cached():
        return len([*tmp_path.glob("cache/*.npy")])

    (config := tmp_path / "settings.toml").write_text(
        "\n".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
    )
    evolve = ("evolve", data, "--name", "run", "--config", config, *set_flags(mlflow=False))
    wait_until(cached, process := start(tmp_path, *evolve))  # while it decodes
    kill(process)
    process = start(tmp_path, *(["resume"] if count(tmp_path, "runs") else evolve))
    wait_until(lambda: count(tmp_path, "runs"), process)
    before = cached()
    wait_until(lambda: cached() > before, process)  # while it computes features
    kill(process)
    with stalling_hub(tmp_path / "hub") as (variables, has_stalled):
        wait_until(has_stalled, process := start(tmp_path, "resume", **variables))
        kill(process)  # while it downloads the weights, as it would on another machine
        complete(tmp_path, "resume", **variables)

    assert history(tmp_path) == history(run.workspace)
    assert phylon.Workspace(tmp_path).run("run")._stored_model() == run._stored_model()


def model_of(family, genome):
    task = Task("0", Job(genome, 0, {"epochs": 1}))
    [outcome] = family.final.run([task], lambda *_: None)
    return outcome, PretrainedModel.from_bytes(outcome.artifact)


def test_every_export_agrees_with_predict_on_files(run, data, settings, without_phylon, tmp_path):
    """The exported model has a cut backbone, a transformer, several views and a kernel."""
    family = Plan.make("pretrained", str(data), settings, workspace=run.workspace).family
    small, own = Input(BACKBONE, 64), Input("test_vit.r160_in1k", 64, views=2)
    genome = BackboneSet.of([(small, 3), (own, 2), (own, FINAL)], 2)
    outcome, model = model_of(family, genome)
    assert outcome.params == sum(
        each.size
        for name, each in model.weights.items()
        if name.startswith("head") or not any(w in name for w in (".rows", ".columns", "running_"))
        if not name.endswith(("num_batches_tracked", ".mean", ".std"))
    )
    (tmp_path / "out").mkdir()
    for format in ("pt2", "onnx", "python"):
        for name, content in model.export(format, "model").items():
            (tmp_path / "out" / name).write_bytes(content)
    files = sorted(map(str, data.glob("test/*/*")))
    case = {"folder": "out", "data": files, "run_id": run.summary()["mlflow_run_id"]}
    cases = json.dumps([case | {"tracking": mlflow_uri(run.workspace)}])
    script = [sys.executable, "-P", ROOT / "tests/support/outsider.py", cases]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    [formats] = json.loads(subprocess.check_output(script, env=without_phylon | offline))

    for format, answers in formats.items():
        expected = (run if format == "mlflow" else model).predict(str(data / "test"))
        expected = pd.DataFrame(expected).drop(columns="input")
        for rows in answers:
            pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, atol=1e-4)


def test_caps_hold_for_the_whole_model(data, run):
    caps = {"max_params": 60_000, "max_madds": 3_000_000}
    capped = phylon.evolve(data, workspace=run.workspace, **QUICK | caps | {"generations": 3})
    assert capped.table("population").params.max() <= caps["max_params"]
    predictor = capped._model()._predictor
    with backbones.FlopCounterMode(display=False) as counter, torch.no_grad():
        predictor(torch.zeros(1, 72, 96, 3))
    resizing = 3 * 96 * 128 * (72 + 96)  # it is not counted, and is at most this at these sizes
    assert counter.get_total_flops() / 2 <= caps["max_madds"] + resizing
    with pytest.raises(phylon.InputError, match="No part of a pretrained network"):
        phylon.evolve(data, **QUICK, max_params=100)


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("listed"), np.arange(60)
    radii, shapes = np.random.default_rng(0).uniform(8, 28, 60).round(2), np.tile(SHAPES, 20)
    for row, shape, radius in zip(rows, shapes, radii, strict=True):
        put(folder / f"{row}.png", drawing(int(row), shape, radius))
    columns = {"file": [f"{row}.png" for row in rows], "price": 5000 + 100 * radii}
    columns |= {"round": np.where(shapes == "disc", "yes", "no"), "bars": 1 * (shapes == "bars")}
    columns |= {"pair": rows // 2, "noise": np.random.default_rng(1).permutation(rows % 2)}
    pd.DataFrame(columns).to_csv(folder / "list.csv", index=False)
    return folder


def test_a_regression_answers_in_the_targets_units(listed):
    options = {"target": "price", "group_by": "pair", "workspace": listed / "runs"}
    run = phylon.evolve(listed / "list.csv", **options, **QUICK)
    assert run.summary()["test"]["r2"] > 0.3
    predicted = pd.DataFrame(run.predict(listed / "list.csv")).prediction
    errors = predicted - pd.read_csv(listed / "list.csv").price
    assert run.score(listed / "list.csv")["mae"] == pytest.approx(errors.abs().mean())
    assert errors.abs().mean() < 300


def test_several_labels_each_get_an_answer(listed):
    run = phylon.evolve(
        listed / "list.csv", target="round,bars", workspace=listed / "runs", **QUICK
    )
    assert run.summary()["test"]["accuracy"] > 0.9
    [row] = run.predict(listed / "1.png")
    assert (row["prediction_round"], row["prediction_bars"]) == ("no", 1)
    assert row["probability_round"] < 0.5 < row["probability_bars"]


def test_copies_do_not_vouch_for_each_other_in_the_cross_validation(listed):
    frame = pd.read_csv(listed / "list.csv")[["file", "noise"]]
    pd.concat([frame, frame]).to_csv(listed / "twice.csv", index=False)
    run = phylon.evolve(listed / "twice.csv", test_fraction=0, workspace=listed / "runs", **QUICK)
    assert run.summary()["valid"]["accuracy"] < 0.75
    assert "on the 120 validation" in run.report(listed / "report.html").read_text()


@pytest.mark.parametrize("gamma", [0, 0.5])
def test_cross_validation_is_at_chance_on_random_labels(listed, gamma, monkeypatch):
    """With more features than images, a fit can recover any label that leaks into it."""
    features = np.random.default_rng(0).normal(size=(60, 1024)).astype("f")
    monkeypatch.setattr(Extractor, "features", lambda *_: features)
    options = {"backbones": BACKBONE, "device": "cpu", "target": "noise", "test_fraction": 0}
    family = Plan.make("pretrained", str(listed / "list.csv"), options, workspace=listed).family
    genome = BackboneSet.of([(Input(BACKBONE, 64), FINAL)], gamma)
    [outcome] = family.candidates.run([Task("0", Job(genome, 0))], lambda *_: None)
    assert outcome.metrics["accuracy"] < 0.7


def test_a_changed_file_of_weights_is_refused(data, run, settings, tmp_path):
    path = tmp_path / "own.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), path)
    options = QUICK | {"backbones": f"test_vit={path}", "workspace": run.workspace}
    first = phylon.evolve(data, **options)
    save_file(timm.create_model("test_vit").state_dict(), path)
    with pytest.raises(phylon.InputError, match="has changed since the run began"):
        phylon.resume(first, generations=2)


def test_given_validation_images_judge_the_candidates(data, run):
    options = {"valid": data / "test", "test_fraction": 0, "workspace": run.workspace}
    options["precision"] = "float32"  # as in `score`
    judged = phylon.evolve(data / "train", **options, **QUICK)
    assert judged.summary()["valid"] == pytest.approx(judged.score(data / "test"), abs=1e-4)
