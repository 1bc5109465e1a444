"""The one clock that budgets read, so that a test can replace it."""

from time import monotonic

_command_start: float | None = None


def now() -> float:
    return monotonic()


def start_command() -> None:
    """On the command line, a run's time includes the imports that come before it."""
    global _command_start
    _command_start = now()


def call_start() -> float:
    return now() if _command_start is None else _command_start
