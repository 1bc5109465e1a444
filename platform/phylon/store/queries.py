"""Readings of a run, for commands and mirrors."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Integer, case, distinct, func, literal, select
from sqlalchemy.orm import Session

from phylon.engine.trainer import Row
from phylon.store.checkpoints import last_generation
from phylon.store.models import (
    DatasetRow,
    EvaluationRow,
    FinalRow,
    GenerationRow,
    GenomeRow,
    IndividualRow,
    MemberRow,
    MutationRow,
    ParentRow,
    RunRow,
)


def summary(session: Session, run: RunRow) -> Row:
    last = last_generation(session, run.id)
    finals = finished_finals(session, run.id)
    final, result = finals[-1] if finals else (None, None)
    return {
        "name": run.name,
        "status": run.status,
        "strategy": run.strategy,
        "data": run.data,
        "data_description": session.scalar(
            select(DatasetRow.description).where(DatasetRow.fingerprint == run.dataset)
        ),
        "generations": last.number + 1 if last else 0,
        "individuals": last.individuals if last else 0,
        "seconds": round(run.seconds, 1),
        "stop_reason": run.stop_reason,
        "error": run.error,
        "champion": champion(session, last),
        "model": final and {"individual": final.individual, "epochs": final.epochs},
        "valid": result and result.metrics,
        "test": result and result.test,
        "mlflow_run_id": run.mlflow_run_id,
        "started_at": run.started_at.isoformat(" ", "seconds"),
        "settings": run.settings,
    }


def champion(session: Session, generation: GenerationRow | None) -> Row | None:
    if generation is None or generation.champion is None:
        return None
    individual = session.get_one(IndividualRow, (generation.run_id, generation.champion))
    evaluation = session.get_one(EvaluationRow, generation.champion_evaluation_id)
    return {
        "individual": individual.number,
        "genome": individual.genome,
        "born": individual.born,
        "fitness": evaluation.fitness,
        "params": evaluation.params,
        "spec": session.get_one(GenomeRow, individual.genome).spec,
    }


def finished_finals(session: Session, run_id: int) -> list[tuple[FinalRow, EvaluationRow]]:
    finals = select(FinalRow, EvaluationRow).join(EvaluationRow).where(FinalRow.run_id == run_id)
    return [(final, result) for final, result in session.execute(finals.order_by(FinalRow.number))]


def ancestry(session: Session, run_id: int, number: int) -> list[Row]:
    """An individual and all its ancestors, youngest first."""
    family = select(literal(number, Integer).label("number")).cte(recursive=True)
    family = family.union(
        select(ParentRow.parent).where(
            ParentRow.run_id == run_id,
            ParentRow.child == family.c.number,
            ParentRow.parent_run_id == run_id,
        )
    )
    numbers = select(family.c.number)

    parents: dict[int, dict[str, int]] = defaultdict(dict)
    for link in session.scalars(
        select(ParentRow).where(ParentRow.run_id == run_id, ParentRow.child.in_(numbers))
    ):
        parents[link.child][link.role] = link.parent

    changes: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for change in session.scalars(
        select(MutationRow)
        .where(MutationRow.run_id == run_id, MutationRow.individual.in_(numbers))
        .order_by(MutationRow.individual, MutationRow.step)
    ):
        changes[change.individual].append({"kind": change.kind, "detail": change.detail})

    at_birth = (
        (MemberRow.run_id == run_id)
        & (MemberRow.individual == IndividualRow.number)
        & (MemberRow.generation == IndividualRow.born)
    )
    rows = session.execute(
        select(IndividualRow, EvaluationRow.fitness, EvaluationRow.params)
        .outerjoin(MemberRow, at_birth)
        .outerjoin(EvaluationRow, EvaluationRow.id == MemberRow.evaluation_id)
        .where(IndividualRow.run_id == run_id, IndividualRow.number.in_(numbers))
        .distinct()
        .order_by(IndividualRow.number.desc())
    )
    return [
        {
            "individual": individual.number,
            "born": individual.born,
            "operator": individual.operator,
            "parents": parents[individual.number],
            "mutations": changes[individual.number],
            "fitness": fitness,
            "params": params,
            "genome": individual.genome,
        }
        for individual, fitness, params in rows
    ]


def generation_statistics(session: Session, run_id: int, first: int) -> list[Row]:
    """A row for each generation from `first` on. Diversity is distinct genomes over slots."""
    age = MemberRow.generation - IndividualRow.born
    rows = session.execute(
        select(
            MemberRow.generation,
            func.max(GenerationRow.finished_at).label("finished_at"),
            func.max(EvaluationRow.fitness).label("best_fitness"),
            func.avg(EvaluationRow.fitness).label("mean_fitness"),
            func.max(EvaluationRow.accuracy).label("best_accuracy"),
            func.avg(EvaluationRow.params).label("mean_params"),
            func.max(EvaluationRow.params).label("max_params"),
            func.avg(age).label("mean_age"),
            func.max(age).label("max_age"),
            (func.count(distinct(IndividualRow.genome)) / func.count()).label("diversity"),
            func.count(case((EvaluationRow.fitness.is_(None), 1))).label("failures"),
        )
        .select_from(MemberRow)
        .join(GenerationRow)
        .join(
            IndividualRow,
            (IndividualRow.run_id == run_id) & (IndividualRow.number == MemberRow.individual),
        )
        .join(EvaluationRow, EvaluationRow.id == MemberRow.evaluation_id)
        .where(MemberRow.run_id == run_id, MemberRow.generation >= first)
        .group_by(MemberRow.generation)
        .order_by(MemberRow.generation)
    )
    champions = session.execute(
        select(EvaluationRow.fitness, EvaluationRow.params)
        .select_from(GenerationRow)
        .outerjoin(EvaluationRow)
        .where(GenerationRow.run_id == run_id, GenerationRow.number >= first)
        .order_by(GenerationRow.number)
    )
    return [
        {**row, "champion_fitness": fitness, "champion_params": params}
        for row, (fitness, params) in zip(rows.mappings(), champions, strict=True)
    ]
