"""Time here is a counter that only the test advances, so nothing is timed."""

import pytest
from numba import njit
from numba.core import event

from phylon_trainers.common import clock


class SlowCompiler(event.Listener):
    now = 0.0

    def on_start(self, event):
        self.now += 60

    def on_end(self, event):
        pass


def test_compiling_is_not_work(monkeypatch):
    time = SlowCompiler()
    monkeypatch.setattr(clock, "monotonic", lambda: time.now)
    monkeypatch.setattr(event, "timer", lambda: time.now)
    began = clock.working_seconds()
    with event.install_listener("numba:compile", time):
        njit(lambda number: number + 1)(1)
    time.now += 5
    assert time.now > 60
    assert clock.working_seconds() - began == pytest.approx(5)


def test_a_compilation_in_another_thread_does_not_turn_the_clock_back(monkeypatch):
    time = SlowCompiler()
    monkeypatch.setattr(clock, "monotonic", lambda: time.now)
    monkeypatch.setattr(event, "timer", lambda: time.now)
    with event.trigger_event("numba:compiler_lock"):
        time.now += 60
        began = clock.working_seconds()
    time.now += 5
    assert clock.working_seconds() - began == pytest.approx(5)
