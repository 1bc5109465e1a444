"""Every export, and the MLflow model, against `phylon predict`, where Phylon cannot be imported."""

import base64
import io
import json
import runpy
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image

import phylon
from helpers import ROOT, mlflow_of, mlflow_uri, orders, query, wait_until

pytestmark = pytest.mark.xdist_group("exports")

GRAPH = {"phases": 2, "population": 5, "final_epochs": 3}
DENSE = {"generations": 2, "folds": 2, "ensemble": 2}


@pytest.fixture(scope="module")
def tables(new_workspace):
    """A dense classifier and a graph regressor, with the whole test split of each as a file."""
    folder = new_workspace()
    orders(200).to_csv(folder / "orders.csv", index=False)
    for target, other, own in (("band", "cost", DENSE), ("cost", "band", GRAPH)):
        options = {"target": target, "drop": other, "name": target, "test_fraction": 0.15}
        phylon.evolve(folder / "orders.csv", workspace=folder, **options, **own)
        sql = "SELECT split FROM datasets JOIN runs ON dataset = fingerprint WHERE name = ?"
        held_out = json.loads(query(folder, sql, target)[0][0])["test"]
        lines = (folder / "orders.csv").read_text().splitlines(keepends=True)
        (folder / f"{target}.csv").write_text("".join(lines[n - 1] for n in (1, *held_out)))
    return phylon.Workspace(folder)


def close_to(rows):
    def near(value):
        return pytest.approx(value, rel=1e-5, abs=1e-5) if isinstance(value, float) else value

    return [{name: near(value) for name, value in row.items() if name != "input"} for row in rows]


def test_every_export_agrees_with_predict(trained, tables, without_phylon, command):
    runs = {
        "demo": (trained, trained / "data" / "test.npz"),
        "band": (tables.path, tables.path / "band.csv"),
        "cost": (tables.path, tables.path / "cost.csv"),
    }
    cases, expected = [], []
    for name, (folder, data) in runs.items():
        for format in ("pt2", "onnx", "python"):
            done = command("export", name, "--format", format, "-o", name, "--workspace", folder)
            assert (done.exit_code, done.stderr) == (0, ""), done.exception
        predicted = command("predict", name, data, "--json", "--workspace", folder)
        expected.append(json.loads(predicted.stdout))
        run_id = phylon.Workspace(folder).run(name).summary()["mlflow_run_id"]
        uri = mlflow_uri(folder)
        cases.append({"folder": name, "data": str(data), "run_id": run_id, "tracking": uri})
    script = [sys.executable, "-P", ROOT / "tests/support/outsider.py", json.dumps(cases)]
    found = json.loads(subprocess.check_output(script, env=without_phylon))

    for rows, formats in zip(expected, found, strict=True):
        assert len({row["prediction"] for row in rows}) > 1
        assert list(formats) == ["pt2", "python", "onnx", "mlflow"]
        for together, one_by_one in formats.values():
            assert together == close_to(rows)
            assert one_by_one == close_to(rows)


def test_mlflow_serves_raw_rows_without_torch(tables, without_phylon):
    blocker = Path(without_phylon["PYTHONPATH"], "sitecustomize.py").read_text()
    Path("sitecustomize.py").write_text(blocker.replace("update(", "update(torch=None, "))
    run = tables.run("band")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local"]
    serve += ["-m", f"runs:/{run.summary()['mlflow_run_id']}/model", "--port", str(port)]
    env = without_phylon | {"MLFLOW_TRACKING_URI": mlflow_uri(tables.path)}
    env["PYTHONPATH"] = str(Path.cwd())
    fetch = build_opener(ProxyHandler({})).open

    def post(body, kind):
        url = f"http://127.0.0.1:{port}/invocations"
        with fetch(Request(url, body.encode(), {"Content-Type": kind})) as response:
            return json.load(response)["predictions"]

    def is_up():
        with suppress(URLError, ConnectionError), fetch(f"http://127.0.0.1:{port}/ping"):
            return True

    server = psutil.Popen(serve, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        wait_until(is_up, server)
        file = tables.path / "band.csv"
        expected = close_to(run.predict(file))
        assert post(file.read_text(), "text/csv") == expected
        records = json.loads(pd.read_csv(file).to_json(orient="records"))
        assert post(json.dumps({"dataframe_records": records}), "application/json") == expected
        assert post(json.dumps({"inputs": records[:1]}), "application/json") == expected[:1]
        with pytest.raises(HTTPError) as refusal:
            post("shop\nEly\n", "text/csv")
        assert "Expected the column 'Weight (g)'" in refusal.value.read().decode()
    finally:
        for process in (*server.children(recursive=True), server):
            process.kill()
        server.communicate()


def test_raw_images_are_read_as_predict_reads_them(trained, monkeypatch):
    import mlflow

    run = phylon.Workspace(trained).run("demo")
    images = np.load(trained / "data" / "test.npz")["images"]
    Path("new").mkdir()
    Image.fromarray(images[0]).resize((64, 40)).save("new/a.jpg")
    Image.fromarray(images[1]).convert("RGBA").save("new/b.png")
    Image.fromarray(images[2]).convert("L").save("new/c.png")
    paths, expected = sorted(Path("new").iterdir()), close_to(run.predict("new"))

    run.export("out")
    network, reader = runpy.run_path("out/model.py")["load"](), runpy.run_path("out/model_io.py")
    contents = [path.read_bytes() for path in paths]
    for raw in (paths, contents, [Image.open(io.BytesIO(each)) for each in contents]):
        assert reader["answers"](network(torch.from_numpy(reader["prepare"](raw)))) == expected

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri(trained))
    model = mlflow.pyfunc.load_model(f"runs:/{run.summary()['mlflow_run_id']}/model")
    encoded = pd.DataFrame({"image": [base64.b64encode(each).decode() for each in contents]})
    assert model.predict(encoded).to_dict("records") == expected
    with pytest.raises(ValueError, match="base64"):  # a server must not read its own files
        model.predict([str(paths[0].resolve())])


def test_mlflows_server_can_list_the_runs_of_tables(tables):
    client, experiment = mlflow_of(tables.path)
    assert len([each.to_proto() for each in client.search_runs([experiment])]) == 2
    assert query(tables.path, "SELECT DISTINCT typeof(step) FROM metrics", tool="mlflow") == [
        ("integer",)
    ]


def test_any_individual_with_weights_exports_as_itself(tables):
    run = tables.run("cost")
    learner = run.table("population").query("generation == 0").iloc[0]
    run.export("first.py", individual=learner.individual)
    network, reader = runpy.run_path("first.py")["load"](), runpy.run_path("first_io.py")
    [(split, metrics)] = query(
        tables.path,
        """SELECT split, metrics FROM evaluations JOIN runs ON run = name JOIN datasets
           ON dataset = fingerprint WHERE run = 'cost' ORDER BY finished_at LIMIT 1""",
    )
    valid = pd.read_csv(tables.path / "orders.csv").iloc[np.array(json.loads(split)["valid"]) - 2]
    predicted = network(torch.from_numpy(reader["prepare"](valid)))[:, 0].detach().numpy()
    assert not len(network.hidden)
    assert np.abs(predicted - valid.cost).mean() == pytest.approx(json.loads(metrics)["mae"], 1e-4)


def test_an_individual_without_weights_gets_the_command_that_trains_it(trained, command):
    champion = phylon.Workspace(trained).run("demo").summary()["champion"]["individual"]
    other = 1 if champion == 0 else 0
    done = command("export", "demo", "--individual", other, "--workspace", trained)
    assert done.exit_code == 2
    assert done.stderr.endswith(f"phylon train demo --individual {other} --workspace {trained}\n")
    assert command("export", "demo", "--individual", champion, "--workspace", trained).stdout == (
        "demo.py\ndemo.safetensors\ndemo_io.py\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--format onxx", "Did you mean 'onnx'?"),
        ("--format pt2 -o data.csv", "expected a file that ends in .pt2"),
        ("-o mine.py", "may be your edits"),
        ("-o mine.py/below", "cannot be written"),
        ("--individual 9999", "no individual 9999"),
    ],
)
def test_a_bad_export_is_refused_and_loses_nothing(tables, command, arguments, message):
    Path("mine.py").write_text("mine")
    done = command("export", "cost", *arguments.split(), "--workspace", tables.path)
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("mine.py", "mine")]


def test_force_replaces_an_edited_module(tables):
    Path("mine.py").write_text("mine")
    tables.run("cost").export("mine.py", force=True)
    assert len(Path("mine.py").read_text().splitlines()) in range(40, 80)


def test_categories_mean_the_same_after_pandas_has_read_them(workspace):
    rows = [f"{code},{pain}" for code in ("001", "1.50", "010") for pain in ("None", "mild")]
    table = [f"{row},{n},{at**2}" for at, row in enumerate([*rows, "A1,mild"]) for n in range(2, 9)]
    Path("train.csv").write_text("\n".join(["code,pain,n,target", *table]))
    Path("new.csv").write_text("\n".join(["code,pain,n", *(f"{row},3" for row in rows)]))
    options = {"categorical": "code", "generations": 1, "mlflow": False, "workspace": workspace}
    run = phylon.evolve("train.csv", **options)
    run.export("out")
    network, reader = runpy.run_path("out/model.py")["load"](), runpy.run_path("out/model_io.py")
    expected, frame = run.predict("new.csv"), pd.read_csv("new.csv")
    assert len({row["prediction"] for row in expected}) == 6
    assert (frame.code.dtype, frame.pain.isna().sum()) == (float, 3)
    assert reader["answers"](network(torch.from_numpy(reader["prepare"](frame)))) == close_to(
        expected
    )
    assert [row["prediction"] for row in run.predict(frame)] == [
        row["prediction"] for row in expected
    ]

    Path("out/model.safetensors").write_text("tuned")
    with pytest.raises(phylon.InputError, match="may be your edits"):
        run.export("out")
