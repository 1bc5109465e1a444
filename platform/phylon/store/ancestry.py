"""Reading who descends from whom, within a run and across runs."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Integer, literal, select
from sqlalchemy.orm import Session

from phylon.interfaces.genome import Change, Key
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


@dataclass(slots=True)
class IndividualRecord:
    """An individual, with its scores from the first generation that it lived in."""

    run: str
    number: int
    born: int
    operator: str
    genome: str
    kind: str  # of the genome
    parents: dict[str, Key] = field(default_factory=dict)  # by role, the fittest first
    main_parent: Key | None = None  # the fittest of those that were read with it
    fitness: float | None = None
    params: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    error: str | None = None
    scale: tuple[str, str | None] = ("", None)  # its jobs and phase; only equal scales compare


Records = dict[Key, IndividualRecord]


def individuals(session: Session, run_id: int) -> Records:
    chosen = select(IndividualRow.run_id, IndividualRow.number).filter_by(run_id=run_id)
    return _records(session, chosen.subquery())


def ancestry(session: Session, run_id: int, number: int) -> Records:
    """An individual and all its ancestors, including those in earlier runs."""
    start = literal(run_id, Integer).label("run_id"), literal(number, Integer).label("number")
    ancestors = select(*start).cte(recursive=True)
    parents = select(ParentRow.parent_run_id, ParentRow.parent)
    return _records(session, ancestors.union(_restricted(parents, ancestors, ParentRow, "child")))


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


def kinds_of_change(session: Session, run_id: int) -> list[tuple[Key, str]]:
    kinds = select(MutationRow.individual, MutationRow.kind).filter_by(run_id=run_id).distinct()
    return [
        ((run_id, number), kind) for number, kind in sorted(session.connection().execute(kinds))
    ]


def spec(session: Session, genome: str) -> Any:
    return session.connection().scalar(select(GenomeRow.spec).filter_by(hash=genome))


def fittest_first(found: Records, key: Key) -> tuple[bool, float, Key]:
    """A sort key. Failed individuals come last."""
    return found[key].fitness is None, -(found[key].fitness or 0), key


def _records(session: Session, chosen: Any) -> Records:
    execute = session.connection().execute
    query = select(IndividualRow, GenomeRow.kind).join(GenomeRow)
    rows = sorted(execute(_restricted(query, chosen, IndividualRow, "number")))
    runs = {run_id: session.get_one(RunRow, run_id) for run_id in {row.run_id for row in rows}}
    found = {
        (run_id, number): IndividualRecord(runs[run_id].name, number, born, operator, genome, kind)
        for run_id, number, genome, born, operator, kind in rows
    }
    links = _restricted(select(ParentRow), chosen, ParentRow, "child")
    for link in execute(links.order_by("role")):
        found[link.run_id, link.child].parents[link.role] = link.parent_run_id, link.parent

    scores = select(
        *(MemberRow.run_id, MemberRow.individual, GenerationRow.phase),
        *(EvaluationRow.fitness, EvaluationRow.params, EvaluationRow.metrics, EvaluationRow.error),
    )
    scores = scores.select_from(MemberRow).join(GenerationRow)
    scores = scores.join(EvaluationRow, EvaluationRow.id == MemberRow.evaluation_id)
    scores = _restricted(scores, chosen, MemberRow, "individual")
    for run_id, number, phase, *result in execute(scores.order_by(MemberRow.generation.desc())):
        record = found[run_id, number]
        record.fitness, record.params, record.metrics, record.error = result
        record.scale = runs[run_id].environment["jobs"], phase
    for record in found.values():
        known = [link for link in record.parents.items() if link[1] in found]
        known.sort(key=lambda link: fittest_first(found, link[1]))
        record.parents = dict(known) | record.parents
        record.main_parent = known[0][1] if known else None
    return found


def _restricted(query: Any, chosen: Any, table: Any, column: str) -> Any:
    return query.where(table.run_id == chosen.c.run_id, getattr(table, column) == chosen.c.number)
