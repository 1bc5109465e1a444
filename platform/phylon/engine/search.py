"""The search loop: a step of the method, a commit, and the question of whether to stop."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from phylon.config.run_settings import Budget
from phylon.engine import stopping
from phylon.engine.changed_keys import EarlierResults
from phylon.engine.context import Context
from phylon.engine.meter import Meter
from phylon.engine.step import Step
from phylon.interfaces.jobs import Evaluation, Job
from phylon.interfaces.progress import Callback, best_in_words, clock_time
from phylon.interfaces.strategy import SHARED, Method, Strategy
from phylon.utils.logs import log

LOG_SECONDS = 0.5  # a fast search does not get a line for every generation
# A search in which nothing has worked by then has a bad setting, and is not worth its budget.
MOST_FAILED_GENERATIONS = 10


class OverBudgetError(Exception):
    """The generation being made would pass this limit. Its finished jobs are cached."""


class SearchLoop:
    def __init__(
        self,
        context: Context,
        method: Method[Any],
        should_prune: Callable[[], bool],
        callbacks: Sequence[Callback],
    ) -> None:
        self._context, self._method = context, method
        self._should_prune, self._callbacks = should_prune, callbacks
        self._settings, self._runner = context.plan.settings, context.plan.runner
        self._checkpoints, self._budget = context.checkpoints, context.budget
        self._earlier = EarlierResults(context.evaluator, self._checkpoints, self._runner)
        # The generations that could give a champion.
        phases = enumerate(context.run_store.phases())
        self._judged = [number for number, phase in phases if phase not in method.trial_phases]
        self._logged = -math.inf

    def run(self) -> str:
        """Go on from the last checkpoint. Returns the reason to stop."""
        for module in self._method.slow_imports:
            import_module(module)
        reason = self._search()
        if isinstance(self._method, Strategy) and (last := self._checkpoints.last).champion:
            log.info("Search stopped by %s after generation %d.", reason, last.generations - 1)
            if reason in Budget.model_fields and not self._judged_after(0):
                log.warning(
                    "The limit on %s ended the search before any child was judged, so nothing has "
                    "evolved: the champion is from generation 0. To go on, resume %s with a higher "
                    "--%s.",
                    *(reason, self._context.run_store.name, reason),
                )
            elif last.phase in self._method.unfinished_phases:
                log.warning(
                    "The search stopped in the phase %s, before that work could give a champion. "
                    "The model comes from an earlier generation.",
                    last.phase,
                )
            elif caution := self._method.caution(last.generations):
                log.warning("%s", caution)
        return reason

    def _search(self) -> str:
        context, ancestors = self._context, self._checkpoints.ancestors()
        while not (reason := self._reason_to_stop()):
            began, meter = context.seconds, Meter(self._checkpoints)
            step = Step(
                self._checkpoints,
                self._settings.seed,
                ancestors,
                partial(self._evaluate, meter),
                partial(self._has_time_for, meter),
                partial(self._share_of_time, meter),
            )
            try:
                last, charged = meter.charge(step.take(self._method))
            except OverBudgetError as limit:
                return str(limit)
            self._checkpoints.commit(last, step.births, step.details, charged, context.seconds)
            self._budget.add_generation(context.seconds - began)
            if last.phase not in self._method.trial_phases:
                self._judged.append(step.generation)
            if context.seconds - self._logged >= LOG_SECONDS:
                self._log_generation()
            context.tick("search", 0.0, self._seconds_left(0.0))
            if self._callbacks_stop() and last.champion and not last.is_last:
                return stopping.CALLBACK
        return reason

    def _callbacks_stop(self) -> bool:
        now = self._context.progress("search", 1.0, self._seconds_left(0.0))
        done = replace(now, generation=now.generation - 1)
        answers = [callback(done) for callback in self._callbacks]
        # A callback that only logs may return anything, such as the count of bytes written.
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def _reason_to_stop(self) -> str | None:
        last, default = self._checkpoints.last, self._default_generations()
        if last.is_last:
            return stopping.CONVERGENCE
        family = self._context.plan.family
        if last.champion and family.is_solved_by(last.champion.evaluation.metrics):
            return stopping.GOAL
        stale = self._judged_after(last.champion_since)
        if reason := stopping.count_reached(self._settings, default, last.generations, stale):
            return reason
        if last.champion is None:
            return "failures" if last.generations >= MOST_FAILED_GENERATIONS else None
        if reason := stopping.cost_reached(self._settings, last):
            return reason
        if self._should_prune():
            return stopping.PRUNING
        deadline = self._deadline()
        is_late = self._context.seconds + self._budget.generation_seconds() > deadline
        return "time" if is_late else None

    def _deadline(self) -> float:
        if self._checkpoints.last.phase in self._method.unfinished_phases:
            return math.inf
        return self._budget.search_deadline(self._context.champion_job())

    def _default_generations(self) -> int | None:
        """Trials do not count, or the search might end before a child could be champion."""
        default, made = self._method.default_generations, self._checkpoints.last.generations
        return default and default + made - len(self._judged)

    def _judged_after(self, generation: int) -> int:
        return len(self._judged) - bisect_right(self._judged, generation)

    def _evaluate(self, meter: Meter, jobs: Sequence[Job]) -> list[Evaluation]:
        context, runner = self._context, self._runner
        with meter.paused():
            known = self._earlier.find(jobs)
            rest = [job for job, result in zip(jobs, known, strict=True) if result is None]
            most = self._checkpoints.last.champion and self._settings.evaluations
            if most and meter.count([*context.evaluator.cached(runner, rest).values()]) > most:
                raise OverBudgetError("evaluations")
            deadline = self._deadline()
            self._check_cost(jobs, deadline)

            def on_tick(fraction: float) -> None:
                context.tick("search", fraction, self._seconds_left(fraction))
                if fraction < 1 and context.seconds > deadline:
                    raise OverBudgetError("time")

            computed = iter(context.evaluator.evaluate(runner, rest, on_tick))
            results = [result or next(computed) for result in known]
            meter.results += results
            return results

    def _has_time_for(self, meter: Meter, jobs: Sequence[Job]) -> bool:
        with meter.paused():
            return self._budget.fits(self._runner, jobs, self._deadline())

    def _share_of_time(self, meter: Meter, job: Job) -> float:
        with meter.paused():
            return self._budget.share_of_time(self._runner, job, self._context.champion_job())

    def _check_cost(self, jobs: Sequence[Job], deadline: float) -> None:
        if self._settings.time or self._settings.compute:
            if not self._budget.fits(self._runner, jobs, deadline):
                raise OverBudgetError("time")
            self._budget.add_jobs(cost := sum(map(self._runner.cost, jobs)))
            last, growth = self._checkpoints.last, self._budget.growth(cost)
            if last.champion and stopping.is_nearest_end(self._settings, last, growth):
                raise OverBudgetError("compute")

    def _seconds_left(self, fraction: float) -> float | None:
        total = stopping.generation_limit(self._settings, self._default_generations())
        left = None if total is None else total - self._checkpoints.last.generations - fraction
        return self._budget.search_seconds_left(left)

    def _log_generation(self) -> None:
        self._logged, last = self._context.seconds, self._checkpoints.last
        # Only a job that was stopped early has metrics without a fitness.
        ends = Counter(
            "dropped early" if each.evaluation.metrics and each.evaluation.error else "failed"
            for each in last.members
            if each.evaluation.fitness is None
        )
        label = "champion" if last.phase == SHARED else "best so far"
        shown = None
        best = max(last.members, key=lambda member: member.rank)
        # The champion stays the same through these phases, and would hide their progress.
        if last.phase in self._method.unfinished_phases and best.evaluation.fitness is not None:
            label, shown = str(last.phase), best
        log.info(
            "generation %d  %s  %s %s%s",
            last.generations - 1,
            clock_time(self._logged),
            label,
            best_in_words(self._context.progress("search", 1.0, None, shown)),
            "".join(f"  ({count} of {len(last.members)} {how})" for how, count in ends.items()),
        )
