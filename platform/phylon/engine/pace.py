"""How long an epoch of a final training takes on this machine."""

from dataclasses import dataclass, replace

from phylon.engine.evaluator import Evaluator
from phylon.errors import PhylonError
from phylon.interfaces.jobs import Job, Runner

# A machine's speed wanders, so a long training is sized from a long reading.
TIMED_SHARE, FEWEST_SECONDS, MOST_SECONDS = 0.015, 0.5, 30.0


@dataclass
class Pace:
    evaluator: Evaluator
    runner: Runner
    _last: tuple[Job, float] | None = None

    def estimate(self, job: Job) -> float:
        """Scaled from the last reading, if that was of a job of about the same cost."""
        if self._last:
            timed, seconds = self._last
            cost, timed_cost = self.runner.cost(job), self.runner.cost(timed)
            if timed.genome == job.genome:
                return seconds
            if timed_cost / 2 < cost < timed_cost * 2:
                return seconds * cost / timed_cost
        return self.measure(job)

    def measure(self, job: Job, seconds_at_stake: float = 0.0) -> float:
        seconds = min(max(TIMED_SHARE * seconds_at_stake, FEWEST_SECONDS), MOST_SECONDS)
        outcome = self.evaluator.measure(self.runner, replace(job, options={"seconds": seconds}))
        if outcome.failure:
            raise PhylonError(f"The champion's training could not be timed: {outcome.error}.")
        self._last = job, outcome.metrics["epoch_seconds"]
        return self._last[1]
