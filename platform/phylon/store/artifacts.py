"""What runs keep in files: models, which are named by hash, and snapshots of unfinished jobs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from phylon.errors import PhylonError
from phylon.store.files import Files

CHECK_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Artifacts:
    files: Files

    def write(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        self.files.write(f"artifacts/{name}", content)
        return name

    def whole(self, name: str) -> bytes | None:
        content = self.files.read(f"artifacts/{name}") or b""
        return content if hashlib.sha256(content).hexdigest() == name else None

    def use(self, name: str) -> bool:
        """Whether it is whole. Its new time tells a clean-up that a running run wants it."""
        if (content := self.whole(name)) is not None:
            self.files.touch(f"artifacts/{name}", content)
        return content is not None

    def read(self, name: str, advice: str) -> bytes:
        if (content := self.whole(name)) is None:
            raise PhylonError(
                f"The artifact {self.files.place}/artifacts/{name} is missing or damaged. {advice}"
            )
        return content


class Snapshots:
    """The latest saved state of each of one run's unfinished jobs, by the job's key."""

    def __init__(self, files: Files, run_uid: str) -> None:
        self._files, self._folder = files, f"snapshots/{run_uid}"
        self._keys = set(files.names(self._folder))  # only the run's coordinator changes them

    def read(self, key: str) -> bytes | None:
        """A damaged one counts as none, and its job starts over."""
        stored = self._files.read(f"{self._folder}/{key}") if key in self._keys else None
        if not stored:
            return None
        content, check = stored[:-CHECK_BYTES], stored[-CHECK_BYTES:]
        return content if hashlib.sha256(content).digest() == check else None

    def write(self, key: str, content: bytes) -> None:
        self._files.write(f"{self._folder}/{key}", content + hashlib.sha256(content).digest())
        self._keys.add(key)

    def discard(self, keys: Iterable[str]) -> None:
        for key in self._keys.intersection(keys):
            self._files.remove(f"{self._folder}/{key}")
            self._keys.remove(key)

    def clear(self) -> None:
        self._files.remove(self._folder)
        self._keys.clear()
