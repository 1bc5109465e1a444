"""Whether a sweep's best trial is ahead by more than the noise of its seeds."""

import statistics
from collections.abc import Sequence

from phylon.interfaces.family import Row

CONFIDENCE = 0.95


def within_noise(ranked: Sequence[Row]) -> list[int]:
    """The other trials that cannot be told from the first. With one seed, that is all of them."""
    return [t["trial"] for t in ranked[1:] if not _differ(ranked[0]["scores"], t["scores"])]


def _differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """By Welch's t-test."""
    from scipy.special import stdtrit  # late, or every command would wait for it

    if min(len(first), len(second)) < 2:
        return False
    gap = abs(statistics.fmean(first) - statistics.fmean(second))
    parts = [(statistics.variance(own) / len(own), len(own) - 1) for own in (first, second)]
    if not (total := sum(variance for variance, _ in parts)):
        return gap > 0
    freedom = 1 / sum((variance / total) ** 2 / own for variance, own in parts)
    return bool(gap > stdtrit(freedom, (1 + CONFIDENCE) / 2) * total**0.5)
