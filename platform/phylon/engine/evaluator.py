"""Turns jobs into stored evaluations: from the cache where it can, by computing where it must."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from phylon.executors.reporting import OnEvents, run_in_process
from phylon.interfaces.executor import Event, Executor, Limits
from phylon.interfaces.jobs import Advance, Evaluation, Failure, Job, Outcome, Pause, Runner, Task
from phylon.store.artifacts import Snapshots
from phylon.store.evaluations import EvaluationLog
from phylon.utils.hashing import digest

ATTEMPTS = 3
SHARED_DIGITS = 6  # of the 32 in a key

# Called at every tick with the share of the jobs that is done. It may raise to abandon them.
OnTick = Callable[[float], None]


@dataclass
class Evaluator:
    log: EvaluationLog
    snapshots: Snapshots
    executor: Executor
    scope: str  # within which a private runner's results are reused
    limits: Limits

    def evaluate(
        self, runner: Runner, jobs: Sequence[Job], on_tick: OnTick, pause: Pause | None = None
    ) -> list[Evaluation]:
        """With `pause` there is one job, and PausedError is raised unless it ends before that."""
        keys = self.keys(runner, jobs)
        found = self.log.cached(keys)
        missing = {key: job for key, job in zip(keys, jobs, strict=True) if key not in found}
        progress = dict.fromkeys(missing, 0.0)

        def attempt(chosen: Sequence[str], is_last: bool) -> None:
            def store(events: list[Event]) -> None:
                finished = []
                for event in events:
                    if isinstance(event, Advance):
                        progress[event.key] = event.fraction
                        if event.snapshot is not None:
                            self.snapshots.write(event.key, event.snapshot)
                    elif event.paused:
                        raise event.paused
                    elif is_last or event.failure is None or event.failure.repeats:
                        progress[event.key], genome = 1.0, missing[event.key].genome
                        finished.append((genome, _checked(event, needs_fitness=bool(genome))))
                found.update(self.log.add(finished))
                self.snapshots.discard(outcome.key for _, outcome in finished)
                on_tick(sum(progress.values()) / len(progress))

            tasks = [Task(key, missing[key], self.snapshots.read(key), pause) for key in chosen]
            self._run(runner, tasks, store)

        if missing:
            attempt(sorted(missing, key=lambda key: -runner.cost(missing[key])), is_last=False)
        # A job may have died, hung or run out of memory because of the others: try it alone.
        for key in missing:
            for count in range(2, ATTEMPTS + 1):
                if key not in found:
                    attempt([key], is_last=count == ATTEMPTS)
        return [found[key] for key in keys]

    @contextmanager
    def continuing(self, runner: Runner, old: Job, new: Job, snapshot: bytes) -> Iterator[None]:
        """`new` goes on where `old` paused. While the block commits that, both have a snapshot."""
        old_key, new_key = self.keys(runner, [old, new])
        self.snapshots.write(new_key, snapshot)
        yield
        self.snapshots.discard([old_key])

    def cached(
        self, runner: Runner, jobs: Sequence[Job], identity: str | None = None
    ) -> dict[str, Evaluation | None]:
        """By key, the results that the workspace has, if need be under an earlier `identity`."""
        keys = self.keys(runner, jobs, identity)
        found = self.log.cached(list(set(keys)))
        return {key: found.get(key) for key in keys}

    def measure(
        self, runner: Runner, task: Task, on_tick: Callable[[], None] = lambda: None
    ) -> Outcome:
        """Run a job that is not stored or cached: a timing, or the test of a model."""
        outcomes: list[Outcome] = []

        def collect(events: list[Event]) -> None:
            outcomes.extend(event for event in events if isinstance(event, Outcome))
            on_tick()

        while not outcomes or (outcomes[-1].failure and len(outcomes) < ATTEMPTS):
            self._run(runner, [task], collect)
        return _checked(outcomes[-1], needs_fitness=False)

    def keys(self, runner: Runner, jobs: Sequence[Job], identity: str | None = None) -> list[str]:
        identity = identity or digest(runner.identity())
        scope = self.scope if runner.is_private else ""
        # Keys that begin alike share the pages of their index, so a commit of many writes fewer.
        start = scope[:SHARED_DIGITS] if runner.may_batch else ""
        return [start + _key(identity + scope, job)[len(start) :] for job in jobs]

    def _run(self, runner: Runner, tasks: Sequence[Task], on_events: OnEvents) -> None:
        if not self.executor.takes(runner):
            run_in_process(runner, tasks, on_events, self.limits.snapshot_seconds)
            return
        with closing(self.executor.run(runner, tasks, self.limits)) as ticks:
            for events in ticks:
                on_events(events)


def _key(identity: str, job: Job) -> str:
    genome, weights = job.genome and job.genome.hash, job.weights and job.weights.hash
    members = [each.hash for each in job.members]
    return digest([identity, genome, job.seed, dict(job.options), weights, *members])


def _checked(outcome: Outcome, needs_fitness: bool) -> Outcome:
    """A result with NaN or infinity in it is a divergence, whichever family gave it."""
    if outcome.failure == Failure.PRUNED and all(map(math.isfinite, outcome.metrics.values())):
        return outcome
    fitness = outcome.fitness if needs_fitness else outcome.fitness or 0.0
    numbers = [fitness, *outcome.metrics.values(), *outcome.test.values()]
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
