"""Running jobs in the coordinator's own thread, where they need no pipe and no copy of the data."""

from collections.abc import Callable, Sequence
from time import monotonic

from phylon.interfaces.executor import TICK_SECONDS, Event
from phylon.interfaces.jobs import Advance, Runner, Task

# Called at every tick with what has happened since the last. It may raise to abandon the jobs.
OnEvents = Callable[[list[Event]], None]


def run(
    runner: Runner, tasks: Sequence[Task], on_events: OnEvents, snapshot_seconds: float
) -> None:
    """The runner gets all tasks at once. Nothing else runs meanwhile, so its reports also tick."""
    events: list[Event] = []
    saved: dict[str, float] = {}  # when each job last saved a snapshot
    ticked = began = monotonic()  # `began` is for the jobs in hand

    def tick() -> None:
        nonlocal events, ticked
        on_events(events)
        events, ticked = [], monotonic()

    def report(key: str, fraction: float, snapshot: Callable[[], bytes]) -> None:
        now = monotonic()
        if now - saved.get(key, began) >= snapshot_seconds:
            events.append(Advance(key, fraction, snapshot()))
            saved[key] = now
            tick()
        else:
            events.append(Advance(key, fraction))
            if now - ticked >= TICK_SECONDS:
                tick()

    for outcome in runner.run(tasks, report):
        events.append(outcome)
        began = monotonic()
        if began - ticked >= TICK_SECONDS:
            tick()
    tick()
