"""Adding many rows at once, in the way that each database does fastest."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import ARRAY, Insert, bindparam, func, select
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
    is_by_column = connection.dialect.name == "postgresql"
    statement = _statement(table, names, is_by_column, returning, unless_known)
    values: Any = rows
    if is_by_column:
        values = {f"all_{name}": [row[name] for row in rows] for name in names}
    result = connection.execute(statement, values)
    return result.all() if returning else []


@cache
def _statement(
    table: Any,
    names: tuple[str, ...],
    is_by_column: bool,
    returning: tuple[str, ...],
    unless_known: bool,
) -> Insert:
    """A server gets one statement with an array for each column, and not one for each row."""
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
