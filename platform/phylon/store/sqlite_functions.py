"""Aggregates that PostgreSQL has and SQLite lacks, for users' queries."""

import math
import sqlite3
from functools import partial
from typing import Any

# By name: what is taken from the count before dividing by it.
DEVIATIONS = {"stddev": 1, "stddev_samp": 1, "stddev_pop": 0}


class _Deviation:
    """By Welford's method, which needs no list of the values."""

    def __init__(self, correction: int) -> None:
        self._correction, self._count, self._mean, self._squares = correction, 0, 0.0, 0.0

    def step(self, value: Any) -> None:
        if value is not None:
            self._count, distance = self._count + 1, value - self._mean
            self._mean += distance / self._count
            self._squares += distance * (value - self._mean)

    def finalize(self) -> Any:
        divisor = self._count - self._correction
        return math.sqrt(self._squares / divisor) if divisor > 0 else None


def add_to(connection: sqlite3.Connection) -> None:
    for name, correction in DEVIATIONS.items():
        connection.create_aggregate(name, 1, partial(_Deviation, correction))
