"""What a search has cost, in terms that neither the cache nor the number of workers changes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import monotonic

from phylon.config.run_settings import Budget
from phylon.engine.budget import CONVERGENCE
from phylon.interfaces.jobs import Evaluation
from phylon.store.checkpoints import Checkpoint, Checkpoints

# A search that only repeats itself would never spend a budget of evaluations.
IDLE_GENERATIONS = 100


@dataclass
class Meter:
    """Follows one step, and adds its cost to the run's."""

    checkpoints: Checkpoints
    last: Checkpoint

    def __post_init__(self) -> None:
        self._began, self._asked = monotonic(), 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Jobs count by their own seconds, and not by the wait for them."""
        began = monotonic()
        try:
            yield
        finally:
            self._began += monotonic() - began

    def count(self, results: Sequence[Evaluation | None]) -> int:
        """Add distinct jobs, each None if it is not cached, and give the run's evaluations."""
        known = [each for each in results if each]
        self._asked += len(results) - len(known) + len(self.checkpoints.uncounted(known))
        return self.last.cost.evaluations + self._asked

    def charged(self, checkpoint: Checkpoint) -> Checkpoint:
        thinking, before = monotonic() - self._began, self.last.cost
        living = {member.evaluation.id for member in self.last.members}
        results = [m.evaluation for m in checkpoint.members if m.evaluation.id not in living]
        new = self.checkpoints.uncounted(results)
        compute = thinking + sum(each.seconds for each in new)
        cost = replace(
            before,
            evaluations=before.evaluations + len(new),
            compute=before.compute + compute,
            last_compute=compute,
            idle=0 if new else before.idle + 1,
        )
        return replace(checkpoint, cost=cost)


def is_nearest_end(budget: Budget, last: Checkpoint, growth: float = 1.0) -> bool:
    """Whether one more generation, `growth` times as dear, would end further from `compute`."""
    return last.cost.compute + growth * last.cost.last_compute / 2 >= (budget.compute or math.inf)


def cost_reached(budget: Budget, last: Checkpoint) -> str | None:
    cost = last.cost
    if budget.evaluations and cost.evaluations >= budget.evaluations:
        return "evaluations"
    if is_nearest_end(budget, last):
        return "compute"
    if (budget.evaluations or budget.compute) and cost.idle >= IDLE_GENERATIONS:
        return CONVERGENCE
    return None
