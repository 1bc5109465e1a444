"""Turns jobs into stored evaluations: from the cache where it can, by computing where it must."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import closing

from phylon.executors import in_process
from phylon.executors.in_process import OnEvents
from phylon.interfaces.executor import Event, RunExecutor
from phylon.interfaces.jobs import Advance, Evaluation, Failure, Job, Outcome, Runner, Task
from phylon.store.artifacts import Snapshots
from phylon.store.evaluations import EvaluationLog
from phylon.utils.hashing import digest

ATTEMPTS = 3

# Called at every tick with the share of the jobs that is done. It may raise to abandon them.
OnTick = Callable[[float], None]


class Evaluator:
    def __init__(
        self, log: EvaluationLog, snapshots: Snapshots, executor: RunExecutor, scope: str
    ) -> None:
        self._log, self._snapshots, self._executor = log, snapshots, executor
        self._scope = scope  # within which a private runner's results are reused

    def evaluate(
        self, runner: Runner, jobs: Sequence[Job], on_tick: OnTick, snapshot_seconds: float
    ) -> list[Evaluation]:
        keys = self._keys(runner, jobs)
        found = self._log.cached(keys)
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in found}
        progress = dict.fromkeys(missing, 0.0)

        def attempt(chosen: Sequence[str], is_last: bool) -> None:
            def store(events: list[Event]) -> None:
                finished = self._sift(events, progress, is_last)
                found.update(self._log.add([(missing[o.key].genome, o) for o in finished]))
                self._snapshots.discard(outcome.key for outcome in finished)
                on_tick(sum(progress.values()) / len(progress))

            tasks = [Task(key, missing[key], self._snapshots.read(key)) for key in chosen]
            self._run(runner, tasks, store, snapshot_seconds)

        if missing:
            attempt(sorted(missing, key=lambda key: -runner.cost(missing[key])), is_last=False)
        # What died, hung or ran out of memory may have had its neighbours to blame: try it alone.
        for key in missing:
            for count in range(2, ATTEMPTS + 1):
                if key not in found:
                    attempt([key], is_last=count == ATTEMPTS)
        return [found[key] for key in keys]

    def cached(self, runner: Runner, jobs: Sequence[Job]) -> list[Evaluation | None]:
        """For each distinct job, its result if the workspace has one."""
        keys = list(set(self._keys(runner, jobs)))
        found = self._log.cached(keys)
        return [found.get(key) for key in keys]

    def cached_as(
        self, identity: str, runner: Runner, jobs: Sequence[Job]
    ) -> list[Evaluation | None]:
        """For each job, its result from when the digest of the runner's identity was this one."""
        keys = self._keys(runner, jobs, identity)
        found = self._log.cached(keys)
        return [found.get(key) for key in keys]

    def measure(self, runner: Runner, job: Job) -> Outcome:
        """Run a job whose result is a reading of this machine, and so is never stored."""
        for _ in range(ATTEMPTS):
            events: list[Event] = []
            self._run(runner, [Task("0", job)], events.extend, math.inf)
            outcome = next(event for event in events if isinstance(event, Outcome))
            if outcome.failure is None:
                break
        return outcome

    def _keys(self, runner: Runner, jobs: Sequence[Job], identity: str | None = None) -> list[str]:
        identity = identity or digest(runner.identity())
        return [_key(identity + (self._scope if runner.is_private else ""), job) for job in jobs]

    def _run(
        self, runner: Runner, tasks: Sequence[Task], on_events: OnEvents, snapshot_seconds: float
    ) -> None:
        if runner.in_process:
            in_process.run(runner, tasks, on_events, snapshot_seconds)
            return
        with closing(self._executor.run(runner, tasks)) as ticks:
            for events in ticks:
                on_events(events)

    def _sift(
        self, events: Sequence[Event], progress: dict[str, float], is_last: bool
    ) -> list[Outcome]:
        """Note each job's progress, and return the outcomes that are not to be tried again."""
        finished = []
        for event in events:
            if isinstance(event, Advance):
                progress[event.key] = event.fraction
                if event.snapshot is not None:
                    self._snapshots.write(event.key, event.snapshot)
            elif is_last or event.failure is None or event.failure.repeats:
                progress[event.key] = 1.0
                finished.append(_checked(event))
        return finished


def _key(identity: str, job: Job) -> str:
    weights = job.weights and hashlib.sha256(job.weights).hexdigest()
    return digest([identity, job.genome.hash, job.seed, dict(job.options), weights or None])


def _checked(outcome: Outcome) -> Outcome:
    """A result with NaN or infinity in it is a divergence, whichever trainer gave it."""
    if outcome.failure == Failure.PRUNED and all(map(math.isfinite, outcome.metrics.values())):
        return outcome
    numbers = [outcome.fitness, *outcome.metrics.values(), *outcome.test.values()]
    numbers += [value for epoch in outcome.curve for value in epoch.values()]
    if outcome.failure is None and all(n is not None and math.isfinite(n) for n in numbers):
        return outcome
    what = "fitness" if math.isfinite(outcome.metrics.get("loss", math.nan)) else "result"
    return Outcome(
        outcome.key,
        outcome.seconds,
        params=outcome.params,
        failure=outcome.failure or Failure.DIVERGED,
        error=outcome.error or f"the {what} was not a finite number",
    )
