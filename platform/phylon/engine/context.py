"""What the search and the final training share, and how both tell of their progress."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

from phylon.config.plan import Plan
from phylon.engine.budget import TimeBudget
from phylon.engine.evaluator import Evaluator
from phylon.interfaces.jobs import Job
from phylon.interfaces.progress import Phase, Progress, Watcher
from phylon.interfaces.strategy import Member
from phylon.store.checkpoints import Checkpoints
from phylon.store.run_store import RunStore

HEARTBEAT_SECONDS = 1.0


@dataclass
class Context:
    plan: Plan
    run_store: RunStore
    checkpoints: Checkpoints
    evaluator: Evaluator
    budget: TimeBudget
    watch: Watcher

    def __post_init__(self) -> None:
        self._beat = monotonic()

    @property
    def seconds(self) -> float:
        return self.budget.clock.seconds

    def champion_job(self, options: Mapping[str, Any] | None = None) -> Job | None:
        """The final training of the champion so far."""
        if (best := self.checkpoints.last.champion) is None:
            return None
        seed = self.plan.settings.seed
        return Job(best.individual.genome, seed, options or {}, best.evaluation.weights)

    def tick(self, phase: Phase, fraction: float, left: float | None) -> None:
        if monotonic() - self._beat >= HEARTBEAT_SECONDS:
            self.run_store.record("running", self.seconds)
            self._beat = monotonic()
        self.watch(self.progress(phase, fraction, left))

    def progress(
        self, phase: Phase, fraction: float, left: float | None, member: Member | None = None
    ) -> Progress:
        """It describes the champion, unless it is given another `member`."""
        last = self.checkpoints.last
        best = member or last.champion
        return Progress(
            run=self.run_store.name,
            phase=phase,
            generation=last.generations,
            fraction=fraction,
            seconds=self.seconds,
            seconds_left=left,
            champion=best.individual.number if best else None,
            fitness=best.evaluation.fitness if best else None,
            params=best.evaluation.params if best else None,
            metrics=best.evaluation.metrics if best else {},
            evaluations=last.cost.evaluations,
        )
