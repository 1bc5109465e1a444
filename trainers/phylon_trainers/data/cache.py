"""Arrays that are slow to compute, kept in files that are named by all that decides them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InfrastructureError
from phylon.utils.atomic_files import replacing
from phylon.utils.hashing import digest


@dataclass(frozen=True)
class Cache:
    """A key is any JSON value. Processes may share the folder, and its files may be deleted."""

    folder: Path

    def has(self, key: Any) -> bool:
        return self.path(key).exists()

    def array(self, key: Any, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Mapped from its file, which stays open for as long as the array or a view of it lives."""
        path = self.path(key)
        with suppress(OSError, ValueError, EOFError):  # a damaged file is computed again
            return np.asarray(np.load(path, mmap_mode="r"))
        array = compute()
        try:
            with replacing(path) as file:
                np.save(file, array)
            return np.asarray(np.load(path, mmap_mode="r"))
        except OSError as error:
            raise InfrastructureError(f"Cannot use the cache in {self.folder}: {error}.") from None

    def path(self, key: Any) -> Path:
        return self.folder / f"{digest(key)}.npy"
