"""Uses exports as their user would, in a process where Phylon cannot be imported.

It is given a JSON list of cases, and prints each format's answers: for all rows, and one by one.
"""

import importlib.util
import json
import runpy
import sys
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import torch


def answers(case):
    folder = case["folder"]
    if isinstance(case["data"], list):
        raw = [Path(each).read_bytes() for each in case["data"]]
    elif "csv" in case["data"]:
        raw = pd.read_csv(case["data"])
    else:
        raw = np.load(case["data"])["images"]
    io = runpy.run_path(f"{folder}/model_io.py")
    extra = {"phylon.json": ""}
    program = torch.export.load(f"{folder}/model.pt2", extra_files=extra).module()
    module = runpy.run_path(f"{folder}/model.py")["load"]()
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    inside = [extra["phylon.json"], session.get_modelmeta().custom_metadata_map["phylon.json"]]
    assert [*map(json.loads, inside)] == [io["ABOUT"]] * 2
    mlflow.set_tracking_uri(case["tracking"])
    pyfunc = mlflow.pyfunc.load_model(f"runs:/{case['run_id']}/model")

    def through(network):
        return lambda rows: io["answers"](network(io["prepare"](rows)))

    formats = {
        "pt2": through(lambda array: program(torch.from_numpy(array))),
        "python": through(lambda array: module(torch.from_numpy(array))),
        "onnx": through(lambda array: session.run(None, {"input": array})[0]),
        "mlflow": lambda rows: pyfunc.predict(rows).to_dict("records"),
    }
    return {
        name: [predict(raw), [predict(raw[at : at + 1])[0] for at in range(len(raw))]]
        for name, predict in formats.items()
    }


for package in ("phylon", "phylon_trainers"):
    try:
        importlib.import_module(package)
    except ImportError:
        continue
    sys.exit(f"{package} can be imported")
print(json.dumps([answers(case) for case in json.loads(sys.argv[1])]))
