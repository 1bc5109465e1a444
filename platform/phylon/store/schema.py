"""Bringing a database to this version's schema, by Alembic alone."""

import sqlite3

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError

from phylon.errors import InputError
from phylon.store.database import Database


def upgrade(database: Database) -> str:
    """Create or migrate the database, in one transaction. Returns the schema's revision."""
    config = Config()
    config.set_main_option("script_location", "phylon_migrations:.")
    scripts = ScriptDirectory.from_config(config)
    head = str(scripts.get_current_head())
    try:
        found = _revision(database) if database.file.exists() else None
        if found is None:
            database.create()
    except (OSError, sqlite3.Error, DBAPIError) as error:
        reason = getattr(error, "orig", error)
        raise InputError(f"Cannot open the database {database.file}: {reason}.") from None
    if found and found not in {script.revision for script in scripts.walk_revisions()}:
        raise InputError(
            f"{database.file} has schema {found}, and this Phylon knows only up to {head}. "
            "Upgrade Phylon to open it."
        )
    if found != head:
        with database.write() as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")
    return head


def _revision(database: Database) -> str | None:
    with database.read() as session:
        return MigrationContext.configure(session.connection()).get_current_revision()
