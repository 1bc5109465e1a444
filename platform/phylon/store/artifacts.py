"""What runs keep in files: models, which are named by hash, and snapshots of unfinished jobs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from phylon.errors import InfrastructureError
from phylon.interfaces.artifact import Artifact
from phylon.store.files import Files

CHECK_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class StoredFile:
    """A file that is named by its hash. It is the source of an `Artifact`, also in a worker."""

    files: Files
    name: str
    advice: str = "Restore it, or set PHYLON_ARTIFACTS_URL as it was when the file was written."

    def __call__(self) -> bytes:
        if (content := self.whole()) is None:
            raise InfrastructureError(
                f"The artifact {self.files.place}/{self.name} is missing or damaged. {self.advice}"
            )
        return content

    def whole(self) -> bytes | None:
        content = self.files.read(self.name) or b""
        return content if self.name.endswith(hashlib.sha256(content).hexdigest()) else None


@dataclass(frozen=True)
class ModelFiles:
    files: Files

    def file(self, name: str) -> StoredFile:
        return StoredFile(self.files, f"artifacts/{name}")

    def get(self, name: str | None) -> Artifact | None:
        return Artifact(name, self.file(name)) if name else None

    def write(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        self.files.write(self.file(name).name, content)
        return name

    def use(self, name: str) -> bool:
        """Whether it is whole. Its new time tells a clean-up that a running run wants it."""
        if (content := self.file(name).whole()) is not None:
            self.files.touch(self.file(name).name, content)
        return content is not None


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
