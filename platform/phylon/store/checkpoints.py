"""Writing a generation in one transaction, and reading the last one back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import bindparam, func, select, union
from sqlalchemy.orm import Session

from phylon.interfaces.artifact import Artifact
from phylon.interfaces.genome import Loader
from phylon.interfaces.jobs import Evaluation
from phylon.interfaces.strategy import Birth, Individual, Member
from phylon.store import weights
from phylon.store.bulk import add_rows
from phylon.store.database import chunks
from phylon.store.evaluations import evaluation_from
from phylon.store.generation_details import Details
from phylon.store.models import (
    AncestorRow,
    Base,
    ChargeRow,
    EvaluationRow,
    GenerationRow,
    GenomeRow,
    IndividualRow,
    MemberRow,
    MutationRow,
    ParentRow,
    now,
)
from phylon.store.queries import last_generation
from phylon.store.run_store import RunStore

# With the run in its condition, a planner might read all of that run's members.
CHARGED = union(
    *(
        select(table.evaluation_id, table.run_id).where(table.evaluation_id.in_(bindparam("ids")))
        for table in (MemberRow, ChargeRow)
    )
)


@dataclass(frozen=True)
class Cost:
    """Of a search so far."""

    evaluations: int = 0
    compute: float = 0.0
    last_compute: float = 0.0  # the last generation's part of that
    idle: int = 0  # the last generations that had no new evaluation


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
    cost: Cost = Cost()
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)  # those in the state
    champion_since: int = 0  # the generation in which the champion last changed


@dataclass
class Checkpoints:
    """Besides the weights that the run needs, it keeps about `spare_bytes` of the newest."""

    run_store: RunStore
    space: Loader
    spare_bytes: float
    _next_trim: float = 0
    _history: dict[int, Member] | None = None  # by number, once a strategy has asked for it

    def __post_init__(self) -> None:
        self.database, self.run_id = self.run_store.database, self.run_store.run_id
        self.last = self._latest()
        with self.database.read() as session:
            # The run has not been charged for any evaluation with a higher id.
            self._highest_id = session.scalar(select(func.max(EvaluationRow.id))) or 0

    def commit(
        self,
        checkpoint: Checkpoint,
        births: Sequence[Birth],
        details: Details,
        charged: Sequence[Evaluation],
        seconds: float,
    ) -> None:
        """`charged` has the results that this generation added to the run's cost."""
        number, champion = checkpoint.generations - 1, checkpoint.champion
        generation = {
            "number": number,
            "individuals": checkpoint.individuals,
            "state": checkpoint.state,
            "phase": checkpoint.phase,
            "is_last": checkpoint.is_last,
            "champion": champion and champion.individual.number,
            "champion_evaluation_id": champion and champion.evaluation.id,
            "evaluations": checkpoint.cost.evaluations,
            "compute": checkpoint.cost.compute,
            "seconds": seconds,
            "finished_at": now(),
        }
        members = [
            {
                "generation": number,
                "slot": slot,
                "individual": member.individual.number,
                "evaluation_id": member.evaluation.id,
                "niche": member.niche,
            }
            for slot, member in enumerate(checkpoint.members)
        ]
        living = {member.evaluation.id for member in checkpoint.members}
        others = {each.id for each in charged} - living
        self._highest_id = max([self._highest_id, *living, *others])
        saved = {name: self.run_store.weights.save(a) for name, a in checkpoint.artifacts.items()}
        checkpoint = replace(checkpoint, artifacts=saved)
        with self.run_store.write() as session:
            self._add_births(session, births)
            self._insert(session, GenerationRow, [generation])
            for table, rows in details.rows(number).items():
                self._insert(session, table, rows)
            self._insert(session, MemberRow, members)
            self._insert(session, ChargeRow, [{"evaluation_id": each} for each in sorted(others)])
            dropped = self._keep_weights(session, checkpoint)
        self.run_store.weights.remove_files(dropped)
        self.last = checkpoint
        if self._history is not None:
            for each in checkpoint.members:
                bare = replace(each, evaluation=replace(each.evaluation, weights=None))
                self._history.setdefault(each.individual.number, bare)

    def uncounted(self, results: Sequence[Evaluation]) -> list[Evaluation]:
        """Those that this run has not been charged for, each once."""
        new = {each.id: each for each in results}
        for ids in chunks([number for number in new if number <= self._highest_id]):
            with self.database.read() as session:
                for number, run_id in session.connection().execute(CHARGED, {"ids": ids}):
                    if run_id == self.run_id:
                        del new[number]
        return list(new.values())

    def history(self) -> list[Member]:
        """Old weights may have been dropped, so for a resume to be exact none are given."""
        if self._history is None:
            self._history = {}
            with self.database.read() as session:
                for row, spec, result, niche in session.execute(self._slots()):
                    if row.number not in self._history:
                        individual = Individual(row.number, self.space.load(spec), row.born)
                        evaluation = evaluation_from(result, None, None)
                        self._history[row.number] = Member(individual, evaluation, niche)
        return [self._history[number] for number in sorted(self._history)]

    def _latest(self) -> Checkpoint:
        with self.database.read() as session:
            last = last_generation(session, self.run_id)
            if last is None:
                return Checkpoint()
            slots = session.execute(self._slots().where(MemberRow.generation == last.number))
            members = tuple(self._member(session, *slot) for slot in slots.all())
            champion = None
            if last.champion is not None:
                individual = session.get_one(IndividualRow, (self.run_id, last.champion))
                champion = self._member(
                    session,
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
                self._cost(session, last),
                self.run_store.weights.find(session, weights.HASH.findall(last.state)),
                self._champion_since(session, last),
            )

    def ancestors(self) -> list[Member]:
        chosen = self._scored(AncestorRow).order_by(IndividualRow.run_id, IndividualRow.number)
        with self.database.read() as session:
            return [
                self._member(session, row, spec, result, run_id=row.run_id)
                for row, spec, result in session.execute(chosen).all()
            ]

    def _slots(self) -> Any:
        slots = self._scored(MemberRow).add_columns(MemberRow.niche)
        return slots.order_by(MemberRow.generation, MemberRow.slot)

    def _scored(self, table: type[MemberRow | AncestorRow]) -> Any:
        """The individuals that this run's rows in the table name, with genomes and results."""
        return (
            select(IndividualRow, GenomeRow.spec, EvaluationRow)
            .select_from(table)
            .join(IndividualRow)
            .join(GenomeRow, GenomeRow.hash == IndividualRow.genome)
            .join(EvaluationRow, EvaluationRow.id == table.evaluation_id)
            .where(table.run_id == self.run_id)
        )

    def _cost(self, session: Session, last: GenerationRow) -> Cost:
        before = session.get(GenerationRow, (self.run_id, last.number - 1))
        alike = select(func.count()).where(
            GenerationRow.run_id == self.run_id, GenerationRow.evaluations == last.evaluations
        )
        own = last.compute - (before.compute if before else 0)
        return Cost(last.evaluations, last.compute, own, session.scalars(alike).one() - 1)

    def _champion_since(self, session: Session, last: GenerationRow) -> int:
        own = select(func.max(GenerationRow.number) + 1).where(GenerationRow.run_id == self.run_id)
        is_other = func.coalesce(GenerationRow.champion, -1) != last.champion
        return 0 if last.champion is None else session.scalar(own.where(is_other)) or 0

    def _keep_weights(self, session: Session, checkpoint: Checkpoint) -> list[str]:
        """Returns the hashes whose files are no longer needed."""
        living = [m.evaluation.weights for m in (*checkpoint.members, checkpoint.champion) if m]
        # A result from the cache has its weights only with another run, which may drop them.
        self.run_store.weights.hold(session, self.run_id, [*living, *checkpoint.artifacts.values()])
        if self.run_store.weights.added_bytes < self._next_trim:  # it reads every size
            return []
        self._next_trim = self.run_store.weights.added_bytes + self.spare_bytes / 8
        kept = weights.needed(session, self.run_id)
        return weights.trim(session, self.run_id, kept, self.spare_bytes)[1]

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
        self.run_store.genomes.add(session, (birth.individual.genome for birth in births))
        self._insert(session, IndividualRow, individuals)
        self._insert(session, ParentRow, parents)
        self._insert(session, MutationRow, mutations)

    def _insert(self, session: Session, table: type[Base], rows: list[dict[str, Any]]) -> None:
        add_rows(session, table, [row | {"run_id": self.run_id} for row in rows])

    def _member(
        self,
        session: Session,
        row: IndividualRow,
        spec: Any,
        result: EvaluationRow,
        niche: str | None = None,
        run_id: int | None = None,
    ) -> Member:
        # An ancestor's were copied at the run's start, unless they were lost or damaged.
        found = self.run_store.weights.find(session, [result.weights], own_only=bool(run_id))
        held = found.get(str(result.weights))
        evaluation = evaluation_from(result, held, self.run_store.models.get(result.artifact))
        individual = Individual(row.number, self.space.load(spec), row.born, run_id)
        return Member(individual, evaluation, niche)
