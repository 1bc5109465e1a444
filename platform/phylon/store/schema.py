"""Bringing a database to this version's schema, by Alembic alone."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from phylon.errors import InfrastructureError, InputError, first_line
from phylon.store.database import Database
from phylon.store.sqlite import Sqlite
from phylon.utils.forking import GlobalLock
from phylon.utils.logs import log

SCRIPTS = "phylon_migrations:."
ADVICE = "Give Phylon a database or a schema of its own."
# It uses only columns of the first schema, which every later schema keeps.
RUNNING = text("SELECT uid, name FROM core_runs WHERE status = 'running'")

# Alembic keeps a migration's context in module globals, also when MLflow or Optuna migrates.
alembic_lock = GlobalLock()


def upgrade(database: Database, may_create: bool, is_asked: bool = False) -> str | None:
    """Create or migrate it, in one transaction. Returns its revision, if it exists."""
    try:
        found = None
        if database.exists():
            with database.read() as session:
                found = _revision(session)
        elif not may_create:
            return None
    except InfrastructureError as error:  # before any work, a wrong address is the likely cause
        raise InputError(error) from None
    config = Config()
    config.set_main_option("script_location", SCRIPTS)
    scripts = ScriptDirectory.from_config(config)
    head = str(scripts.get_current_head())
    if found == head:
        return head
    if found is None:
        try:
            database.create()
        except OSError as error:
            raise InputError(f"Cannot make the database {database.name}: {error}.") from None
    elif found not in {script.revision for script in scripts.walk_revisions()}:
        if not (found.isdigit() and len(found) == len(head)):
            raise InputError(
                f"{database.name} has another program's tables, at its revision {found}. {ADVICE}"
            )
        raise InputError(
            f"{database.name} has schema {found}, and this Phylon knows only up to {head}. "
            "Upgrade Phylon to open it."
        )
    elif not (is_asked or isinstance(database, Sqlite)):
        raise InputError(
            f"{database.name} has schema {found}, and this Phylon needs {head}. Back it up with "
            "pg_dump, and run `phylon db upgrade`. After that, older versions cannot open it."
        )
    _migrate(database, config, head)
    return head


def _migrate(database: Database, config: Config, head: str) -> None:
    with database.write() as session:
        found = _revision(session)  # another process may have been first
        if found not in (None, head):
            _refuse_if_busy(database, session, f"from schema {found} to {head}")
            if copy := database.back_up(str(found)):
                log.info("Upgrading the database to schema %s. Its backup is %s.", head, copy)
        config.attributes["connection"] = session.connection()
        try:
            with alembic_lock:
                command.upgrade(config, "head")
        except DBAPIError as error:
            if found or "already exists" not in str(error.orig):
                raise
            raise InputError(
                f"In {database.name}, {first_line(error.orig or error)}. {ADVICE}"
            ) from None


def _revision(session: Session) -> str | None:
    return MigrationContext.configure(session.connection()).get_current_revision()


def _refuse_if_busy(database: Database, session: Session, step: str) -> None:
    for uid, name in session.execute(RUNNING).all():
        with database.lock(uid) as was_free:
            if not was_free:
                raise InputError(
                    f"{database.name} must be upgraded {step}, and an older Phylon is running "
                    f"{name!r} in it. Stop that run or let it end; it resumes after the upgrade."
                )
