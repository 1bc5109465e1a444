import pytest

import toy


@pytest.fixture
def clock(monkeypatch):
    """Only the toy's work advances it, so no test is timed."""
    now = [0.0]
    monkeypatch.setattr("phylon.utils.clock.monotonic", lambda: now[0])
    monkeypatch.setattr(toy.time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    return now
