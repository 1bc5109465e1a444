"""When the search stops, and how long the final training is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from phylon.engine.run_settings import (
    DEFAULT_FINAL_EPOCHS,
    MOST_FINAL_EPOCHS,
    Budget,
    RunSettings,
)

# For the test score, the export and MLflow, which all follow the last epoch.
CLOSING_SECONDS = 4.0


class Clock:
    """A run's active time: what earlier processes spent on it, and this one since `since`."""

    def __init__(self, spent: float, since: float) -> None:
        self._origin = since - spent

    @property
    def seconds(self) -> float:
        return monotonic() - self._origin


def count_reached(budget: Budget, generations: int, champion_born: int | None) -> str | None:
    """The reason to stop that depends on the generations alone, if there is one."""
    if budget.generations is not None and generations >= budget.generations:
        return "generations"
    stagnant = generations - 1 - (champion_born or 0)
    if budget.patience is not None and stagnant >= budget.patience:
        return "stagnation"
    return None


@dataclass(frozen=True)
class Schedule:
    """Shares `time` between the search and the final training.

    Times are in active seconds. `opened` is when this stretch of search began: zero, unless the
    run was reopened. `epoch_seconds` measures the champion, and so is called only when needed.
    """

    settings: RunSettings
    opened: float
    epoch_seconds: Callable[[], float]

    def search_deadline(self) -> float:
        """The latest that the search can end and still leave the final training its time."""
        time, epochs = self.settings.time, self.settings.final_epochs
        if time is None:
            return math.inf
        if epochs == 0:
            return time
        needed = (epochs or MOST_FINAL_EPOCHS) * self.epoch_seconds()
        if epochs is None:
            needed = min(needed, self.settings.final_share * (time - self.opened))
        return time - CLOSING_SECONDS - needed

    def final_epochs(self, clock: Clock) -> float:
        if self.settings.final_epochs is not None:
            return self.settings.final_epochs
        if self.settings.time is None:
            return DEFAULT_FINAL_EPOCHS
        epoch_seconds = self.epoch_seconds()
        left = self.settings.time - CLOSING_SECONDS - clock.seconds
        return min(max(round(left / epoch_seconds, 1), 1), MOST_FINAL_EPOCHS)


def revise(
    old: Budget, asked: Budget, generations: int, seconds: float, stop_reason: str | None
) -> Budget | None:
    """The budget after a resume that asks for `asked`, or None if it stays as it is.

    Once the search has stopped, only a raised limit counts. It also lifts the limit that
    stopped the search, which would otherwise stop it again at once. Stagnation is the exception,
    so that five generations and five more stay equal to ten.
    """
    limits = asked.model_dump(exclude_none=True)
    if stop_reason is None:
        return old.model_copy(update=limits) if limits else None
    used = {"generations": generations, "time": seconds, "patience": math.inf}
    raised = {name: new for name, new in limits.items() if new > (getattr(old, name) or used[name])}
    if stop_reason == "stagnation":
        return old.model_copy(update=limits) if "patience" in raised else None
    if stop_reason in raised or (stop_reason not in limits and raised.keys() - {"patience"}):
        return old.model_copy(update={stop_reason: None} | limits)
    return None
