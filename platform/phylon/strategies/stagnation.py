"""How long a growing network has gone without getting better."""

import math

from pydantic import BaseModel


class Stagnation(BaseModel, frozen=True):
    best: float | None = None
    stale: int = 0  # tries in a row that did not beat it

    def after(self, fitness: float) -> "Stagnation":
        if fitness > (-math.inf if self.best is None else self.best):
            return Stagnation(best=fitness)
        return Stagnation(best=self.best, stale=self.stale + 1)
