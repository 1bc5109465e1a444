"""Deleting runs and sweeps, and dropping what nothing needs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from sqlalchemy import select

from phylon.errors import InputError
from phylon.store import deletion, garbage, queries, weights
from phylon.store.files import Files
from phylon.store.models import RunRow, SweepRow
from phylon.store.store import LOCK_SECONDS, Store
from phylon.store.sweep_store import SweepStore
from phylon.tracking import deleted_runs

KINDS = ("weights", "models", "snapshots", "data_copies", "cache", "free_pages")


def delete(store: Store, names: Sequence[str], dry_run: bool) -> list[str]:
    """All of them or none. Returns the runs' names, a sweep's among them."""
    with store.database.in_use(), ExitStack() as locks:
        store.mark_killed_runs()
        runs, sweeps = _locked(store, names, locks)
        rows: list[RunRow | SweepRow] = [*runs, *(sweep.sweep() for sweep in sweeps)]
        mirrored = deleted_runs.removable(
            store, {row.mlflow_run_id: row.name for row in rows if row.mlflow_run_id}
        )
        with store.database.write() as session:
            deletion.check(session, runs)
            if dry_run:
                return [run.name for run in runs]
            unused_before = garbage.unused_data(session, store.files)
            artifacts = deletion.delete_runs(session, runs)
            for sweep in sweeps:
                sweep.discard(session)
            copies = set(garbage.unused_data(session, store.files)) - set(unused_before)
        folders = [f"{kind}/{run.uid}" for run in runs for kind in ("snapshots", "weights")]
        for path in (*(f"artifacts/{name}" for name in artifacts), *folders, *copies):
            store.files.remove(path)
        if local := store.local_copies:
            for path in copies:
                local.remove(path)
        for run in runs:
            store.plot(run).unlink(missing_ok=True)
        deleted_runs.delete_mirrored(store, mirrored, [sweep.name for sweep in sweeps])
    return [run.name for run in runs]


def collect(store: Store, dry_run: bool) -> dict[str, int]:
    """Returns the bytes of each kind. A running run is left alone: it keeps its own in bounds.

    So are MLflow's files, to which a registered version may point.
    """
    with store.database.in_use():
        store.mark_killed_runs()
        freed = Counter(dict.fromkeys(KINDS, 0))
        freed["free_pages"] = store.database.free_bytes()
        # No run starts or resumes during a write, so what is unneeded stays so until it is gone.
        with store.database.write() as session:
            for run in session.scalars(select(RunRow).where(RunRow.status != "running")).all():
                kept = garbage.needed_weights(session, run)
                freed["weights"] += weights.trim(session, run.id, kept, 0)[0]
            places = store.files, store.local_copies, Files(store.folder, "")
            for kind, files, path in garbage.unneeded_files(session, *places):
                freed[kind] += files.size(path)
                session.execute(select(1))  # a server ends a write that is silent for long
                if not dry_run:
                    files.remove(path)
            if dry_run:
                session.rollback()
        if not dry_run:
            store.database.compact()
    return dict(freed)


def _locked(
    store: Store, names: Sequence[str], locks: ExitStack
) -> tuple[list[RunRow], list[SweepStore]]:
    sweep_stores = SweepStore.all(store)
    sweeps = [sweep_stores[n] for n in names if n in sweep_stores and not store.has_run(n)]
    runs: dict[str, RunRow] = {}
    for sweep in sweeps:
        locks.enter_context(sweep.lock("claim"))
        if sweep.is_busy():
            raise InputError(f"The sweep {sweep.name!r} is running. Stop it first.")
        runs |= {run.name: run for run in sweep.runs().values()}
    for name in names:
        if name not in runs and name not in (sweep.name for sweep in sweeps):
            runs[name] = run = store.run(name)
            if owner := store.read(queries.sweep_of, run):
                raise InputError(
                    f"Run {name!r} belongs to the sweep {owner.name!r}, whose ranking needs "
                    "it. A sweep is deleted whole, by its name."
                )
    for run in runs.values():
        # A lock is an open file, and a sweep may have thousands of runs. Its claim holds those.
        with ExitStack() as briefly:
            held = briefly if run.trial_id else locks
            if not held.enter_context(store.lock(run.uid, LOCK_SECONDS)):
                raise InputError(f"Run {run.name!r} is running. Stop it first.")
    return list(runs.values()), sweeps
