"""What a coordinator reads back of its own run, besides the last checkpoint."""

from typing import Any

from sqlalchemy import select

from phylon.store.models import EvaluationRow, GenerationRow, RunRow
from phylon.store.run_store import RunStore


def phases(run_store: RunStore) -> list[str | None]:
    """Of each generation, in order."""
    own = select(GenerationRow.phase).filter_by(run_id=run_store.run_id)
    with run_store.database.read() as session:
        return list(session.scalars(own.order_by(GenerationRow.number)))


def first_identity(run_store: RunStore) -> str:
    """The digest from which the keys of its search's jobs were made when it started."""
    with run_store.database.read() as session:
        return str(session.get_one(RunRow, run_store.run_id).environment["jobs"])


def answers(run_store: RunStore, evaluation_id: int) -> dict[str, Any]:
    with run_store.database.read() as session:
        return dict(session.get_one(EvaluationRow, evaluation_id).answers)
