"""The database of a team: a schema on a PostgreSQL server, with the mirrors' schemas beside it."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier
from psycopg.types.numeric import FloatLoader
from psycopg.types.string import TextLoader
from sqlalchemy import URL, create_engine, event, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from phylon.errors import InfrastructureError, InputError, OutageError, first_line, hide_passwords
from phylon.store import search_path
from phylon.store.advisory_locks import AdvisoryLocks, key_of
from phylon.store.database import Database, Rows, named_rows, refused_query

# Each end gives up on the other within a minute of silence. By default that takes hours, during
# which a run would hang, or a machine that vanished would keep its locks.
CLIENT_DEFAULTS = {
    "application_name": "phylon",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
SESSION = """
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 60000; SET client_encoding = 'UTF8'; SET jit = off"""
# Cuts a longer search path down to the schema that has the tables. Locks are named after it.
ONE_SCHEMA = """
    SELECT set_config('search_path', coalesce(
        (SELECT relnamespace::regnamespace::text FROM pg_class
         WHERE oid = to_regclass('core_runs')),
        quote_ident(current_schema()), ''), false)"""
# A process that is paused within a write must not block the team's other writers.
WRITE = "SET LOCAL idle_in_transaction_session_timeout = '60s'"
VIEWS = "SELECT viewname FROM pg_views WHERE schemaname = current_schema()"
NO_RESULT = "didn't produce a result"  # psycopg's error for a statement such as SET
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


class Postgres(Database):
    def __init__(self, url: URL) -> None:
        try:
            make_conninfo(**{name: str(value) for name, value in url.query.items()})
        except psycopg.ProgrammingError as error:
            raise InputError(f"PHYLON_DATABASE_URL: {first_line(error)}.") from None
        self._url, path = search_path.split_off(url.set(drivername="postgresql+psycopg"))
        engine = create_engine(
            self._url.update_query_dict(CLIENT_DEFAULTS | dict(self._url.query)),
            pool_pre_ping=True,
            pool_size=2,
            max_overflow=-1,
            isolation_level="READ COMMITTED",
            use_native_hstore=False,
        )
        event.listen(engine, "connect", lambda new, _: _configure(new, path), insert=True)
        for_reads = engine.execution_options(
            isolation_level="REPEATABLE READ", postgresql_readonly=True
        )
        self._connect = partial(_connect, engine.dialect.create_connect_args(engine.url)[1], path)
        super().__init__(hide_passwords(url.render_as_string()), engine, for_reads)
        # A server has few connections, and a notebook may open a workspace again and again.
        weakref.finalize(self, engine.dispose)

    @contextmanager
    def lock(self, name: str, seconds: float = 0) -> Iterator[bool]:
        key = key_of(self._schema, name)
        with self._translate_errors():
            is_ours = self._locks.acquire(key, seconds)
        try:
            yield is_ours
        finally:
            if is_ours:
                self._locks.release(key)

    def exists(self) -> bool:
        with self.read() as session:
            return inspect(session.connection()).has_table("alembic_version", self._schema)

    def mirror(self, tool: str, build: Callable[[str], None] | None = None) -> str | None:
        schema = tool if self._schema == "public" else f"{self._schema}_{tool}"
        temporary = f"{schema}_partial"
        with self._direct() as connection:
            found = connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema])
            if found.fetchone():
                return self._url_within(schema)
            if build is None:
                return None
            connection.execute(
                SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(Identifier(temporary))
            )
            connection.execute(SQL("CREATE SCHEMA {}").format(Identifier(temporary)))
            # The URL is new each time because MLflow keeps one engine for each.
            build(self._url_within(temporary, application_name=f"phylon-{os.urandom(4).hex()}"))
            renaming = SQL("ALTER SCHEMA {} RENAME TO {}")
            connection.execute(renaming.format(Identifier(temporary), Identifier(schema)))
        return self._url_within(schema)

    def query(self, sql: str) -> Rows:
        with self._direct() as connection:
            for name in ("timestamp", "json", "jsonb"):  # as SQLite gives them
                connection.adapters.register_loader(name, TextLoader)
            views = [name for (name,) in connection.execute(VIEWS)]
            connection.execute("BEGIN READ ONLY")
            cursor: Any = connection.cursor()
            try:
                # A stream is one statement, so it cannot end the transaction and run another.
                with closing(cursor.stream(sql.encode())) as stream:  # closing cancels the query
                    yield from named_rows(cursor, stream)
            except psycopg.Error as error:
                if connection.broken:
                    raise
                if NO_RESULT not in str(error) or error.sqlstate:
                    raise refused_query(first_line(error), views) from None
            finally:
                connection.close()  # which commits nothing

    def compact(self) -> None:
        with self._direct() as connection:
            for (table,) in connection.execute(TABLES).fetchall():
                if table.startswith("core_"):
                    connection.execute(SQL("VACUUM (ANALYZE) {}").format(Identifier(table)))

    @cached_property
    def _schema(self) -> str:
        with self.read() as session:
            schema = session.connection().exec_driver_sql("SELECT current_schema()").scalar()
        if schema is None:
            raise InfrastructureError(
                f"The database {self.name} has none of the schemas in its search_path."
            )
        return str(schema)

    def _url_within(self, schema: str, **more: str) -> str:
        url = self._url.update_query_dict(CLIENT_DEFAULTS | dict(self._url.query) | more)
        url = search_path.with_path(url, Identifier(schema).as_string())
        return url.render_as_string(hide_password=False)

    def _start_in_process(self) -> None:
        super()._start_in_process()
        self._locks = AdvisoryLocks(self._connect)
        weakref.finalize(self, self._locks.disconnect)

    @contextmanager
    def _direct(self) -> Iterator[psycopg.Connection[Any]]:
        with self._translate_errors(), self._connect() as connection:
            yield connection

    @contextmanager
    def _writing(self, exclusive: bool) -> Iterator[Session]:
        key = key_of(self._schema, "write")
        lock = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        with Session(self._engine, expire_on_commit=False) as session, session.begin():
            session.connection().exec_driver_sql(f"{WRITE}; SELECT {lock}({key})")
            yield session

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, psycopg.Error) as error:
            cause: Any = getattr(error, "orig", error)
            message = f"Cannot use the database {self.name}: {first_line(cause)}."
            code = cause.sqlstate or "08"  # there is none where no server has answered
            is_operational = isinstance(cause, psycopg.OperationalError)
            if getattr(error, "connection_invalidated", False) or (
                is_operational and code.startswith(("08", "40", "57P"))
            ):
                raise OutageError(message) from None
            if is_operational or code in ("25006", "42501"):  # a standby, or no permission
                raise InfrastructureError(message) from None
            raise


def _connect(parameters: Any, path: str | None) -> psycopg.Connection[Any]:
    connection = psycopg.connect(**parameters)
    _configure(connection, path)
    connection.autocommit = True
    return connection


def _configure(connection: psycopg.Connection[Any], path: str | None) -> None:
    search_path.set_path(connection, path)
    connection.execute(f"{SESSION}; {ONE_SCHEMA}")
    connection.commit()
    connection.adapters.register_loader("numeric", FloatLoader)  # an average, as SQLite gives it
