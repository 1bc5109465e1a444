"""Hashing JSON values."""

import hashlib
import json
from typing import Any

# Equal values give equal text, whatever the order of their keys.
canonical_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def digest(value: Any) -> str:
    """A 128-bit hash of a JSON value."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:32]
