"""The time by which jobs are charged."""

from time import monotonic

from numba.core import event

_compiling = event.TimingListener()
event.register("numba:compiler_lock", _compiling)


def working_seconds() -> float:
    """It stands still while a kernel is compiled or loaded, which the first job would pay for."""
    return monotonic() - (float(_compiling.duration) if _compiling.done else 0.0)
