"""Where a workspace's folder, database and files are, by the arguments and the environment."""

import os
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from phylon.errors import InputError
from phylon.store.database import Database
from phylon.store.files import BAD_URL, Files
from phylon.store.sqlite import Sqlite

OWN_DATABASE = "phylon.db"


def workspace_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("PHYLON_WORKSPACE") or ".phylon").expanduser().resolve()


def database_of(workspace: Path) -> Database:
    text = os.environ.get("PHYLON_DATABASE_URL", "").strip()
    if not text:
        return Sqlite(workspace / OWN_DATABASE, workspace)
    # The value is never echoed, as it may contain a password anywhere.
    refusal = InputError(
        "PHYLON_DATABASE_URL: expected postgresql://user:password@host:5432/database, with %40 "
        "for an @ in the password, or a SQLite file, as in sqlite:///runs.db."
    )
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise refusal from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return Sqlite(Path(str(url.database)).expanduser().resolve(), workspace)
    is_misread = "@" in f"{url.host}{url.database}"  # the rest of a password would be shown
    if url.get_backend_name() not in ("postgresql", "postgres") or is_misread:
        raise refusal
    try:
        from phylon.store.postgres import Postgres
    except ImportError:
        raise InputError(
            "PostgreSQL needs an extra. In Phylon's folder: pip install '.[postgres]'"
        ) from None
    return Postgres(url)


def files_of(workspace: Path, database: Database, uid: str) -> Files:
    """In a place that databases share, each gets its own folder, or `gc` would delete others'."""
    if url := os.environ.get("PHYLON_ARTIFACTS_URL", "").strip():
        is_path = "://" not in url
        if url.startswith("memory:") or (is_path and not Path(url).expanduser().is_absolute()):
            raise InputError(BAD_URL)
        return Files(Path(url).expanduser() if is_path else url, f"phylon-{uid}")
    return Files(workspace, "" if is_own(workspace, database) else f"phylon-{uid}")


def is_own(workspace: Path, database: Database) -> bool:
    return database.name == str(workspace / OWN_DATABASE)
