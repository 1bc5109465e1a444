"""The guarantees on a CUDA card."""

import pytest
import torch

import phylon
from helpers import TINY, complete, count, history, kill, set_flags, start, wait_until

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

SETTINGS = TINY | {"device": "cuda", "deterministic": True, "mlflow": False, "fitness": "f1"}
SETTINGS |= {"population": 8, "generations": 4, "final_epochs": 40, "class_weight": "3:2"}


def test_a_run_killed_in_the_search_and_the_final_training_ends_as_an_unbroken_one(new_workspace):
    unbroken, broken = new_workspace(), new_workspace()
    evolve = ["evolve", "digits", "--name", "run", *set_flags(snapshot_seconds=0.1, **SETTINGS)]
    complete(unbroken, *evolve, "--workers", 1)

    def is_in_final_training():
        stopped = count(broken, "runs WHERE stop_reason IS NOT NULL")
        return stopped and any((broken / "snapshots").glob("*/" + "[0-9a-f]" * 32))

    for arguments, moment in (
        (evolve, lambda: count(broken, "evaluations") > 10),
        (["resume"], is_in_final_training),
    ):
        process = start(broken, *arguments, "--workers", 3)
        wait_until(moment, process)
        kill(process)
    assert count(broken, "results") == 0
    complete(broken, "resume")

    assert history(broken) == history(unbroken)
    [model] = (broken / "artifacts").iterdir()
    assert model.read_bytes() == (unbroken / "artifacts" / model.name).read_bytes()
    assert phylon.Workspace(broken).run("run").score("digits")["accuracy"] > 0.5  # on the CPU
