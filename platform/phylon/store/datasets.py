"""What each run read: its splits, and the examples that it learned from."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from phylon.interfaces.data_source import Dataset, Seen
from phylon.store.models import AncestorRow, DatasetRow, RunRow


def add(session: Session, dataset: Dataset) -> None:
    """Runs on equal data share one row."""
    row = session.get(DatasetRow, dataset.fingerprint) or DatasetRow(
        fingerprint=dataset.fingerprint,
        description=dataset.description,
        fingerprints=dataset.fingerprints,
        split=dataset.split,
    )
    if dataset.seen and row.seen_in_train is None:
        row.seen_in_train, row.seen_in_valid = dataset.seen.train, dataset.seen.valid
    session.add(row)


def seen(session: Session, run: RunRow) -> Seen | None:
    row = session.get_one(DatasetRow, run.dataset)
    return None if row.seen_in_train is None else Seen(row.seen_in_train, row.seen_in_valid or b"")


def with_ancestors(session: Session, run: RunRow) -> list[RunRow]:
    """The run, the one that it started from, and so on."""
    source = select(RunRow).join(AncestorRow, AncestorRow.source_run_id == RunRow.id).limit(1)
    runs = [run]
    while parent := session.scalar(source.where(AncestorRow.run_id == runs[-1].id)):
        runs.append(parent)
    return runs
