"""Readings of a run, for commands and mirrors."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Integer, case, distinct, func, literal, select
from sqlalchemy.orm import Session

from phylon.engine.trainer import Row
from phylon.store.checkpoints import last_generation
from phylon.store.models import (
    AncestorRow,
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
    SweepRow,
    TrialRow,
)


def summary(session: Session, run: RunRow) -> Row:
    last = last_generation(session, run.id)
    finals = finished_finals(session, run.id)
    final, result = finals[-1] if finals else (None, None)
    parents = select(RunRow.name).join(AncestorRow, AncestorRow.source_run_id == RunRow.id)
    parents = parents.distinct().order_by(RunRow.name)
    return {
        "name": run.name,
        "status": run.status,
        "sweep": sweep.name if (sweep := sweep_of(session, run)) else None,
        "strategy": run.strategy,
        "data": run.data,
        "data_description": session.scalar(
            select(DatasetRow.description).where(DatasetRow.fingerprint == run.dataset)
        ),
        "parent_runs": list(session.scalars(parents.where(AncestorRow.run_id == run.id))),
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


def sweep_of(session: Session, run: RunRow) -> SweepRow | None:
    return session.scalar(select(SweepRow).join(TrialRow).where(TrialRow.id == run.trial_id))


def awaits_score(session: Session, run: RunRow) -> bool:
    """Whether it is a sweep's run that the sweep has yet to score."""
    if run.trial_id is None:
        return False
    return str(run.seed) not in session.get_one(TrialRow, run.trial_id).scores


def champion_metrics(session: Session, run_id: int) -> dict[int, Row]:
    """The validation metrics of the champion so far, for each generation that has one."""
    rows = session.execute(
        select(GenerationRow.number, EvaluationRow.metrics)
        .join(EvaluationRow)
        .where(GenerationRow.run_id == run_id)
        .order_by(GenerationRow.number)
    )
    return {row.number: row.metrics for row in rows}


def curves(session: Session, run_id: int) -> list[tuple[int, list[Row]]]:
    """Each slot's generation and its curve by epoch, which is empty for a failure."""
    rows = session.execute(
        select(MemberRow.generation, EvaluationRow.curve)
        .join(EvaluationRow)
        .where(MemberRow.run_id == run_id)
        .order_by(MemberRow.generation, MemberRow.slot)
    )
    return [(generation, curve) for generation, curve in rows]


def living(
    session: Session, run_id: int, *, individual: int | None = None, generation: int | None = None
) -> dict[int, int]:
    """Those that did not fail, each with its evaluation, or its last final training's."""
    slots = select(MemberRow.individual, MemberRow.evaluation_id).join(EvaluationRow)
    chosen = (
        MemberRow.generation == generation
        if individual is None
        else MemberRow.individual == individual
    )
    slots = slots.where(MemberRow.run_id == run_id, chosen, EvaluationRow.fitness.is_not(None))
    found = {slot.individual: slot.evaluation_id for slot in session.execute(slots)}
    trained = {final.individual: result.id for final, result in finished_finals(session, run_id)}
    return {number: trained.get(number, result) for number, result in found.items()}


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
    parent_runs: dict[int, str] = {}
    for link, parent_run in session.execute(
        select(ParentRow, RunRow.name)
        .join(RunRow, RunRow.id == ParentRow.parent_run_id)
        .where(ParentRow.run_id == run_id, ParentRow.child.in_(numbers))
    ):
        parents[link.child][link.role] = link.parent
        if link.parent_run_id != run_id:
            parent_runs[link.child] = parent_run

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
            "parent_run": parent_runs.get(individual.number),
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
