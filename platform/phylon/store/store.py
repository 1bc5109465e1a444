"""A workspace's database and files, and the runs in them."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar
from uuid import uuid4

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from phylon.errors import InfrastructureError, InputError, LockLostError, unknown
from phylon.interfaces.data_source import Dataset, Stored
from phylon.store import queries, schema
from phylon.store.artifacts import ModelFiles
from phylon.store.files import Files
from phylon.store.location import OWN_DATABASE, database_of, files_of, is_own, workspace_folder
from phylon.store.models import (
    AncestorRow,
    DatasetRow,
    EvaluationRow,
    FinalRow,
    IdentityRow,
    RunRow,
    SweepRow,
)
from phylon.store.moved_paths import data_copies, relocated
from phylon.store.run_store import RunStore
from phylon.store.weights import WeightStore
from phylon.utils.atomic_files import write_atomically
from phylon.utils.logs import log
from phylon.utils.names import composed

# Another command may hold a free run's lock for a moment, to see that it is free.
LOCK_SECONDS = 2

P = ParamSpec("P")
T = TypeVar("T")


class Store:
    def __init__(self, folder: Path, *, create: bool, upgrade: bool = False) -> None:
        self.folder, self.database = folder, database_of(folder)
        revision = schema.upgrade(self.database, create, upgrade)
        if revision is None:
            place = self.database.name if os.environ.get("PHYLON_DATABASE_URL") else folder
            raise InputError(
                f"There is no workspace at {place}. Start one with `phylon evolve DATA`, or name "
                "another with --workspace, PHYLON_WORKSPACE or PHYLON_DATABASE_URL."
            )
        self.revision = revision
        self.database.checkpoint()

    @cached_property
    def files(self) -> Files:
        with self.database.read() as session:
            uid = session.scalars(select(IdentityRow.uid)).one()
        return files_of(self.folder, self.database, uid)

    @property
    def models(self) -> ModelFiles:
        return ModelFiles(self.files)

    def weights(self, run: RunRow) -> WeightStore:
        """A shared database without shared files must hold all that a resume elsewhere needs."""
        uses_files = is_own(self.folder, self.database) or os.environ.get("PHYLON_ARTIFACTS_URL")
        return WeightStore(self.files, run.uid, bool(uses_files))

    @property
    def local_copies(self) -> Files | None:
        """This folder, if it has data that is also among the files, and no other database's."""
        is_alone = is_own(self.folder, self.database) or not (self.folder / OWN_DATABASE).exists()
        return Files(self.folder, "") if is_alone and self._files_place else None

    def read(
        self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with self.database.read() as session:
            return query(session, *args, **kwargs)

    def lock(self, name: str, seconds: float = 0) -> AbstractContextManager[bool]:
        return self.database.lock(name, seconds)

    def plot(self, run: RunRow) -> Path:
        return self.folder / "reports" / f"{run.name}.png"

    @property
    def option(self) -> list[str]:
        """What a command needs in order to find this workspace."""
        return [] if self.folder == workspace_folder() else ["--workspace", str(self.folder)]

    def take(self, run: RunRow) -> RunStore:
        """Become the run's coordinator, in place of any other. The caller holds its lock."""
        run_store = RunStore(
            self.database, run.id, run.name, uuid4().hex, self.weights(run), self.models
        )
        if run.owner and run.files != self._files_place:
            log.warning(
                "This run has kept its files in %s, and from here on they go to %s. If that is not "
                "meant, stop it and set PHYLON_ARTIFACTS_URL as it was.",
                run.files or run.home,
                self.files.place,
            )
        self._update(run, owner=run_store.token, files=self._files_place)
        return run_store

    def set_mlflow_run(self, run: RunRow, mlflow_run_id: str) -> None:
        self._update(run, mlflow_run_id=mlflow_run_id)

    def model(self, run: RunRow, artifact: str) -> bytes:
        if run.files == self._files_place:
            advice = f"`phylon resume {shlex.quote(run.name)}` trains it again."
        else:
            advice = (
                f"Run {run.name!r} kept its files in {run.files or run.home}. Set "
                "PHYLON_ARTIFACTS_URL as it was for that run, or copy the file from there."
            )
        return replace(self.models.file(artifact), advice=advice)()

    def parent_model(self, run: RunRow) -> bytes | None:
        """That of the run that it started from, if its test split is another, and is all unseen."""
        [_, parent, *_] = self.read(queries.with_ancestors, run)
        finals = self.read(queries.finished_finals, parent.id)
        if not finals or parent.dataset == run.dataset or run.overlap is None:
            return None
        return self.models.file(str(finals[-1][1].artifact)).whole()

    def lost_model(self, run: RunRow) -> tuple[FinalRow, EvaluationRow] | None:
        """The final training of the run's model, if its file is missing or damaged."""
        finals = self.read(queries.finished_finals, run.id)
        if not finals or run.files != self._files_place:
            return None
        return finals[-1] if self.models.file(str(finals[-1][1].artifact)).whole() is None else None

    def share_data(self, inputs: Mapping[str, Any]) -> None:
        """Data from Python was copied into this folder. Other machines need it among the files."""
        for name, path in data_copies(inputs, self.folder).items():
            if not self.files.exists(name):
                self.files.write(name, path.read_bytes())

    def fetch_data(self, inputs: Mapping[str, Any]) -> None:
        for name, path in data_copies(inputs, self.folder).items():
            if not path.exists() and (content := self.files.read(name)):
                write_atomically(path, content)

    def add_run(
        self, run: RunRow, dataset: Dataset, stem: str, ancestors: Sequence[AncestorRow] = ()
    ) -> None:
        """A run without a name is given the first free one of `stem-1`, `stem-2` and so on."""
        run.dataset, run.home = dataset.fingerprint, str(self.folder)
        run.terminals = dict(dataset.terminals)
        run.files = self._files_place
        if os.environ.get("PHYLON_ARTIFACTS_URL"):
            self.files.check_writable()
        self.share_data({"data": run.data, **run.settings})
        weights = self.weights(run)
        with self.database.read() as session:
            results = [session.get_one(EvaluationRow, each.evaluation_id) for each in ancestors]
            held = weights.find(session, (each.weights for each in results))
        inherited = weights.copies(held.values())
        if lost := sum(each.has_weights and each.weights not in inherited for each in results):
            log.warning("The weights of %d individual(s) were not kept: they get new ones.", lost)
        with self.database.write() as session:
            names = _names(session)
            twins = select(RunRow.name).filter_by(trial_id=run.trial_id, seed=run.seed)
            if run.trial_id and (twin := session.scalar(twins)):
                raise LockLostError(f"Another process has started {twin!r}.")
            if run.name in names:
                raise InputError(
                    f"There is already a run named {run.name!r}. Choose another name, or continue "
                    "that run with `phylon resume`."
                )
            run.name = run.name or next(n for i in count(1) if (n := f"{stem}-{i}") not in names)
            _add_dataset(session, dataset)
            session.flush()
            session.add(run)
            session.flush()
            for ancestor in ancestors:
                ancestor.run_id = run.id
            session.add_all(ancestors)
            weights.hold(session, run.id, inherited.values())

    def run(self, name: str) -> RunRow:
        name = composed(name)
        with self.database.read() as session:
            run = session.scalar(select(RunRow).where(RunRow.name == name))
            if run is None and self.has_sweep(name):
                raise InputError(
                    f"{name!r} is a sweep, not a run. `phylon show` names its best run, and "
                    "`phylon sweep FILE.toml` continues it."
                )
            if run is None:
                raise unknown("run", name, _names(session))
            return run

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
        return self.read(Session.get_one, DatasetRow, run.dataset)

    def stored_reading(self, run: RunRow) -> Stored:
        dataset = self.dataset(run)
        return Stored(dataset.split, dataset.fingerprints, run.basis)

    def mark_killed_runs(self) -> None:
        """A run that says `running` while its lock is free has lost its coordinator."""
        running = RunRow.status == "running"
        with self.database.read() as session:
            uids = list(session.scalars(select(RunRow.uid).where(running)))
        for uid in uids:
            with self.lock(uid) as was_free:
                if was_free:
                    killed = update(RunRow).where(running, RunRow.uid == uid)
                    # A reader may lack the right to write, or the room.
                    with (
                        suppress(InfrastructureError),
                        self.database.write(exclusive=False) as session,
                    ):
                        session.execute(killed.values(status="interrupted"))

    @property
    def _files_place(self) -> str | None:
        return None if self.files.folder == self.folder else self.files.place

    def _update(self, run: RunRow, **values: Any) -> None:
        with self.database.write() as session:
            session.execute(update(RunRow).where(RunRow.id == run.id).values(values))


def _names(session: Session) -> set[str]:
    return set(session.scalars(select(RunRow.name)))


def _add_dataset(session: Session, dataset: Dataset) -> None:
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
