"""The small weights that jobs hand on, which are kept in the database.

Each run holds its own copy of those that it uses, so dropping one run's never harms another.
"""

from collections.abc import Collection, Mapping

from sqlalchemy import bindparam, delete, func, insert, select
from sqlalchemy.orm import Session

from phylon.store.database import chunks
from phylon.store.models import WeightsRow

_CHOSEN = WeightsRow.evaluation_id.in_(bindparam("ids"))
ANY_RUNS = select(WeightsRow.evaluation_id, WeightsRow.content).where(_CHOSEN)
HELD = select(WeightsRow.evaluation_id).where(_CHOSEN, WeightsRow.run_id == bindparam("run_id"))


def stored(session: Session, evaluation_ids: Collection[int]) -> dict[int, bytes]:
    """Those that some run still holds."""
    return {
        row.evaluation_id: row.content
        for chunk in chunks(list(evaluation_ids))
        for row in session.connection().execute(ANY_RUNS, {"ids": chunk})
    }


def hold(session: Session, run_id: int, weights: Mapping[int, bytes | None]) -> None:
    """Give the run a copy of those that it lacks. They are named by their evaluations."""
    new = {number: content for number, content in weights.items() if content is not None}
    for chunk in chunks(list(new)):
        for held in session.connection().scalars(HELD, {"ids": chunk, "run_id": run_id}):
            del new[held]
    if new:  # row by row, since PostgreSQL would take an array of them as text
        rows = [{"run_id": run_id, "evaluation_id": n, "content": each} for n, each in new.items()]
        session.connection().execute(insert(WeightsRow), rows)


def trim(session: Session, run_id: int, kept: Collection[int], spare_bytes: float) -> int:
    """Drop all but `kept` and the newest `spare_bytes` of the rest. Returns the bytes dropped."""
    sizes = select(WeightsRow.evaluation_id, func.length(WeightsRow.content))
    sizes = sizes.filter_by(run_id=run_id).order_by(WeightsRow.evaluation_id.desc())
    dropped = {}
    for number, size in session.connection().execute(sizes):
        if number not in kept and (spare_bytes := spare_bytes - size) < 0:
            dropped[number] = size
    for chunk in chunks(list(dropped)):
        own = delete(WeightsRow).filter_by(run_id=run_id).where(_CHOSEN)
        session.connection().execute(own, {"ids": chunk})
    return sum(dropped.values())
