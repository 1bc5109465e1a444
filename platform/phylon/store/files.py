"""A folder of files, on this machine or at any URL that fsspec can open."""

import ftplib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit
from uuid import uuid4

from phylon.errors import InfrastructureError, InputError, first_line, hide_url_password
from phylon.utils.atomic_files import write_atomically

T = TypeVar("T")

BAD_URL = (
    "PHYLON_ARTIFACTS_URL: expected a folder's absolute path, or a URL that fsspec knows, as in "
    "s3://bucket/folder. In a password, write / as %2F."
)


class Files:
    """Names are relative, with slashes. An unreachable file raises: it is never called missing."""

    def __init__(self, base: str | Path, within: str) -> None:
        self._base = base
        self.place = hide_url_password(f"{str(base).rstrip('/')}/{within}".rstrip("/"))
        try:
            filesystem, root = self._open()
        except InfrastructureError as error:
            raise InputError(f"PHYLON_ARTIFACTS_URL: {error}") from None
        self._root = f"{root.rstrip('/')}/{within}".rstrip("/")
        self.folder = Path(self._root) if "file" in filesystem.protocol else None
        self.url = self.folder.as_uri() if self.folder else filesystem.unstrip_protocol(self._root)

    def check_writable(self) -> None:
        """So that a mistake shows before the search, and not at its first model."""
        try:
            self.write(name := f"{uuid4().hex}.partial", b"")
            self.remove(name)
        except InfrastructureError as error:
            raise InputError(f"PHYLON_ARTIFACTS_URL: {error}") from None

    def read(self, name: str) -> bytes | None:
        return self._call(name, lambda fs, path: fs.cat_file(path) if _kind(fs, path) else None)

    def write(self, name: str, content: bytes) -> None:
        def put(filesystem: Any, path: str) -> None:
            if self.folder:
                write_atomically(Path(path), content)
            elif filesystem.async_impl:  # an object store, where `makedirs` would make a bucket
                filesystem.pipe_file(path, content)
            else:
                folder = path.rpartition("/")[0]
                filesystem.makedirs(folder, exist_ok=True)
                filesystem.pipe_file(partial := f"{folder}/{uuid4().hex}.partial", content)
                filesystem.mv(partial, path)

        self._call(name, put)

    def touch(self, name: str, content: bytes) -> None:
        """Set a file's modification time to now. A remote file must be written again for that."""
        if self.folder:
            with suppress(OSError):  # it may be a teammate's
                os.utime(self.folder / name)
        else:
            self.write(name, content)

    def exists(self, name: str) -> bool:
        return self._call(name, _kind) is not None

    def names(self, folder: str) -> list[str]:
        def listed(filesystem: Any, path: str) -> list[str]:
            is_folder = _kind(filesystem, path) == "directory"
            return list(filesystem.ls(path, detail=False)) if is_folder else []

        return sorted(path.rstrip("/").rpartition("/")[2] for path in self._call(folder, listed))

    def size(self, name: str) -> int:
        return int(self._call(name, lambda fs, at: fs.du(at) if fs.isdir(at) else fs.size(at)))

    def modified(self, name: str) -> float | None:
        """None where it is not known. A remote folder has the time of its newest file."""

        def ask(filesystem: Any, path: str) -> float | None:
            has_own = self.folder or _kind(filesystem, path) != "directory"
            paths = [path] if has_own else filesystem.find(path)
            with suppress(NotImplementedError, FileNotFoundError):
                return max((filesystem.modified(each).timestamp() for each in paths), default=None)
            return None

        return self._call(name, ask)

    def remove(self, name: str) -> None:
        def drop(filesystem: Any, path: str) -> None:
            if kind := _kind(filesystem, path):
                filesystem.rm(path, recursive=kind == "directory")

        self._call(name, drop)

    def _call(self, name: str, action: Callable[[Any, str], T], is_retry: bool = False) -> T:
        filesystem, _ = self._open()  # fsspec keeps one for each thread
        try:
            filesystem.invalidate_cache()
            return action(filesystem, f"{self._root}/{name}")
        except Exception as error:  # each file system has errors of its own
            if self.folder or is_retry:
                raise InfrastructureError(
                    f"Cannot use {self.place}/{name}: {first_line(error)}."
                ) from None
        filesystem.clear_instance_cache()  # a server may have closed an idle connection
        return self._call(name, action, is_retry=True)

    def _open(self) -> tuple[Any, str]:
        import fsspec

        if isinstance(self._base, Path):  # whose name may look like a URL's parts
            return fsspec.filesystem("file"), self._base.as_posix()
        try:
            url, login = _without_login(self._base)
            filesystem, root = fsspec.url_to_fs(url, **login)
            return filesystem, root
        except ImportError as error:
            raise InputError(f"PHYLON_ARTIFACTS_URL: {first_line(error)}.") from None
        except ValueError:  # its text may contain part of a password
            raise InputError(BAD_URL) from None
        except Exception as error:
            raise InfrastructureError(f"Cannot reach {self.place}: {first_line(error)}.") from None


def _without_login(url: str) -> tuple[str, dict[str, str]]:
    """fsspec would leave the %40 and %2F of a password as they are."""
    parts = urlsplit(url)
    if parts.password is None:
        return url, {}
    login = {"username": unquote(parts.username or ""), "password": unquote(parts.password)}
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), login


def _kind(filesystem: Any, path: str) -> str | None:
    """fsspec's own `exists` and `isfile` return False on any error."""
    try:
        return str(filesystem.info(path)["type"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ftplib.error_perm as error:
        if str(error).startswith(("501", "550")):  # FTP's codes for a missing folder
            return None
        raise
