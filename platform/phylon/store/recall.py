"""What a coordinator reads back of its own run, besides the last checkpoint."""

from typing import Any

from sqlalchemy import select

from phylon.store.journal import Journal
from phylon.store.models import EvaluationRow, GenerationRow, RunRow


def phases(journal: Journal) -> list[str | None]:
    """Of each generation, in order."""
    own = select(GenerationRow.phase).filter_by(run_id=journal.run_id)
    with journal.database.read() as session:
        return list(session.scalars(own.order_by(GenerationRow.number)))


def first_identity(journal: Journal) -> str:
    """The digest from which the keys of its search's jobs were made when it started."""
    with journal.database.read() as session:
        return str(session.get_one(RunRow, journal.run_id).environment["jobs"])


def answers(journal: Journal, evaluation_id: int) -> dict[str, Any]:
    with journal.database.read() as session:
        return dict(session.get_one(EvaluationRow, evaluation_id).answers)
