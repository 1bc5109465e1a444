"""A workspace's database and files, and the runs in them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from phylon.engine.trainer import Dataset
from phylon.errors import InputError, unknown
from phylon.names import composed
from phylon.store import schema, weights
from phylon.store.database import Database, database_file, workspace_folder
from phylon.store.files import Artifacts, Snapshots, try_lock
from phylon.store.journal import Journal
from phylon.store.models import AncestorRow, DatasetRow, RunRow, SweepRow
from phylon.store.places import relocated

# Another command may hold a free run's lock for a moment, to see that it is free.
LOCK_SECONDS = 2


class Store:
    def __init__(self, folder: Path, *, create: bool) -> None:
        self.folder = folder
        self.database = Database(database_file(folder))
        self.artifacts = Artifacts(folder / "artifacts")
        if not create and not self.database.file.exists():
            raise InputError(
                f"There is no workspace at {folder}. Start one with `phylon evolve DATA`, or name "
                "another with --workspace or PHYLON_WORKSPACE."
            )
        self.revision = schema.upgrade(self.database)

    def lock(self, uid: str, seconds: float = 0) -> AbstractContextManager[bool]:
        # Locks lie beside the database, so that all who share it see them.
        return try_lock(self.database.file.parent / "locks" / uid, seconds)

    def snapshots(self, run: RunRow) -> Snapshots:
        return Snapshots(self.folder / "snapshots" / run.uid)

    def plot(self, run: RunRow) -> Path:
        return self.folder / "reports" / f"{run.name}.png"

    @property
    def option(self) -> list[str]:
        """What a command needs in order to find this workspace."""
        return [] if self.folder == workspace_folder() else ["--workspace", str(self.folder)]

    def journal(self, run: RunRow) -> Journal:
        return Journal(self.database, run.id, run.name)

    def add_run(
        self, run: RunRow, dataset: Dataset, stem: str, ancestors: Sequence[AncestorRow] = ()
    ) -> None:
        """A run without a name is given the first free one of `stem-1`, `stem-2` and so on."""
        run.dataset, run.home = dataset.fingerprint, str(self.folder)
        run.terminals = dict(dataset.terminals)
        with self.database.write() as session:
            names = _names(session)
            if run.name in names:
                raise InputError(
                    f"There is already a run named {run.name!r}. Choose another name, or continue "
                    "that run with `phylon resume`."
                )
            run.name = run.name or next(n for i in count(1) if (n := f"{stem}-{i}") not in names)
            if not session.get(DatasetRow, run.dataset):
                session.add(
                    DatasetRow(
                        fingerprint=run.dataset,
                        description=dataset.description,
                        fingerprints=dataset.fingerprints,
                        split=dataset.split,
                    )
                )
            session.flush()
            session.add(run)
            session.flush()
            for ancestor in ancestors:
                ancestor.run_id = run.id
            session.add_all(ancestors)
            inherited = weights.stored(session, [each.evaluation_id for each in ancestors])
            weights.hold(session, run.id, inherited)

    def run(self, name: str) -> RunRow:
        name = composed(name)
        with self.database.read() as session:
            run = session.scalar(select(RunRow).where(RunRow.name == name))
            if run is None and self.has_sweep(name):
                raise InputError(
                    f"{name!r} is a sweep, and no run. `phylon show` names its best run, and "
                    "`phylon sweep FILE.toml` continues it."
                )
            if run is None:
                raise unknown("run", name, _names(session))
            return run

    def has_ancestors(self, run: RunRow) -> bool:
        with self.database.read() as session:
            return session.scalar(select(AncestorRow).filter_by(run_id=run.id).limit(1)) is not None

    def has_sweep(self, name: str) -> bool:
        with self.database.read() as session:
            return session.scalar(select(SweepRow.id).filter_by(name=name)) is not None

    def has_run(self, name: str) -> bool:
        with self.database.read() as session:
            return session.scalar(select(RunRow.id).where(RunRow.name == name)) is not None

    def runs(self) -> list[RunRow]:
        with self.database.read() as session:
            return list(session.scalars(select(RunRow).order_by(RunRow.id)))

    def inputs_of(self, run: RunRow) -> dict[str, Any]:
        """Its `data` and settings, with each path as it is now that the workspace is here."""
        return relocated({"data": run.data, **run.settings}, run.home, self.folder)

    def dataset(self, run: RunRow) -> DatasetRow:
        with self.database.read() as session:
            return session.get_one(DatasetRow, run.dataset)

    def mark_killed_runs(self) -> None:
        """A run that says `running` while its lock is free has lost its coordinator."""
        running = RunRow.status == "running"
        with self.database.read() as session:
            uids = list(session.scalars(select(RunRow.uid).where(running)))
        for uid in uids:
            with self.lock(uid) as was_free:
                if was_free:
                    killed = update(RunRow).where(running, RunRow.uid == uid)
                    with self.database.write() as session:
                        session.execute(killed.values(status="interrupted"))


def _names(session: Session) -> set[str]:
    return set(session.scalars(select(RunRow.name)))
