"""Every estimate of time: when the search must end, and how long the final training is.

Speeds are measured, and measured again as the run goes on. Times are in active seconds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from phylon.config.plan import Plan
from phylon.config.run_settings import DEFAULT_FINAL_EPOCHS, MOST_FINAL_EPOCHS
from phylon.engine.evaluator import Evaluator
from phylon.interfaces.jobs import Job, Pause, PausedError, Runner, Task
from phylon.interfaces.schedule import Schedule
from phylon.store.checkpoints import Checkpoints

PROBE_SECONDS = 0.3
NO_TIME = 1e-9  # for an epoch that has nothing left to compute
MEASURING_SHARE = 0.05  # the most of a run's time that repeated measurements may take
# A search that stops for time leaves up to a generation over, and the training takes that too.
MOST_FILLING_EPOCHS = 5 * MOST_FINAL_EPOCHS
# A training pauses after this share of the time that is left, to be scheduled again.
FIRST_STAGE_SHARE, STAGE_SHARE, SHORTEST_STAGE_SECONDS = 0.05, 0.25, 0.5
LAST_STAGE_SECONDS, LAST_STAGE_SHARE = 1.0, 0.005
# A training that stopped at a high learning rate would give a poor model. So even if the time is
# up, it goes on for this share of its epochs so far, times the part of its schedule that is left.
COOL_DOWN_SHARE = 0.1


class Clock:
    """A run's active time: what earlier processes spent on it, and this one since `since`."""

    def __init__(self, spent: float, since: float, now: Callable[[], float]) -> None:
        self._origin, self._now = since - spent, now

    @property
    def seconds(self) -> float:
        return self._now() - self._origin

    def skip(self, seconds: float) -> None:
        self._origin += seconds


@dataclass
class TimeBudget:
    """Shares `time` between the search, the final training and the closing of the run.

    A run that was reopened has spent `opened` seconds, and trained a model for `earlier_epochs`.
    Its next final training is never shorter, or a little more time could give a worse model.
    """

    plan: Plan
    clock: Clock
    evaluator: Evaluator
    checkpoints: Checkpoints
    # Seconds for MLflow's report: the part that holds until the next generation, and the rest.
    measure_closing: Callable[[], tuple[float, float]]
    opened: float
    earlier_epochs: float

    def __post_init__(self) -> None:
        self._time = self.plan.settings.time or math.inf
        self._epoch_seconds = self._timed_cost = 0.0  # and the cost of the network that was timed
        self._is_one_pass = self.plan.family.is_one_pass
        self._test_seconds = 0.0  # for the champion, if the test runner says
        self._closing_each = 0.0  # seconds for each individual, since the report reads them all
        self._due: dict[str, float] = {}  # when each of those is measured again
        self._phase_ends, self._is_searching = self._time, False
        self._first_report: tuple[float, float] | None = None
        self._step_seconds: list[float] = []  # of the last two generations
        self._step_cost = self._cost = 0.0  # of the last generation's jobs, and of this one's

    def add_generation(self, seconds: float) -> None:
        self._step_seconds = [*self._step_seconds[-1:], seconds]
        self._step_cost, self._cost = self._cost, 0.0

    def add_jobs(self, cost: float) -> None:
        self._cost += cost

    def growth(self, cost: float) -> float:
        """The work of these jobs as a multiple of the last generation's, or 0."""
        return cost / self._step_cost if self._step_cost else 0.0

    def generation_seconds(self) -> float:
        """A process's first one also pays for the start-up, and says little about the next."""
        return self._step_seconds[1] if self._step_seconds[1:] and not self._is_one_pass else 0.0

    def search_seconds_left(self, generations: float | None) -> float | None:
        """`generations` are those that are left, if there is a limit on them."""
        left = max(0.0, self._time - self.clock.seconds)
        if generations is not None and self._step_seconds:
            left = min(left, max(0.0, generations) * self._step_seconds[-1])
        return None if left == math.inf else left

    def search_deadline(self, champion: Job | None) -> float:
        """There is none until there is a champion, however long that takes."""
        if champion is None or self._time == math.inf:
            return math.inf
        self._is_searching = True
        family, best = self.plan.family, self.checkpoints.last.champion
        if best and family.test_jobs:
            self._test_seconds = family.test_jobs * best.evaluation.seconds
        epochs: float | None = self.plan.settings.final_epochs
        pace = self._pace(champion) if epochs != 0 and family.has_final_training else 0.0
        if epochs is None:
            share = self.plan.settings.final_share * (self._time - self.opened)
            epochs = self._bounded(share / pace, MOST_FINAL_EPOCHS)
        self._phase_ends = self._training_ends(pace) - epochs * pace
        return self._phase_ends

    def fits(self, runner: Runner, jobs: Sequence[Job], deadline: float) -> bool:
        """It counts what these jobs take, and what they add to the test if one of them wins."""
        if deadline == math.inf:
            return True
        if self.clock.seconds >= deadline:  # the runner may be slow to answer, so it is not asked
            return False
        needed = self.growth(sum(map(runner.cost, jobs))) * self.generation_seconds()
        if not needed and self._timed_cost:  # no generation has been timed yet, but an epoch has
            needed = sum(self._training_seconds(runner, job) for job in jobs)
        needed += runner.seconds(jobs)
        needed += max(0, self.plan.family.test.seconds(jobs) - self._test_seconds)
        return self.clock.seconds + needed <= deadline

    def share_of_time(self, runner: Runner, job: Job, champion: Job | None) -> float:
        """Of the time that is left, less what the final training must have."""
        if champion is None or self._time == math.inf or self._is_one_pass:
            return 0.0
        self._due["epoch"] = 0  # the speed may have changed
        pace = self._pace(champion)
        given = self.plan.settings.final_epochs
        ends = self._training_ends(pace) - pace * (self.earlier_epochs if given is None else given)
        return self._training_seconds(runner, job) / max(ends - self.clock.seconds, NO_TIME)

    def final_epochs(self, champion: Job, stop_reason: str) -> float:
        """The first decision on the length of the final training."""
        if self.plan.settings.final_epochs is not None:
            return self.plan.settings.final_epochs
        if self._time == math.inf:
            return 1 if self._is_one_pass else max(DEFAULT_FINAL_EPOCHS, self.earlier_epochs)
        self._phase_ends, self._is_searching = self._time, False
        if "closing" in self._due:  # its slow part is done now, so that only the rest is left
            self._due["closing"] = 0
        pace = self._pace(champion)
        return 1 if pace == NO_TIME else self._fitting(0, pace, stop_reason)

    def overrun(self, champion: Job, epochs: float) -> float | None:
        """When the run will end, if that is well past its time."""
        if self._time == math.inf or not epochs:
            return None
        pace = self._pace(champion)
        late = self.clock.seconds + epochs * pace - self._training_ends(pace)
        return self._time + late if late > 0.1 * self._time else None

    def next_pause(self, schedule: Schedule) -> Pause | None:
        """When the final training is to be scheduled again, unless its length is given."""
        is_fixed = self._is_one_pass or self.plan.settings.final_epochs is not None
        if self._time == math.inf or is_fixed:
            return None
        left = self._training_ends(self._epoch_seconds) - self.clock.seconds
        is_first = not schedule.decisions[1:]
        if not is_first and left < max(LAST_STAGE_SECONDS, LAST_STAGE_SHARE * self._time):
            return None
        seconds = max(
            left * (FIRST_STAGE_SHARE if is_first else STAGE_SHARE), SHORTEST_STAGE_SECONDS
        )
        return Pause(seconds, past=schedule.decisions[-1][0] / schedule.end)

    def rescheduled(self, schedule: Schedule, paused: PausedError, stop_reason: str) -> Schedule:
        """With one more decision, by the speed that the training has just had."""
        done = paused.fraction * schedule.end
        self._epoch_seconds = paused.whole_seconds / schedule.end
        cool_down = max(COOL_DOWN_SHARE * done * (1 - schedule.progress(done)), 0.01)
        end = max(self._fitting(done, self._epoch_seconds, stop_reason), round(done + cool_down, 2))
        return Schedule([*schedule.decisions, [done, float(end)]])

    def final_seconds_left(self, schedule: Schedule, fraction: float) -> float | None:
        """A resumed training begins part-way, so its speed counts from the first report."""
        if not fraction:
            return None
        now, done = self.clock.seconds, fraction * schedule.end
        began, start = self._first_report = self._first_report or (now, done)
        return (now - began) * (schedule.end - done) / (done - start) if done > start else None

    def _training_seconds(self, runner: Runner, job: Job) -> float:
        return runner.epoch_cost(job) * self._epoch_seconds / self._timed_cost

    def _fitting(self, done: float, pace: float, stop_reason: str) -> float:
        most = MOST_FILLING_EPOCHS if stop_reason == "time" else MOST_FINAL_EPOCHS
        return self._bounded(done + (self._training_ends(pace) - self.clock.seconds) / pace, most)

    def _bounded(self, epochs: float, most: float) -> float:
        best = self.checkpoints.last.champion
        fewest = 0.1 if best and best.evaluation.weights else 1  # with weights, it has learned
        if self._is_one_pass:
            fewest, most = 0.01, 1
        return float(max(min(round(epochs, 2), most), self.earlier_epochs, fewest))

    def _training_ends(self, pace: float) -> float:
        now, individuals = self.clock.seconds, self.checkpoints.last.individuals
        # A run that ends long before its time has no need to know.
        if now >= self._due.get("closing", self.opened + (self._phase_ends - self.opened) / 3):
            drawing, seconds = self.measure_closing()
            seconds += drawing * self._is_searching
            self._closing_each = seconds / individuals
            self._put_off("closing", seconds)
        closing = self._closing_each * individuals + self.plan.family.test_epochs * pace
        closing += self.plan.family.assessment_seconds
        # A short budget is better a little late than spent on nothing but the closing.
        return self._time - min(closing, self._time / 3) - self._test_seconds

    def _pace(self, champion: Job) -> float:
        """The seconds of an epoch. A network of about the last one's cost is not timed again."""
        final, began = self.plan.family.final, self.clock.seconds
        if self._is_one_pass:
            self._test_seconds = self.plan.family.test.seconds([champion])
            return max(final.seconds([champion]), NO_TIME)
        cost = final.cost(champion) or 1.0
        if not self._timed_cost / 2 < cost < self._timed_cost * 2 or began >= self._due["epoch"]:
            job = replace(champion, options=Schedule.lasting(MOST_FINAL_EPOCHS).options())
            outcome = self.evaluator.measure(final, Task("0", job, pause=Pause(PROBE_SECONDS)))
            seconds = outcome.paused.whole_seconds if outcome.paused else outcome.seconds
            self._epoch_seconds, self._timed_cost = max(seconds / MOST_FINAL_EPOCHS, 1e-9), cost
            self._put_off("epoch", self.clock.seconds - began)
        return self._epoch_seconds * cost / self._timed_cost

    def _put_off(self, measurement: str, took: float) -> None:
        """It is due again half-way to the end of this phase, unless that would cost too much."""
        now = self.clock.seconds
        due = now + max((self._phase_ends - now) / 2, took / MEASURING_SHARE, 1.0)
        self._due[measurement] = due if due + 5 * took < self._phase_ends else math.inf
