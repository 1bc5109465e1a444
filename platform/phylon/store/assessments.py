"""A model's assessment in the database."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from phylon.interfaces.assessment import Answer, Assessment
from phylon.store.bulk import add_rows
from phylon.store.models import AnswerRow, FinalRow, ImportanceRow


def add(session: Session, final: FinalRow, assessment: Assessment) -> None:
    final.findings = dict(assessment.findings)
    final.answers = {**assessment.charts, "pictures": list(assessment.pictures)}
    key = {"run_id": final.run_id, "final": final.number}
    answers = [
        key | {"position": at, "split": assessment.split} | _columns(each)
        for at, each in enumerate(assessment.answers)
    ]
    add_rows(session, AnswerRow, answers)
    columns = enumerate(assessment.importances.items())
    rows = [key | {"position": at, "input": name, "importance": own} for at, (name, own) in columns]
    add_rows(session, ImportanceRow, rows)


def importances(session: Session, final: FinalRow) -> dict[str, float]:
    """The most important first."""
    own = select(ImportanceRow.input, ImportanceRow.importance)
    own = own.filter_by(run_id=final.run_id, final=final.number)
    rows = session.execute(own.order_by(ImportanceRow.importance.desc(), ImportanceRow.position))
    return {row.input: row.importance for row in rows}


def _columns(answer: Answer) -> dict[str, object]:
    found: dict[str, object] = answer._asdict()
    for name in ("actual", "prediction"):
        value = found.pop(name)
        is_class = isinstance(value, str)
        found[f"{name}_class"] = value if is_class else None
        found[f"{name}_number"] = None if is_class else value
    return found
