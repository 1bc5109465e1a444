"""Hashing JSON values."""

import hashlib
import json
from typing import Any

_CANONICAL = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False
)


def canonical_json(value: Any) -> str:
    """Equal values give equal text, whatever the order of their keys."""
    return _CANONICAL.encode(value)


def digest(value: Any) -> str:
    """A 128-bit hash of a JSON value."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:32]
