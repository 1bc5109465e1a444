"""The choice of a device, with torch's answers about the cards made up."""

import operator

import pytest
import torch

import phylon
from phylon.config.plan import Plan
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.interfaces.jobs import Failure, Job, Task
from phylon_trainers.cnn.training import Training
from phylon_trainers.common import hardware

WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def machine(monkeypatch):
    def make(*cards, builds=WHEEL, mps=False, version="2.14.1"):
        answers = {
            "is_available": lambda: bool(cards),
            "device_count": lambda: len(cards),
            "get_arch_list": lambda: builds if cards else [],
            "get_device_capability": lambda card=0: cards[card],
            "get_device_name": lambda card=0: f"card {card}",
            "is_bf16_supported": lambda including_emulation: cards[0] >= (8, 0),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch, "__version__", version)
        return lambda asked: hardware.choose_machine(asked, operator.call)

    return make


def test_mps_is_used_only_on_request_and_only_where_it_is_right(machine, caplog):
    choose = machine(mps=True)
    assert (choose("auto").device, caplog.text) == ("cpu", "")
    assert choose("mps").device == "mps"
    assert "never been tested" in caplog.text
    for version in ("2.11.0", "2.13.1+cpu"):
        with pytest.raises(phylon.InputError, match="wrong gradients"):
            machine(mps=True, version=version)("mps")


@pytest.mark.parametrize(
    ("card", "builds", "device"),
    [
        ((6, 1), WHEEL, "cpu"),
        ((7, 0), WHEEL, "cpu"),
        ((7, 5), WHEEL, "cuda"),
        ((8, 9), WHEEL, "cuda"),
        ((13, 0), WHEEL, "cpu"),
        ((13, 0), [*WHEEL, "compute_120"], "cuda"),
        ((10, 3), ["sm_100a"], "cpu"),
        ((9, 4), ["gfx90a", "gfx942"], "cuda"),
    ],
)
def test_auto_takes_only_a_card_that_torch_has_kernels_for(machine, caplog, card, builds, device):
    assert machine(card, builds=builds)("auto").device == device
    assert ("has no kernels for the card 0" in caplog.text) == (device == "cpu")


def test_asking_for_a_card_that_cannot_be_used_is_refused(machine):
    with pytest.raises(phylon.InputError, match=r"compute capability 6\.1"):
        machine((6, 1))("cuda")


def test_workers_take_the_usable_cards_in_turn(machine, monkeypatch):
    found, taken = machine((6, 1), (8, 6), (7, 5))("auto"), []
    assert (found.name, found.cards, found.has_bfloat16) == ("card 1", 2, False)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda _: None)
    for slot in range(3):
        monkeypatch.setattr(hardware, "worker_slot", lambda slot=slot: slot)
        hardware.Hardware("cuda").apply()
    assert taken == [1, 2, 1]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("step", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        ("step", "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        ("step", "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."),
        ("start", "CUDA error: out of memory"),
    ],
)
def test_an_allocation_that_fails_is_a_failure_that_is_tried_again(monkeypatch, where, message):
    def fail(*arguments):
        raise RuntimeError(message)

    given = {"strategy": "sdag", "device": "cpu", "final_flip": False}
    runner = Plan.make("cnn", "digits", given).family.candidates
    monkeypatch.setattr(
        *{"step": (Training, "_learn"), "start": (hardware.Hardware, "apply")}[where], fail
    )
    tasks = [Task("0", Job(BlockDag((Block("conv", (-1,), 3, 4),)), 0))]
    [outcome] = runner.run(tasks, lambda *_: None)
    assert (outcome.failure, outcome.failure.repeats) == (Failure.OUT_OF_MEMORY, False)

    message = "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"
    with pytest.raises(RuntimeError, match="EXECUTION_FAILED"):
        list(runner.run(tasks, lambda *_: None))
