"""Reading who descends from whom, within a run and across runs."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Integer, literal, select
from sqlalchemy.orm import Session

from phylon.interfaces.genome import Change
from phylon.store.database import chunks
from phylon.store.models import (
    EvaluationRow,
    GenerationRow,
    GenomeRow,
    IndividualRow,
    MemberRow,
    MutationRow,
    ParentRow,
    RunRow,
)

Key = tuple[int, int]  # a run's id and an individual's number; parents sort before their children


@dataclass(slots=True)
class Relative:
    """An individual, with its scores from the first generation that it lived in."""

    run: str
    number: int
    born: int
    operator: str
    genome: str
    parents: dict[str, Key] = field(default_factory=dict)
    fitness: float | None = None
    params: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    error: str | None = None
    scale: tuple[str, str | None] = ("", None)  # fitness compares only on one: its jobs and phase


def everyone(session: Session, run_id: int) -> dict[Key, Relative]:
    chosen = select(IndividualRow.run_id, IndividualRow.number).filter_by(run_id=run_id)
    return _relatives(session, chosen.subquery())


def ancestry(session: Session, run_id: int, number: int) -> dict[Key, Relative]:
    """An individual and all its ancestors, in whichever run."""
    start = select(
        literal(run_id, Integer).label("run_id"), literal(number, Integer).label("number")
    )
    family = start.cte(recursive=True)
    parents = select(ParentRow.parent_run_id, ParentRow.parent)
    return _relatives(session, family.union(_among(parents, family, ParentRow, "child")))


def changes(session: Session, keys: Collection[Key]) -> dict[Key, list[Change]]:
    found, by_run = defaultdict(list), defaultdict(list)
    for run_id, number in keys:
        by_run[run_id].append(number)
    for run_id, numbers in by_run.items():
        own = select(MutationRow).filter_by(run_id=run_id).order_by(MutationRow.step)
        for chunk in chunks(numbers):
            for row in session.connection().execute(own.where(MutationRow.individual.in_(chunk))):
                found[run_id, row.individual].append(Change(row.kind, row.detail))
    return found


def kinds_of_change(session: Session, run_id: int) -> list[tuple[int, str]]:
    kinds = select(MutationRow.individual, MutationRow.kind).filter_by(run_id=run_id).distinct()
    return [(number, kind) for number, kind in sorted(session.connection().execute(kinds))]


def spec(session: Session, genome: str) -> Any:
    return session.connection().scalar(select(GenomeRow.spec).filter_by(hash=genome))


def _relatives(session: Session, chosen: Any) -> dict[Key, Relative]:
    execute = session.connection().execute
    rows = sorted(execute(_among(select(IndividualRow), chosen, IndividualRow, "number")))
    runs = {run_id: session.get_one(RunRow, run_id) for run_id in {row.run_id for row in rows}}
    names = {run_id: run.name for run_id, run in runs.items()}
    jobs = {run_id: run.environment["jobs"] for run_id, run in runs.items()}
    found = {
        (run_id, number): Relative(names[run_id], number, born, operator, genome)
        for run_id, number, genome, born, operator in rows
    }
    for link in execute(_among(select(ParentRow), chosen, ParentRow, "child").order_by("role")):
        found[link.run_id, link.child].parents[link.role] = link.parent_run_id, link.parent

    scores = select(
        *(MemberRow.run_id, MemberRow.individual, GenerationRow.phase),
        *(EvaluationRow.fitness, EvaluationRow.params, EvaluationRow.metrics, EvaluationRow.error),
    )
    scores = scores.select_from(MemberRow).join(GenerationRow)
    scores = scores.join(EvaluationRow, EvaluationRow.id == MemberRow.evaluation_id)
    scores = _among(scores, chosen, MemberRow, "individual").order_by(MemberRow.generation.desc())
    for run_id, number, phase, *result in execute(scores):
        one = found[run_id, number]
        one.fitness, one.params, one.metrics, one.error = result
        one.scale = jobs[run_id], phase
    return found


def _among(query: Any, chosen: Any, table: Any, column: str) -> Any:
    return query.where(table.run_id == chosen.c.run_id, getattr(table, column) == chosen.c.number)
