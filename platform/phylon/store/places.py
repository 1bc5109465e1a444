"""Finding a run's files after its workspace was moved or copied, alone or with its neighbours."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phylon import user_code

DATA_SETTINGS = ("data", "valid", "test")


def relocated(values: Mapping[str, Any], home: str, folder: Path) -> dict[str, Any]:
    """`values` with their paths as they are from `folder`, where they were stored at `home`."""
    found = dict(values)
    for name, value in values.items():
        if isinstance(value, Mapping):
            found[name] = relocated(value, home, folder)
        elif name in DATA_SETTINGS and isinstance(value, str):
            found[name] = _moved(value, home, folder)
        elif name in user_code.SETTINGS and user_code.is_reference(value):
            file, _, within = value.rpartition(":")
            found[name] = f"{_moved(file, home, folder)}:{within}"
    return found


def _moved(path: str, home: str, folder: Path) -> str:
    """What was inside the workspace went with it. What lay beside it may have."""
    if Path(path).anchor != Path(home).anchor:  # a name, or another drive
        return path
    beside = (folder / os.path.relpath(path, home)).resolve()
    stayed_behind = Path(path).exists() and not Path(home).exists()
    has_moved = Path(path).is_relative_to(home) or (beside.exists() and not stayed_behind)
    return str(beside) if has_moved else path
