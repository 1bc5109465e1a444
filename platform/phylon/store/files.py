"""A folder of files, on this machine or at any URL that fsspec can open."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from phylon.errors import InputError, Trouble, first_line
from phylon.passwords import hidden

T = TypeVar("T")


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


class Files:
    """Names are relative, with slashes. A remote file may be cut off, so readers check a hash."""

    def __init__(self, base: str | Path, within: str) -> None:
        self._base = base
        try:
            filesystem, root = self._open()
        except Trouble as trouble:
            raise InputError(f"PHYLON_ARTIFACTS_URL: {trouble}") from None
        self._root = f"{root.rstrip('/')}/{within}".rstrip("/")
        self.folder = Path(self._root) if "file" in filesystem.protocol else None
        self.place = hidden(f"{str(base).rstrip('/')}/{within}".rstrip("/"))
        self.url = self.folder.as_uri() if self.folder else filesystem.unstrip_protocol(self._root)

    def read(self, name: str) -> bytes | None:
        return self._do(name, lambda fs, path: fs.cat_file(path) if fs.isfile(path) else None)

    def write(self, name: str, content: bytes) -> None:
        def put(filesystem: Any, path: str) -> None:
            if self.folder:
                write_whole(Path(path), content)
            else:
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
                filesystem.pipe_file(path, content)

        self._do(name, put)

    def touch(self, name: str, content: bytes) -> None:
        """Give a file the present time, which a remote one gets only by being written."""
        if self.folder:
            with suppress(OSError):  # it may be a teammate's
                os.utime(self.folder / name)
        else:
            self.write(name, content)

    def exists(self, name: str) -> bool:
        return bool(self._do(name, lambda filesystem, path: filesystem.exists(path)))

    def names(self, folder: str) -> list[str]:
        found: list[str] = self._do(
            folder, lambda fs, at: fs.ls(at, detail=False) if fs.isdir(at) else []
        )
        return sorted(path.rstrip("/").rpartition("/")[2] for path in found)

    def size(self, name: str) -> int:
        return int(self._do(name, lambda fs, at: fs.du(at) if fs.isdir(at) else fs.size(at)))

    def modified(self, name: str) -> float | None:
        """None where it is not known, as for a folder in an object store."""

        def ask(filesystem: Any, path: str) -> float | None:
            with suppress(NotImplementedError, IsADirectoryError, FileNotFoundError):
                return float(filesystem.modified(path).timestamp())
            return None

        return self._do(name, ask)

    def remove(self, name: str) -> None:
        def drop(filesystem: Any, path: str) -> None:
            if filesystem.exists(path):
                filesystem.rm(path, recursive=filesystem.isdir(path))

        self._do(name, drop)

    def _do(self, name: str, action: Callable[[Any, str], T], is_fresh: bool = False) -> T:
        filesystem, _ = self._open()  # fsspec keeps one for each thread
        try:
            filesystem.invalidate_cache()
            return action(filesystem, f"{self._root}/{name}")
        except Exception as error:  # each file system has errors of its own
            if self.folder or is_fresh:
                raise Trouble(f"Cannot use {self.place}/{name}: {first_line(error)}.") from None
        filesystem.clear_instance_cache()  # a server may have closed an idle connection
        return self._do(name, action, is_fresh=True)

    def _open(self) -> tuple[Any, str]:
        import fsspec

        if isinstance(self._base, Path):  # whose name may look like a URL's parts
            return fsspec.filesystem("file"), self._base.as_posix()
        try:
            filesystem, root = fsspec.url_to_fs(self._base)
            return filesystem, root
        except ImportError as error:
            raise InputError(f"PHYLON_ARTIFACTS_URL: {first_line(error)}.") from None
        except ValueError:  # its text may hold a part of a password
            raise InputError(
                "PHYLON_ARTIFACTS_URL: expected a folder, or a URL that fsspec knows, as in "
                "s3://bucket/folder. In a password, write / as %2F."
            ) from None
        except Exception as error:
            raise Trouble(f"Cannot reach {self._base}: {first_line(error)}.") from None
