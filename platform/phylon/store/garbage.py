"""Finding the weights and files that no champion and no resumable run needs."""

import json
import re
import time
from collections.abc import Iterator
from datetime import UTC

from sqlalchemy import select
from sqlalchemy.orm import Session

from phylon.store import weights
from phylon.store.files import Files
from phylon.store.models import (
    ChargeRow,
    EvaluationRow,
    FinalRow,
    MemberRow,
    RunRow,
    SweepRow,
    WeightsRow,
)

# A run copies its data before it is in the database, and reading that can take a while.
DATA_GRACE_SECONDS = 3600
# Some file systems round times, and a server has a clock of its own.
LOCAL_SLACK_SECONDS, REMOTE_SLACK_SECONDS = 2, 600
CACHE = "cache"  # in the workspace's own folder, wherever its artifacts are
UID, MODEL = "[0-9a-f]{32}", r"[0-9a-f]{64}|[0-9a-f]{32}\.partial"


def needed_weights(session: Session, run: RunRow) -> set[str | None]:
    """With those of a generation that was interrupted, whose jobs a resume finds in the cache."""
    paid = select(EvaluationRow.weights).filter_by(run_id=run.id)
    for table in (MemberRow, ChargeRow):
        is_used = select(table.run_id).filter_by(run_id=run.id, evaluation_id=EvaluationRow.id)
        paid = paid.where(~is_used.exists())
    uncommitted = () if run.status == "finished" else session.scalars(paid)
    return {*weights.needed(session, run.id), *uncommitted}


def unneeded_files(
    session: Session, files: Files, local_copies: Files | None, workspace: Files
) -> Iterator[tuple[str, Files, str]]:
    """Each with its kind. What was touched since a running run began may be that run's."""
    runs = list(session.scalars(select(RunRow)))
    starts = [r.started_at.replace(tzinfo=UTC).timestamp() for r in runs if r.status == "running"]
    slack = LOCAL_SLACK_SECONDS if files.folder else REMOTE_SLACK_SECONDS
    models = {f"artifacts/{name}" for run in runs for name in _needed_models(session, run)}
    for path in _ours(files, "artifacts", MODEL):
        if path not in models and (not starts or _is_older(files, path, min(starts) - slack)):
            yield "models", files, path
    running = {f"weights/{run.uid}" for run in runs if run.status == "running"}
    in_files = select(RunRow.uid, WeightsRow.hash).join(WeightsRow).filter_by(content=None)
    held = {f"weights/{uid}/{name}" for uid, name in session.execute(in_files)}
    for folder in set(_ours(files, "weights", UID)) - running:
        for path in set(_ours(files, folder, MODEL)) - held:
            if not starts or _is_older(files, path, min(starts) - slack):
                yield "weights", files, path
    unfinished = {f"snapshots/{run.uid}" for run in runs if run.status != "finished"}
    for path in _ours(files, "snapshots", UID):
        if path not in unfinished:
            yield "snapshots", files, path
    for place in filter(None, (files, local_copies)):
        for path in unused_data(session, place):
            if _is_older(place, path, time.time() - DATA_GRACE_SECONDS):
                yield "data_copies", place, path
    for path in _unused_cache(session, workspace):
        yield "cache", workspace, path


def _unused_cache(session: Session, files: Files) -> list[str]:
    """All of the cache, unless a run is using it. A run also writes there before it is stored."""
    if session.scalar(select(RunRow.id).filter_by(status="running").limit(1)):
        return []
    partial = _ours(files, CACHE, rf"{UID}\.partial")
    left = [path for path in partial if _is_older(files, path, time.time() - DATA_GRACE_SECONDS)]
    return [*_ours(files, CACHE, rf"{UID}\.npy"), *left]


def unused_data(session: Session, files: Files) -> list[str]:
    """The copies of data from Python that no run or sweep names. Each lies under its hash."""
    stored = [*session.execute(select(RunRow.data, RunRow.settings))]
    stored += session.execute(select(SweepRow.name, SweepRow.definition))
    mentioned = json.dumps([list(row) for row in stored])
    return [p for p in _ours(files, "data", UID) if p.removeprefix("data/") not in mentioned]


def _ours(files: Files, folder: str, pattern: str) -> list[str]:
    """A workspace may be a folder of the user's, with an `artifacts` or a `data` of their own."""
    return [f"{folder}/{name}" for name in files.names(folder) if re.fullmatch(pattern, name)]


def _is_older(files: Files, path: str, moment: float) -> bool:
    return (files.modified(path) or moment) < moment


def _needed_models(session: Session, run: RunRow) -> set[str]:
    finals = select(EvaluationRow.artifact).join(FinalRow).where(FinalRow.run_id == run.id)
    found = {session.scalar(finals.order_by(FinalRow.number.desc()))}
    if run.status != "finished":
        paid = select(EvaluationRow.artifact).filter_by(run_id=run.id).distinct()
        used = select(EvaluationRow.artifact).join(MemberRow).where(MemberRow.run_id == run.id)
        found |= {*session.scalars(paid), *session.scalars(used.distinct())}
    return {name for name in found if name}
