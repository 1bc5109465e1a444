"""Choosing the device, and setting torch up for a job."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from phylon.errors import InputError


@dataclass(frozen=True)
class Hardware:
    device: str
    threads: int
    deterministic: bool

    def apply(self) -> None:
        torch.set_num_threads(self.threads)
        if self.device != "cpu":
            torch.use_deterministic_algorithms(self.deterministic)

    def wait(self) -> None:
        """Let queued kernels end, so that a clock can be read."""
        if self.device != "cpu":
            torch.accelerator.synchronize()


def choose_device(asked: str) -> str:
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if asked == "auto":
        return next((name for name, is_present in present.items() if is_present()), "cpu")
    if asked != "cpu" and not present[asked]():
        raise InputError(
            f"The device {asked!r} was asked for, but torch finds none here. Use a machine that "
            "has one, or start a run with --device cpu."
        )
    return asked


def device_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})" if device == "cpu" else device


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an error type for it; the CPU and MPS raise a plain RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return any(words in str(error) for words in ("can't allocate memory", "out of memory"))
