"""The life of a run: search, the decision to stop, and the champion's final training.

Each of these commits its result, and `run` starts from whatever is committed. So there is no
separate path for resuming.
"""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

from phylon.engine.budget import Clock, Schedule, count_reached
from phylon.engine.evaluator import Evaluator
from phylon.engine.progress import Progress, clock_time
from phylon.engine.protocols import Evaluation, Job, Member, Strategy
from phylon.engine.run_settings import RunSettings
from phylon.engine.step import Step
from phylon.engine.trainer import Trainer
from phylon.errors import PhylonError
from phylon.genomes.base import Genome
from phylon.store.checkpoints import Checkpoints
from phylon.store.journal import Journal

log = logging.getLogger("phylon")

HEARTBEAT_SECONDS = 1.0


class OutOfTime(Exception):
    """The generation in hand would eat into the final training. Its finished jobs stay cached."""


class Coordinator:
    def __init__(
        self,
        journal: Journal,
        evaluator: Evaluator,
        settings: RunSettings,
        strategy: Strategy[Any],
        trainer: Trainer,
        clock: Clock,
        watch: Callable[[Progress], None],
    ) -> None:
        self._journal, self._evaluator, self._clock, self._watch = journal, evaluator, clock, watch
        self._settings, self._strategy, self._trainer = settings, strategy, trainer
        self._checkpoints = Checkpoints(journal.database, journal.run_id)
        self._last = self._checkpoints.latest(trainer.space)
        self._pace = cache(self._measure_pace)
        self._schedule = Schedule(settings, journal.opened_seconds(), self._epoch_seconds)
        self._step_seconds: float | None = None
        self._beat = clock.seconds

    def run(self) -> None:
        if self._journal.is_searching():
            self._stop(self._search())
        if (epochs := self._journal.pending_final_epochs()) is not None:
            self._train_champion(epochs)

    def _search(self) -> str:
        while not (reason := self._reason_to_stop()):
            began = self._clock.seconds
            step = Step(self._last, self._settings.seed, self._trainer.space, self._evaluate)
            try:
                checkpoint = step.take(self._strategy)
            except OutOfTime:
                return "time"
            self._checkpoints.commit(checkpoint, step.births, self._clock.seconds)
            self._last, self._step_seconds = checkpoint, self._clock.seconds - began
            self._log_generation()
            self._tick("search", 0.0, self._search_seconds_left(0.0))
        return reason

    def _reason_to_stop(self) -> str | None:
        champion = self._last.champion
        born = champion.individual.born if champion else None
        if reason := count_reached(self._settings, self._last.generations, born):
            return reason
        deadline = self._deadline()
        return "time" if self._clock.seconds + (self._step_seconds or 0.0) > deadline else None

    def _deadline(self) -> float:
        # The first generation must end, however long it takes, for there to be a champion.
        return self._schedule.search_deadline() if self._last.generations else math.inf

    def _evaluate(self, jobs: Sequence[Job]) -> list[Evaluation]:
        deadline = self._deadline()

        def on_tick(fraction: float) -> None:
            self._tick("search", fraction, self._search_seconds_left(fraction))
            if fraction < 1 and self._clock.seconds > deadline:
                raise OutOfTime

        return self._evaluator.evaluate(self._trainer.candidates, jobs, on_tick)

    def _stop(self, reason: str) -> None:
        champion = self._last.champion
        if champion is None:
            error = self._last.members[-1].evaluation.error
            raise PhylonError(
                f"Every candidate failed, the last with: {error}. "
                "The `evaluations` view has each reason."
            )
        epochs = self._schedule.final_epochs(self._clock)
        self._journal.stop_search(reason, champion.individual.number, epochs, self._clock.seconds)
        log.info("Search stopped by %s after %d generations.", reason, self._last.generations)

    def _train_champion(self, epochs: float) -> None:
        champion = self._last.champion
        assert champion
        log.info("Training individual %d for %g epochs.", champion.individual.number, epochs)
        first: list[tuple[float, float]] = []

        def on_tick(fraction: float) -> None:
            # A resumed training begins part-way, so its speed counts from the first report.
            if fraction and not first:
                first.append((self._clock.seconds, fraction))
            left = None
            if first and fraction > first[0][1]:
                began, start = first[0]
                left = (self._clock.seconds - began) * (1 - fraction) / (fraction - start)
            self._tick("final", fraction, left)

        job = Job(champion.individual.genome, self._settings.seed, {"epochs": epochs})
        [evaluation] = self._evaluator.evaluate(self._trainer.final, [job], on_tick)
        if evaluation.error:
            raise PhylonError(
                f"The final training failed: {evaluation.error}. A new run with other `final_` "
                "settings finds this search's evaluations in the cache."
            )
        self._journal.finish_final(evaluation.id, self._clock.seconds)

    def _epoch_seconds(self) -> float:
        champion = self._last.champion
        return self._pace(champion.individual.genome) if champion else 0.0

    def _measure_pace(self, genome: Genome) -> float:
        outcome = self._evaluator.measure(self._trainer.pace, Job(genome, self._settings.seed))
        if outcome.failure:
            raise PhylonError(f"The champion's training could not be timed: {outcome.error}.")
        return outcome.metrics["epoch_seconds"]

    def _search_seconds_left(self, fraction: float) -> float | None:
        total = self._settings.generations
        if total is None or self._step_seconds is None:
            return None
        return max(0.0, total - self._last.generations - fraction) * self._step_seconds

    def _tick(self, phase: Literal["search", "final"], fraction: float, left: float | None) -> None:
        now = self._clock.seconds
        if now - self._beat >= HEARTBEAT_SECONDS:
            self._journal.beat(now)
            self._beat = now
        if self._settings.time is not None and phase == "search":
            budget_left = max(0.0, self._settings.time - now)
            left = budget_left if left is None else min(left, budget_left)
        best = _describe(self._last.champion)
        self._watch(
            Progress(self._journal.name, phase, self._last.generations, fraction, best, now, left)
        )

    def _log_generation(self) -> None:
        failed = sum(member.evaluation.fitness is None for member in self._last.members)
        log.info(
            "generation %d  %s  best so far %s%s",
            self._last.generations - 1,
            clock_time(self._clock.seconds),
            _describe(self._last.champion),
            f"  ({failed} of {len(self._last.members)} failed)" if failed else "",
        )


def _describe(champion: Member | None) -> str:
    if champion is None:
        return "none"
    evaluation = champion.evaluation
    parts = [f"fitness {evaluation.fitness:.4f}"]
    if "accuracy" in evaluation.metrics:
        parts.append(f"accuracy {evaluation.metrics['accuracy']:.1%}")
    if evaluation.params is not None:
        parts.append(f"{evaluation.params:,} params")
    return f"#{champion.individual.number}: {', '.join(parts)}"
