"""Naming JSON values by their content."""

import hashlib
import json
from typing import Any

_CANONICAL = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False
)


def canonical_json(value: Any) -> str:
    """One spelling for one value, whatever the order in which its keys were set."""
    return _CANONICAL.encode(value)


def digest(value: Any) -> str:
    """A 128-bit name for a JSON value."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:32]
