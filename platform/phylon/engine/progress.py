"""Where a run stands, for whoever is watching."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Progress:
    run: str
    phase: Literal["search", "final"]
    generation: int  # the one being made; in the final phase, how many there are
    fraction: float  # of this generation's jobs, or of the final training
    best: str  # the champion so far, in words
    seconds: float
    seconds_left: float | None  # under `time` for the run, otherwise an estimate for this phase


def clock_time(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
