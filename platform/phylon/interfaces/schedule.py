"""The length of a final training, which the time budget may change while it runs."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from phylon.interfaces.jobs import Job


@dataclass(frozen=True)
class Schedule:
    """Each decision is a pair: the epoch from which it applies, and the epoch at which to end.

    A decision changes nothing before its start. So a training that is given all of them at once
    equals the one that was given them one by one.
    """

    decisions: list[list[float]]

    @classmethod
    def lasting(cls, epochs: float) -> Self:
        return cls([[0, epochs]])

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job.options.get("schedule") or [[0, job.options["epochs"]]])

    @property
    def end(self) -> float:
        return self.decisions[-1][1]

    def options(self) -> dict[str, Any]:
        return {"epochs": self.end} | ({"schedule": self.decisions} if self.decisions[1:] else {})

    def in_steps(self, epoch_steps: int) -> "Schedule":
        """The same in whole steps. A runner reports its step as a fraction of the last."""
        scale, decisions = 0.0, list[list[float]]()
        for start, end in self.decisions:
            first = round(start * scale)
            decisions.append([first, max(first + 1, round(end * epoch_steps))])
            scale = decisions[-1][1] / end
        return Schedule(decisions)

    def progress(self, position: Any) -> Any:
        """From 0 to 1 without a jump, for the learning rate. It takes a number or an array."""
        done = 0.0
        for (start, end), (until, _) in pairwise([*self.decisions, [math.inf, 0]]):
            done = done + (1 - done) * np.clip(position - start, 0, until - start) / (end - start)
        return done
