"""Choosing the device, and setting torch up for a job."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from joblib import cpu_count

from phylon.engine.trainer import Ask
from phylon.engine.worker import worker_slot
from phylon.errors import InputError
from phylon_trainers.cnn.lanes import prepare_thread

log = logging.getLogger("phylon")

CARD_SHARE = 0.25  # of its free memory, which other workers need too


@dataclass(frozen=True)
class Hardware:
    device: str
    threads: int = 1  # within each operation
    lanes: int = 1
    deterministic: bool = False
    precision: str = "float32"

    def identity(self) -> list[object]:
        """All of it that can change a result."""
        return [self.device, self.threads, self.deterministic, self.precision]

    def apply(self) -> None:
        prepare_thread(self.threads)
        if self.device != "cpu":
            torch.use_deterministic_algorithms(self.deterministic)
        if self.device == "cuda":
            # Workers take the cards in turn. torch counts only those in CUDA_VISIBLE_DEVICES.
            torch.cuda.set_device(worker_slot() % torch.cuda.device_count())

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "float32":
            return nullcontext()
        return torch.autocast(self.device, torch.bfloat16)

    def home_of(self, size: int) -> str:
        """Where data of this many bytes is kept. If not on the card, it goes a batch at a time."""
        if self.device == "cuda" and size > CARD_SHARE * torch.cuda.mem_get_info()[0]:
            return "cpu"
        return self.device

    def wait(self) -> None:
        """Let queued kernels end, so that a clock can be read."""
        if self.device != "cpu":
            torch.accelerator.synchronize()


@dataclass(frozen=True)
class Machine:
    """A machine on which jobs run."""

    device: str
    name: str
    has_bfloat16: bool
    cores: int
    cards: int


def survey(asked: str) -> Machine | None:
    """This machine, with the device that was asked for. None if it has no such device."""
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    names = present if asked == "auto" else [asked]
    device = next((name for name in names if present[name]()), None)
    if device == "cuda":
        has_it = torch.cuda.is_bf16_supported(including_emulation=False)
        name, cards = torch.cuda.get_device_name(), torch.cuda.device_count()
        return Machine(device, name, has_it, cpu_count(), cards)
    if device == "cpu":
        name = f"cpu ({torch.backends.cpu.get_cpu_capability()})"
        return Machine(device, name, torch.cpu._is_avx512_bf16_supported(), cpu_count(), 0)
    return Machine(device, device, False, cpu_count(), 1) if device else None


def choose_machine(asked: str, ask: Ask) -> Machine:
    if machine := ask(survey, asked):
        return machine
    raise InputError(
        f"The device {asked!r} was asked for, but torch finds none where the jobs run. Use a "
        "machine that has one, or start a run with --device cpu."
    )


def choose_precision(asked: str, machine: Machine) -> str:
    """bfloat16 has the range of float32, and so needs no scaling of the loss."""
    if asked == "auto":
        return "bfloat16" if machine.has_bfloat16 else "float32"
    # Not an error, so that a run can be resumed on an older machine.
    if asked == "bfloat16" and not machine.has_bfloat16:
        log.warning(
            "%s has no bfloat16 arithmetic, so training may be very slow. A new run can take "
            "--set precision=float32.",
            machine.name,
        )
    return asked


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an error type for it; the CPU and MPS raise a plain RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return any(words in str(error) for words in ("can't allocate memory", "out of memory"))
