"""What a search has cost, in terms that neither the cache nor the number of workers changes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from phylon.interfaces.jobs import Evaluation
from phylon.store.checkpoints import Checkpoint, Checkpoints, Cost
from phylon.utils import clock


class Meter:
    """Follows one step. Each distinct job is charged once to a run, a member's or not."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.results: list[Evaluation] = []  # of all that the step has asked for
        self._checkpoints, self._last, self._began = checkpoints, checkpoints.last, clock.now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Jobs count by their own seconds, and not by the wait for them."""
        began = clock.now()
        try:
            yield
        finally:
            self._began += clock.now() - began

    def count(self, results: Sequence[Evaluation | None]) -> int:
        """The run's evaluations with these distinct jobs, each None if it is not cached."""
        new = self._checkpoints.uncounted([*self.results, *filter(None, results)])
        return self._last.cost.evaluations + len(new) + results.count(None)

    def charge(self, checkpoint: Checkpoint) -> tuple[Checkpoint, list[Evaluation]]:
        """The checkpoint with the run's new cost, and the results that added to it."""
        stepping, before = clock.now() - self._began, self._last.cost
        living = {member.evaluation.id for member in self._last.members}
        results = [*self.results, *(member.evaluation for member in checkpoint.members)]
        new = self._checkpoints.uncounted([each for each in results if each.id not in living])
        compute = stepping + sum(each.seconds for each in new)
        idle = 0 if new else before.idle + 1
        cost = Cost(before.evaluations + len(new), before.compute + compute, compute, idle)
        return replace(checkpoint, cost=cost), new
