"""Runs migrations on the connection that Phylon hands over, or else on the workspace's database."""

from alembic import context
from sqlalchemy import Connection

from phylon.store.location import database_of, workspace_folder
from phylon.store.models import Base


def migrate(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=Base.metadata,
        transactional_ddl=True,
        render_as_batch=True,  # SQLite alters a table by copying it
    )
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    database = database_of(workspace_folder())
    database.create()
    with database.write() as session:
        migrate(session.connection())
