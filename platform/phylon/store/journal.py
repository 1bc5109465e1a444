"""What the holder of a run's lock records of the run itself: its status, stop and results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from phylon.engine.protocols import Evaluation
from phylon.store import weights
from phylon.store.database import Database
from phylon.store.models import EvaluationRow, FinalRow, ResultRow, RunRow, now

Status = Literal["running", "interrupted", "finished", "failed"]


@dataclass(frozen=True)
class Journal:
    database: Database
    run_id: int
    name: str

    def set_status(self, status: Status, error: str | None = None) -> None:
        with self.database.write() as session:
            self._update(session, status=status, error=error)

    def set_mlflow_run(self, mlflow_run_id: str) -> None:
        with self.database.write() as session:
            self._update(session, mlflow_run_id=mlflow_run_id)

    def beat(self, seconds: float) -> None:
        with self.database.write() as session:
            self._update(session, seconds=seconds, heartbeat_at=now())

    def is_searching(self) -> bool:
        with self.database.read() as session:
            return session.get_one(RunRow, self.run_id).stop_reason is None

    def earlier_finals(self) -> tuple[float, float]:
        """The active time at which the last final training ended, and the most epochs of any."""
        with self.database.read() as session:
            seconds, epochs = session.execute(
                select(func.max(FinalRow.seconds), func.max(FinalRow.epochs)).where(
                    FinalRow.run_id == self.run_id, FinalRow.evaluation_id.is_not(None)
                )
            ).one()
            return seconds or 0.0, epochs or 0.0

    def stop_search(self, reason: str, champion: int, epochs: float, seconds: float) -> None:
        """Commit the decision to stop, with the final training that it plans."""
        with self.database.write() as session:
            self._update(session, stop_reason=reason, seconds=seconds)
            if epochs:
                done = session.scalar(select(func.count()).where(FinalRow.run_id == self.run_id))
                session.add(
                    FinalRow(run_id=self.run_id, number=done, individual=champion, epochs=epochs)
                )

    def reopen(self, settings: Mapping[str, Any]) -> None:
        """Take a new budget, and withdraw a decision to stop that the old one led to."""
        with self.database.write() as session:
            self._update(session, settings=settings, stop_reason=None, status="running")
            if pending := self._pending_final(session):
                session.delete(pending)

    def pending_final_epochs(self) -> float | None:
        with self.database.read() as session:
            pending = self._pending_final(session)
            return pending.epochs if pending else None

    def finish_final(self, result: Evaluation, seconds: float) -> None:
        with self.database.write() as session:
            final = self._pending_final(session)
            assert final
            final.evaluation_id, final.seconds, final.finished_at = result.id, seconds, now()
            weights.hold(session, self.run_id, {result.id: result.weights})
            evaluation = session.get_one(EvaluationRow, result.id)
            session.add_all(
                ResultRow(run_id=self.run_id, final=final.number, split=split, metric=m, value=v)
                for split, metrics in (("valid", evaluation.metrics), ("test", evaluation.test))
                for m, v in metrics.items()
            )

    def _pending_final(self, session: Session) -> FinalRow | None:
        return session.scalar(
            select(FinalRow).where(FinalRow.run_id == self.run_id, FinalRow.evaluation_id.is_(None))
        )

    def _update(self, session: Session, **values: Any) -> None:
        session.execute(update(RunRow).where(RunRow.id == self.run_id).values(values))
