"""Writing a generation in one transaction, and reading the last one back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from phylon.engine.protocols import Birth, Individual, Member
from phylon.genomes.base import Loader
from phylon.store import weights
from phylon.store.bulk import add_rows
from phylon.store.evaluations import add_genomes, evaluation_from
from phylon.store.journal import Journal
from phylon.store.models import (
    AncestorRow,
    Base,
    EvaluationRow,
    GenerationRow,
    GenomeRow,
    IndividualRow,
    MemberRow,
    MutationRow,
    ParentRow,
)
from phylon.store.queries import last_generation, needed_evaluations


@dataclass(frozen=True)
class Checkpoint:
    """All that the next generation depends on. The defaults are a run's start."""

    generations: int = 0
    individuals: int = 0
    members: Sequence[Member] = ()
    state: str = "null"
    champion: Member | None = None
    phase: str | None = None
    is_last: bool = False


@dataclass
class Checkpoints:
    """Besides the weights that the run needs, it keeps about `spare_bytes` of the newest."""

    journal: Journal
    spare_bytes: float
    _untrimmed: float = math.inf

    def __post_init__(self) -> None:
        self.database, self.run_id = self.journal.database, self.journal.run_id

    def commit(self, checkpoint: Checkpoint, births: Sequence[Birth], seconds: float) -> None:
        number, champion = checkpoint.generations - 1, checkpoint.champion
        generation = {
            "number": number,
            "individuals": checkpoint.individuals,
            "state": checkpoint.state,
            "phase": checkpoint.phase,
            "is_last": checkpoint.is_last,
            "champion": champion and champion.individual.number,
            "champion_evaluation_id": champion and champion.evaluation.id,
            "seconds": seconds,
        }
        members = [
            {
                "generation": number,
                "slot": slot,
                "individual": member.individual.number,
                "evaluation_id": member.evaluation.id,
            }
            for slot, member in enumerate(checkpoint.members)
        ]
        with self.journal.write() as session:
            self._add_births(session, births)
            self._insert(session, GenerationRow, [generation])
            self._insert(session, MemberRow, members)
            self._keep_weights(session, checkpoint)

    def latest(self, space: Loader) -> Checkpoint:
        with self.database.read() as session:
            last = last_generation(session, self.run_id)
            if last is None:
                return Checkpoint()
            slots = session.execute(
                select(IndividualRow, GenomeRow.spec, EvaluationRow)
                .select_from(MemberRow)
                .join(IndividualRow)
                .join(GenomeRow, GenomeRow.hash == IndividualRow.genome)
                .join(EvaluationRow, EvaluationRow.id == MemberRow.evaluation_id)
                .where(MemberRow.run_id == self.run_id, MemberRow.generation == last.number)
                .order_by(MemberRow.slot)
            )
            members = tuple(_member(session, space, *slot) for slot in slots.all())
            champion = None
            if last.champion is not None:
                individual = session.get_one(IndividualRow, (self.run_id, last.champion))
                champion = _member(
                    session,
                    space,
                    individual,
                    session.get_one(GenomeRow, individual.genome).spec,
                    session.get_one(EvaluationRow, last.champion_evaluation_id),
                )
            return Checkpoint(
                last.number + 1,
                last.individuals,
                members,
                last.state,
                champion,
                last.phase,
                last.is_last,
            )

    def ancestors(self, space: Loader) -> list[Member]:
        with self.database.read() as session:
            rows = session.execute(
                select(IndividualRow, GenomeRow.spec, EvaluationRow)
                .select_from(AncestorRow)
                .join(IndividualRow)
                .join(GenomeRow, GenomeRow.hash == IndividualRow.genome)
                .join(EvaluationRow, EvaluationRow.id == AncestorRow.evaluation_id)
                .where(AncestorRow.run_id == self.run_id)
                .order_by(AncestorRow.source_run_id, AncestorRow.individual)
            )
            return [_member(session, space, *row, run_id=row[0].run_id) for row in rows.all()]

    def _keep_weights(self, session: Session, checkpoint: Checkpoint) -> None:
        """A result from the cache has its weights only with another run, which may drop them."""
        living = [each.evaluation for each in (*checkpoint.members, checkpoint.champion) if each]
        weights.hold(session, self.run_id, {each.id: each.weights for each in living})
        self._untrimmed += sum(len(each.weights or b"") for each in living)
        if self._untrimmed > self.spare_bytes / 8:  # trimming reads every size, so it is rare
            weights.trim(
                session, self.run_id, needed_evaluations(session, self.run_id), self.spare_bytes
            )
            self._untrimmed = 0

    def _add_births(self, session: Session, births: Sequence[Birth]) -> None:
        individuals, parents, mutations = [], [], []
        for birth in births:
            number, genome = birth.individual.number, birth.individual.genome
            individuals.append(
                {
                    "number": number,
                    "genome": genome.hash,
                    "born": birth.individual.born,
                    "operator": birth.operator,
                }
            )
            parents += [
                {
                    "child": number,
                    "role": role,
                    "parent_run_id": each.run_id or self.run_id,
                    "parent": each.number,
                }
                for role, each in birth.parents.items()
            ]
            mutations += [
                {"individual": number, "step": step, "kind": each.kind, "detail": dict(each.detail)}
                for step, each in enumerate(birth.changes)
            ]
        add_genomes(session, (birth.individual.genome for birth in births))
        self._insert(session, IndividualRow, individuals)
        self._insert(session, ParentRow, parents)
        self._insert(session, MutationRow, mutations)

    def _insert(self, session: Session, table: type[Base], rows: list[dict[str, Any]]) -> None:
        add_rows(session, table, [row | {"run_id": self.run_id} for row in rows])


def _member(
    session: Session,
    space: Loader,
    row: IndividualRow,
    spec: Any,
    result: EvaluationRow,
    *,
    run_id: int | None = None,
) -> Member:
    content = weights.stored(session, [result.id]).get(result.id) if result.has_weights else None
    individual = Individual(row.number, space.load(spec), row.born, run_id)
    return Member(individual, evaluation_from(result, content))
