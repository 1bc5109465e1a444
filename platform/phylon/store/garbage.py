"""Finding the weights and files that no champion and no resumable run needs."""

import json
import time
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from phylon.store.checkpoints import needed_evaluations
from phylon.store.models import EvaluationRow, FinalRow, MemberRow, RunRow, SweepRow

# A run copies its data before it is in the database, and reading that can take a while.
DATA_GRACE_SECONDS = 3600
HEX = "[0-9a-f]"


def needed_weights(session: Session, run: RunRow) -> set[int]:
    return needed_evaluations(session, run.id) | _in_hand(session, run)


def unneeded_files(session: Session, folder: Path) -> Iterator[tuple[str, Path]]:
    """Each with its kind. What was touched since a running run began may be that run's."""
    runs = list(session.scalars(select(RunRow)))
    starts = [r.started_at.replace(tzinfo=UTC).timestamp() for r in runs if r.status == "running"]
    since = min([*starts, time.time()]) - 2 * bool(starts)  # some file systems round times
    models = {name for run in runs for name in _needed_models(session, run)}
    for path in _ours(folder / "artifacts", HEX * 64, f"{HEX * 32}.partial"):
        if path.name not in models and path.stat().st_mtime <= since:
            yield "models", path
    unfinished = {run.uid for run in runs if run.status != "finished"}
    for path in _ours(folder / "snapshots", HEX * 32):
        if path.name not in unfinished:
            yield "snapshots", path
    for path in unused_data(session, folder):
        if path.stat().st_mtime < time.time() - DATA_GRACE_SECONDS:
            yield "data_copies", path


def unused_data(session: Session, folder: Path) -> list[Path]:
    """The copies of data from Python that no run or sweep names. Each lies under its hash."""
    stored = [*session.execute(select(RunRow.data, RunRow.settings))]
    stored += session.execute(select(SweepRow.name, SweepRow.definition))
    mentioned = json.dumps([list(row) for row in stored])
    return [path for path in _ours(folder / "data", HEX * 32) if path.name not in mentioned]


def _ours(folder: Path, *patterns: str) -> list[Path]:
    """A workspace may be a folder of the user's, with an `artifacts` or a `data` of their own."""
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _needed_models(session: Session, run: RunRow) -> set[str]:
    finals = select(EvaluationRow.artifact).join(FinalRow).where(FinalRow.run_id == run.id)
    found = {session.scalar(finals.order_by(FinalRow.number.desc()))}
    if run.status != "finished":
        paid = select(EvaluationRow.artifact).filter_by(run_id=run.id).distinct()
        used = select(EvaluationRow.artifact).join(MemberRow).where(MemberRow.run_id == run.id)
        found |= {*session.scalars(paid), *session.scalars(used.distinct())}
    return {name for name in found if name}


def _in_hand(session: Session, run: RunRow) -> set[int]:
    """The finished jobs of a generation that was cut off. A resume finds them in the cache."""
    if run.status == "finished":
        return set()
    members = select(MemberRow.evaluation_id).filter_by(run_id=run.id)
    paid = select(EvaluationRow.id).filter_by(run_id=run.id)
    return set(session.scalars(paid.where(EvaluationRow.id.not_in(members))))
