"""Numbers that lie far from all others in their column: slips, and codes for a missing value."""

import re

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

USUAL_CODE = re.compile(r"-?9{2,}(\.9+)?|-999\.25|-32768")
# How many times the range of the other values away. A few values show their range only roughly.
FAR, FAR_FROM_FEW, FEW = 10, 1000, 20


def are_extreme(known: Floats) -> NDArray[np.bool_]:
    """A long tail is not extreme, as long as it has no leap of many times the range below it."""
    distinct = np.unique(known)
    return (known > _last_usual(distinct)) | (known < -_last_usual(-distinct[::-1]))


def usual_codes(known: Floats, distance: float = 1) -> list[float]:
    """Values such as -9999, if they are `distance` times the range of the others away from them."""
    distinct = np.unique(known)
    ends = {*distinct[:3].tolist(), *distinct[-3:].tolist()}
    codes = [each for each in sorted(ends) if USUAL_CODE.fullmatch(shown(each))]
    if not codes or len(others := np.setdiff1d(distinct, codes)) < 2:
        return []
    others = others[~are_extreme(others)]
    low, high = others[0], others[-1]
    # A negative code among numbers that are never negative needs no distance.
    least = 0 if low >= 0 and len(others) >= FEW else low - (high - low)
    return [code for code in codes if code < least or code > high + distance * (high - low)]


def shown(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _last_usual(distinct: Floats) -> float:
    most = max(2, len(distinct) // 100)
    low = min(most, (len(distinct) - 1) // 3)
    top = distinct[max(len(distinct) - most, low + 2) - 1 :]
    far = FAR if len(distinct) >= FEW else FAR_FROM_FEW
    leaps = np.flatnonzero((top[1:] - top[:-1]) / far > top[:-1] - distinct[low : low + 1])
    return float(top[leaps[0]]) if len(leaps) else np.inf
