"""The tests' forked processes must be what new interpreters would be, or the rest proves less."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

import toy
from helpers import complete, kill, start, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere nothing is forked")

SPY = """
import json, os, sys
from pathlib import Path
from toy import Counting
seen = {"hash": hash("a"), "parent": os.getppid(), "word": os.environ.get("WORD")}
Path("seen.json").write_text(json.dumps(seen | {"is_forked": "torch" in sys.modules}))
"""


def seen_by_a_command(workspace, **variables):
    Path("spy.py").write_text(SPY)
    settings = ["--strategy", "spy.py:Counting", "--generations", 1, "--set", "mlflow=false"]
    complete(workspace, "evolve", "toy", *settings, **variables)
    return json.loads(Path("seen.json").read_text())


def test_commands_are_forked_with_their_own_variables_and_hash_seeds(workspace, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    first, second = seen_by_a_command(workspace, WORD="one"), seen_by_a_command(workspace)
    assert first.pop("hash") != second.pop("hash")
    assert first == {"parent": os.getpid(), "word": "one", "is_forked": True}
    assert second == first | {"word": None}


@pytest.mark.parametrize("variable", ["PYTHONHASHSEED", "NUMBA_NUM_THREADS"])
def test_a_variable_that_is_read_early_gets_a_new_interpreter(workspace, variable):
    assert not seen_by_a_command(workspace, **{variable: "3"})["is_forked"]


@pytest.mark.cold_start
def test_a_marked_test_gets_a_new_interpreter(workspace):
    assert not seen_by_a_command(workspace)["is_forked"]


def test_workers_are_their_commands_own_children(workspace):
    settings = ["--set", "job_seconds=60", "--set", "mlflow=false"]
    process = start(workspace, "evolve", "pooled-toy", *settings)
    wait_until(lambda: len(toy.ledger("start")) == 2, process)
    workers = {entry["pid"] for entry in toy.ledger("start")}
    assert {child.pid for child in process.children()} == workers
    assert {os.getsid(pid) for pid in workers} == workers
    assert (kill(process), process.returncode) == (2, -signal.SIGKILL)
