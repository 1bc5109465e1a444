"""Numbers that lie far from all others in their column: typos, and codes for a missing value."""

import re

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

USUAL_CODE = re.compile(r"-?(9{2,}(\.9+)?|7{4,}|8{4,})|-777|-888|-999\.25|-32768")
# Distances, in multiples of the other values' range. With few values that range is only rough.
FAR, VERY_FAR, FEW = 10, 1000, 20


def are_extreme(known: Floats) -> NDArray[np.bool_]:
    """A long tail is not extreme, as long as it has no jump of many times the range below it."""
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
    """A jump must be among the outermost 1% of the values or, if it is very far, 10%."""
    count = len(distinct)
    outermost, outer = max(2, count // 100), max(2, count // 10)
    low = min(outer, (count - 1) // 3)
    top = distinct[max(count - outer, low + 2) - 1 :]
    if len(top) < 2:
        return np.inf
    steps = top[1:] - top[:-1]
    is_jump = steps / VERY_FAR > top[:-1] - distinct[low]
    if count >= FEW:
        is_jump[-outermost:] |= (steps / FAR > top[:-1] - distinct[outermost])[-outermost:]
    return float(top[is_jump.argmax()]) if is_jump.any() else np.inf
