"""Adding many rows at once, in the way that each database does fastest."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import ARRAY, Insert, bindparam, func, literal_column, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from phylon.store.models import Base


def add_rows(
    session: Session,
    table: type[Base],
    rows: Sequence[dict[str, Any]],
    *,
    returning: tuple[str, ...] = (),
    unless_known: bool = False,
) -> Sequence[Any]:
    if not rows:
        return []
    connection, names = session.connection(), tuple(rows[0])
    if connection.dialect.name == "postgresql":
        arrays = {f"all_{name}": [row[name] for row in rows] for name in names}
        result = connection.execute(_statement(table, names, True, returning, unless_known), arrays)
        return result.all() if returning else []
    # SQLite has RETURNING only from 3.35. But it has one writer, so the last rows are these.
    result = connection.execute(_statement(table, names, False, (), unless_known), rows)
    if not returning:
        return []
    last = select(*table.__table__.c[returning]).order_by(literal_column("rowid").desc())
    return connection.execute(last.limit(result.rowcount)).all()[::-1]


@cache
def _statement(
    table: Any,
    names: tuple[str, ...],
    is_by_column: bool,
    returning: tuple[str, ...],
    unless_known: bool,
) -> Insert:
    """For PostgreSQL, it is one statement with an array for each column, not one for each row."""
    columns = table.__table__.c
    statement: Any = sqlite.insert(table.__table__)
    if is_by_column:
        arrays = (bindparam(f"all_{n}", type_=ARRAY(columns[n].type, dimensions=1)) for n in names)
        statement = postgresql.insert(table.__table__)
        statement = statement.from_select(names, select(*map(func.unnest, arrays)))
    if unless_known:
        statement = statement.on_conflict_do_nothing()
    found: Insert = statement.returning(*columns[returning]) if returning else statement
    return found
