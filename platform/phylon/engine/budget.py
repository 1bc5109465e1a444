"""When the search stops, and how long the final training is."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from phylon.config.run_settings import DEFAULT_FINAL_EPOCHS, MOST_FINAL_EPOCHS, Budget, RunSettings

CONVERGENCE, PRUNING = "convergence", "pruning"  # the reasons to stop that no budget undoes
CALLBACK = "callback"


class Clock:
    """A run's active time: what earlier processes spent on it, and this one since `since`."""

    def __init__(self, spent: float, since: float, now: Callable[[], float]) -> None:
        self._origin, self._now = since - spent, now

    @property
    def seconds(self) -> float:
        return self._now() - self._origin

    def skip(self, seconds: float) -> None:
        self._origin += seconds


def generation_limit(budget: Budget, default: int | None) -> int | None:
    has_other = budget.time or budget.patience or budget.evaluations or budget.compute
    return budget.generations or (None if has_other else default)


def count_reached(budget: Budget, default: int | None, generations: int, stale: int) -> str | None:
    """The limit that the generations alone have reached, if there is one.

    `stale` counts those since the champion's that could have given a new one.
    """
    most = generation_limit(budget, default)
    if most is not None and generations >= most:
        return "generations"
    if budget.patience is not None and stale >= budget.patience:
        return "patience"
    return None


@dataclass(frozen=True)
class Schedule:
    """Shares `time` between the search and the final training. Times are in active seconds.

    A run that was reopened has spent `opened` seconds, and trained a model for `earlier_epochs`.
    Its next final training is never shorter, or a little more time could give a worse model.
    `epoch_seconds` measures the champion, and so is called only when it is needed.
    """

    settings: RunSettings
    closing_seconds: float
    opened: float
    earlier_epochs: float
    epoch_seconds: Callable[[], float]

    def search_deadline(self) -> float:
        """The latest that the search can end and still leave the final training its time."""
        time, epochs = self.settings.time, self.settings.final_epochs
        if time is None:
            return math.inf
        if epochs == 0:
            return time
        pace = self.epoch_seconds()
        wanted = epochs or self._fitted(self.settings.final_share * (time - self.opened) / pace)
        return time - self.closing_seconds - wanted * pace

    def final_epochs(self, clock: Clock) -> float:
        if self.settings.final_epochs is not None:
            return self.settings.final_epochs
        if self.settings.time is None:
            return max(DEFAULT_FINAL_EPOCHS, self.earlier_epochs)
        pace = self.epoch_seconds()
        return self._fitted((self.settings.time - self.closing_seconds - clock.seconds) / pace)

    def overrun(self, epochs: float, clock: Clock) -> float | None:
        """When the run will end, if that is well past its time."""
        if self.settings.time is None or not epochs:
            return None
        end = epochs * self.epoch_seconds() + clock.seconds + self.closing_seconds
        return end if end > 1.1 * self.settings.time else None

    def _fitted(self, epochs: float) -> float:
        return max(min(round(epochs, 1), MOST_FINAL_EPOCHS), self.earlier_epochs, 1)


def revise(
    old: Budget, asked: Budget, spent: Mapping[str, float], stop_reason: str | None
) -> Budget | None:
    """The budget after a resume that asks for `asked`, or None if it stays as it is.

    `spent` has what the run has used of each limit but patience.
    Once the search has stopped, only a raised limit counts. It also lifts the limit that
    stopped the search, which would otherwise stop it again at once. Patience is the exception,
    so that five generations and five more stay equal to ten.
    """
    limits = asked.model_dump(exclude_none=True)
    if stop_reason is None:
        return old.model_copy(update=limits) if limits else None
    if stop_reason in (CONVERGENCE, PRUNING):
        return None
    used = {**spent, "patience": math.inf}
    raised = {name: new for name, new in limits.items() if new > (getattr(old, name) or used[name])}
    if stop_reason == "patience":
        return old.model_copy(update=limits) if "patience" in raised else None
    if stop_reason == CALLBACK:  # no limit was reached, so naming one is enough
        return old.model_copy(update=limits) if limits else None
    if stop_reason in raised or (stop_reason not in limits and raised.keys() - {"patience"}):
        return old.model_copy(update={stop_reason: None} | limits)
    return None
