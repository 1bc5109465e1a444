"""The two traced formats. Each is one file, with the description of its inputs inside."""

import contextlib
import io
import json
import logging
import os
import runpy
import warnings
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from numpy.typing import NDArray

from phylon.errors import InputError

ABOUT = "phylon.json"
OPSET = 18
ANY_BATCH = ({0: torch.export.Dim("batch")},)


def build(files: Mapping[str, bytes]) -> torch.nn.Module:
    """Load the files of a Python export, as its user would."""
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        network: torch.nn.Module = runpy.run_path(str(Path(folder, "model.py")))["load"]()
    return network.requires_grad_(False)


def to_pt2(network: torch.nn.Module, example: NDArray[Any], about: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    with _quietly():
        program = torch.export.export(
            network, (torch.from_numpy(example),), dynamic_shapes=ANY_BATCH
        )
        torch.export.save(program, file, extra_files={ABOUT: json.dumps(about)})
    return file.getvalue()


def to_onnx(network: torch.nn.Module, example: NDArray[Any], about: Mapping[str, Any]) -> bytes:
    if not find_spec("onnxscript"):
        raise InputError(
            "The format onnx needs Phylon's extra of that name. In Phylon's folder, run: "
            "pip install '.[onnx]'"
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with _quietly():
        program = torch.onnx.export(
            network,
            (torch.from_numpy(example),),
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=ANY_BATCH,
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    program.model.metadata_props[ABOUT] = json.dumps(about)
    content: bytes = program.model_proto.SerializeToString()
    return content


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn about their internals, about which a user can do nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
