"""The life of a run: search, the decision to stop, and the champion's final training.

Each of these commits its result, and `run` starts from whatever is committed. So there is no
separate path for resuming.
"""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from time import monotonic
from typing import Any

import numpy as np

from phylon.config.run_settings import Budget, RunSettings
from phylon.engine import cautions
from phylon.engine.budget import (
    CALLBACK,
    CONVERGENCE,
    PRUNING,
    Clock,
    Schedule,
    count_reached,
    generation_limit,
)
from phylon.engine.evaluator import Evaluator
from phylon.engine.meter import Meter, cost_reached, is_nearest_end
from phylon.engine.pace import Pace
from phylon.engine.step import Step
from phylon.engine.upgrades import EarlierResults
from phylon.errors import PhylonError
from phylon.interfaces.family import Family
from phylon.interfaces.jobs import Evaluation, Job, Runner
from phylon.interfaces.progress import Callback, Phase, Progress, best_in_words, clock_time
from phylon.interfaces.strategy import Strategy
from phylon.reports.answers import never_predicted
from phylon.store import recall
from phylon.store.checkpoints import Checkpoints
from phylon.store.run_store import RunStore
from phylon.strategies.common import FromScratch

log = logging.getLogger("phylon")

HEARTBEAT_SECONDS = 1.0
SCORING_SECONDS = 1.0  # kept back for the test split
MIRROR_SECONDS = 3.0  # and for the model and the report in MLflow
LOG_SECONDS = 0.5  # a fast search does not get a line for every generation
# A search in which nothing has worked by then has a bad setting, and is not worth its budget.
BARREN_GENERATIONS = 10


class OverBudgetError(Exception):
    """The generation in hand would pass a limit. Its finished jobs are cached."""

    def __init__(self, limit: str) -> None:
        self.limit = limit


class Coordinator:
    def __init__(
        self,
        run_store: RunStore,
        evaluator: Evaluator,
        settings: RunSettings,
        strategy: Strategy[Any],
        family: Family,
        clock: Clock,
        watch: Callable[[Progress], None],
        is_hopeless: Callable[[], bool] | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._is_hopeless, self._callbacks = is_hopeless, callbacks
        self._run_store, self._evaluator, self._clock, self._watch = (
            run_store,
            evaluator,
            clock,
            watch,
        )
        self._settings, self._strategy, self._family = settings, strategy, family
        self._checkpoints = Checkpoints(run_store, settings.spare_weights * 1e6)
        self._last = self._checkpoints.latest(family.space)
        self._ancestors = self._checkpoints.ancestors(family.space)
        self._earlier = EarlierResults(evaluator, self._checkpoints, family.runner_for(strategy))
        # The generations that could give a champion.
        self._judged = [
            number
            for number, phase in enumerate(recall.phases(run_store))
            if phase not in strategy.trial_phases
        ]
        self._pace = Pace(evaluator, family.pace)
        closing = SCORING_SECONDS + MIRROR_SECONDS * settings.mlflow
        # A short budget is better a little late than spent on nothing but the export.
        closing = min(closing, (settings.time or math.inf) / 3)
        self._schedule = Schedule(
            settings, closing, *run_store.earlier_finals(), self._epoch_seconds
        )
        self._step_seconds: float | None = None
        self._step_cost, self._cost = 0.0, 0.0  # of the last generation's jobs, and of this one's
        self._beat, self._logged = monotonic(), -math.inf

    def run(self) -> None:
        if self._run_store.is_searching():
            self._stop(self._search())
        if (epochs := self._run_store.pending_final_epochs()) is not None:
            assert self._last.champion
            scored = self._last.champion.evaluation
            result = scored if scored.has_model else self._train(epochs)
            self._run_store.finish_final(result, self._clock.seconds)
            classes = self._family.dataset.terminals.get("outputs", ())
            if text := never_predicted(recall.answers(self._run_store, result.id), classes):
                log.warning("%s", text)

    def replace_model(self, epochs: float) -> None:
        self._run_store.replace_model(self._train(epochs), self._clock.seconds)

    def _search(self) -> str:
        for module in self._strategy.slow_imports:
            import_module(module)
        while not (reason := self._reason_to_stop()):
            began, self._step_cost, self._cost = self._clock.seconds, self._cost, 0.0
            meter = Meter(self._checkpoints, self._last)
            step = Step(
                self._last,
                self._settings.seed,
                self._family.space,
                self._ancestors,
                partial(self._evaluate, meter),
                partial(self._checkpoints.history, self._family.space),
            )
            try:
                checkpoint = meter.charged(step.take(self._strategy))
            except OverBudgetError as over:
                return over.limit
            predictions = list(step.predictions.values())
            self._checkpoints.commit(checkpoint, step.births, predictions, self._clock.seconds)
            self._last, self._step_seconds = checkpoint, self._clock.seconds - began
            if checkpoint.phase not in self._strategy.trial_phases:
                self._judged.append(step.generation)
            if self._clock.seconds - self._logged >= LOG_SECONDS:
                self._log_generation()
            self._tick("search", 0.0, self._search_seconds_left(0.0))
            if self._callbacks_stop() and self._last.champion and not self._last.is_last:
                return CALLBACK
        return reason

    def _callbacks_stop(self) -> bool:
        now = self._progress("search", 1.0, self._search_seconds_left(0.0))
        done = replace(now, generation=now.generation - 1)
        answers = [callback(done) for callback in self._callbacks]
        # A callback that only logs may return anything, such as the count of bytes written.
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def _reason_to_stop(self) -> str | None:
        champion, generations = self._last.champion, self._last.generations
        if self._last.is_last:
            return CONVERGENCE
        default = self._strategy.default_generations
        stale = self._judged_after(champion.individual.born if champion else 0)
        if reason := count_reached(self._settings, default, generations, stale):
            return reason
        if champion is None and generations >= BARREN_GENERATIONS:
            return "failures"
        if champion and (reason := cost_reached(self._settings, self._last)):
            return reason
        if champion and self._is_hopeless and self._is_hopeless():
            return PRUNING
        deadline = self._deadline()
        return "time" if self._clock.seconds + self._usual_seconds() > deadline else None

    def _judged_after(self, generation: int) -> int:
        return len(self._judged) - bisect_right(self._judged, generation)

    def _usual_seconds(self) -> float:
        """Generation 0 also pays for the start-up, so its length says little about the next."""
        return self._step_seconds if self._step_seconds and self._last.generations > 1 else 0.0

    def _deadline(self) -> float:
        """There is none until there is a champion, however long that takes."""
        return self._schedule.search_deadline() if self._last.champion else math.inf

    def _evaluate(self, meter: Meter, jobs: Sequence[Job], final: bool) -> list[Evaluation]:
        runner = self._family.final if final else self._family.runner_for(self._strategy)
        with meter.paused():
            known = self._earlier.find(runner, jobs)
            rest = [job for job, result in zip(jobs, known, strict=True) if result is None]
            most = self._last.champion and self._settings.evaluations
            if most and meter.count(self._evaluator.cached(runner, rest)) > most:
                raise OverBudgetError("evaluations")
            deadline = self._deadline()
            self._check_cost(runner, jobs, deadline)

            def on_tick(fraction: float) -> None:
                self._tick("search", fraction, self._search_seconds_left(fraction))
                if fraction < 1 and self._clock.seconds > deadline:
                    raise OverBudgetError("time")

            every = self._settings.snapshot_seconds
            results = iter(self._evaluator.evaluate(runner, rest, on_tick, every))
            return [result or next(results) for result in known]

    def _check_cost(self, runner: Runner, jobs: Sequence[Job], deadline: float) -> None:
        if deadline < math.inf or self._settings.compute:
            cost = sum(map(runner.cost, jobs))
            self._cost += cost
            growth = cost / self._step_cost if self._step_cost else 0.0
            if self._clock.seconds + growth * self._usual_seconds() > deadline:
                raise OverBudgetError("time")
            if self._last.champion and is_nearest_end(self._settings, self._last, growth):
                raise OverBudgetError("compute")

    def _stop(self, reason: str) -> None:
        champion = self._last.champion
        if champion is None:
            error = self._last.members[-1].evaluation.error
            raise PhylonError(
                f"Every candidate failed, the last with: {error}. "
                "The `evaluations` view has each reason."
            )
        if reason != PRUNING and self._settings.time and self._settings.final_epochs is None:
            self._pace.measure(self._champion_job(), self._settings.time - self._clock.seconds)
        epochs = 0 if reason == PRUNING else self._schedule.final_epochs(self._clock)
        self._run_store.stop_search(reason, champion.individual.number, epochs, self._clock.seconds)
        if self._strategy.command == "evolve":
            log.info(
                "Search stopped by %s after generation %d.", reason, self._last.generations - 1
            )
            if reason in Budget.model_fields and not self._judged_after(0):
                log.warning("%s", cautions.no_child_judged(reason, self._run_store.name))
        if end := self._schedule.overrun(epochs, self._clock):
            log.warning(
                "The time is too short for the final training (epochs: %g). Unless that is in the "
                "cache, the run will end at about %s.",
                epochs,
                clock_time(end),
            )

    def _train(self, epochs: float) -> Evaluation:
        champion = self._last.champion
        assert champion
        log.info("Final training of individual %d; epochs: %g.", champion.individual.number, epochs)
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

        job, every = self._champion_job(epochs=epochs), self._settings.snapshot_seconds
        [evaluation] = self._evaluator.evaluate(self._family.final, [job], on_tick, every)
        if evaluation.error:
            raise PhylonError(
                f"The final training failed: {evaluation.error}. `phylon train` tries the champion "
                "again, with the settings that you give it."
            )
        return evaluation

    def _champion_job(self, **options: float) -> Job:
        assert self._last.champion
        genome, weights = (
            self._last.champion.individual.genome,
            self._last.champion.evaluation.weights,
        )
        return Job(genome, self._settings.seed, options, weights)

    def _epoch_seconds(self) -> float:
        return self._pace.estimate(self._champion_job())

    def _search_seconds_left(self, fraction: float) -> float | None:
        total = generation_limit(self._settings, self._strategy.default_generations)
        if total is None or self._step_seconds is None:
            return None
        return max(0.0, total - self._last.generations - fraction) * self._step_seconds

    def _tick(self, phase: Phase, fraction: float, left: float | None) -> None:
        now = self._clock.seconds
        if monotonic() - self._beat >= HEARTBEAT_SECONDS:  # also while the run's clock stands
            self._run_store.record("running", now)
            self._beat = monotonic()
        if self._settings.time is not None and phase == "search":
            budget_left = max(0.0, self._settings.time - now)
            left = budget_left if left is None else min(left, budget_left)
        self._watch(self._progress(phase, fraction, left))

    def _progress(self, phase: Phase, fraction: float, left: float | None) -> Progress:
        best = self._last.champion
        return Progress(
            run=self._run_store.name,
            phase=phase,
            generation=self._last.generations,
            fraction=fraction,
            seconds=self._clock.seconds,
            seconds_left=left,
            champion=best.individual.number if best else None,
            fitness=best.evaluation.fitness if best else None,
            params=best.evaluation.params if best else None,
            metrics=best.evaluation.metrics if best else {},
            evaluations=self._last.cost.evaluations,
        )

    def _log_generation(self) -> None:
        self._logged = self._clock.seconds
        failed = sum(member.evaluation.fitness is None for member in self._last.members)
        stops_early = isinstance(self._strategy, FromScratch) and self._strategy.early_stop
        how = "failed or stopped early" if stops_early else "failed"
        log.info(
            "generation %d  %s  best so far %s%s",
            self._last.generations - 1,
            clock_time(self._clock.seconds),
            best_in_words(self._progress("search", 1.0, None)),
            f"  ({failed} of {len(self._last.members)} {how})" if failed else "",
        )
