"""The files of a workspace: artifacts, which are named by hash, snapshots, and run locks."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from phylon.errors import PhylonError


def write_whole(path: Path, content: bytes) -> None:
    """After a kill or a power cut, the file is either complete or as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class Artifacts:
    folder: Path

    def write(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        write_whole(self.folder / name, content)
        return name

    def is_whole(self, name: str) -> bool:
        return self._whole(name) is not None

    def use(self, name: str) -> bool:
        """Whether it is whole. Its new time tells a clean-up that a running run wants it."""
        with suppress(OSError):
            os.utime(self.folder / name)
        return self.is_whole(name)

    def read(self, name: str) -> bytes:
        if (content := self._whole(name)) is None:
            raise PhylonError(
                f"The artifact {self.folder / name} is missing or damaged. A new run with the same "
                "data and settings makes it again, and finds the search in the cache."
            )
        return content

    def _whole(self, name: str) -> bytes | None:
        path = self.folder / name
        content = path.read_bytes() if path.exists() else b""
        return content if hashlib.sha256(content).hexdigest() == name else None


@dataclass(frozen=True)
class Snapshots:
    """The latest saved state of each of one run's unfinished jobs, by the job's key."""

    folder: Path

    def keys(self) -> set[str]:
        return {path.name for path in self.folder.iterdir()} if self.folder.exists() else set()

    def read(self, key: str) -> bytes:
        return (self.folder / key).read_bytes()

    def write(self, key: str, content: bytes) -> None:
        write_whole(self.folder / key, content)

    def discard(self, keys: Iterable[str]) -> None:
        for key in self.keys().intersection(keys):
            (self.folder / key).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def try_lock(path: Path, seconds: float = 0) -> Iterator[bool]:
    """Gives whether the lock came free in time; -1 is for ever. Its holder's death frees it."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()
