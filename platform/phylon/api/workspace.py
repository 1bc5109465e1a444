"""A workspace, and the sweeps in it."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from phylon.api import maintenance, output_files
from phylon.api.run import Run, located
from phylon.config.plan import PathLike
from phylon.errors import InputError, unknown
from phylon.interfaces.family import Row
from phylon.reports import comparison
from phylon.store import queries
from phylon.store.location import workspace_folder
from phylon.store.store import Store
from phylon.store.sweep_store import SweepStore
from phylon.tracking import folders, ui
from phylon.utils.names import composed

if TYPE_CHECKING:
    import pandas

LISTED = ("name", "status", "strategy", "generations", "seconds")


class Sweep:
    """One sweep. Get it from `sweep` or `Workspace.sweep`."""

    def __init__(self, sweep_store: SweepStore) -> None:
        self._sweep_store = sweep_store
        self.name: str = sweep_store.name
        self.workspace: Path = sweep_store.store.folder

    def __repr__(self) -> str:
        return f"Sweep({self.name!r})"

    def summary(self) -> Row:
        """Its trials in order of rank, its best run, and the importance of each axis."""
        from phylon.sweeps import ranking  # late, since it imports Optuna

        self._sweep_store.store.mark_killed_runs()
        return ranking.summary(self._sweep_store)

    def table(self) -> "pandas.DataFrame":
        """A row for each trial, in order of rank, with a column for each swept setting."""
        import pandas

        trials = self.summary()["trials"]
        settings = pandas.DataFrame([trial.pop("settings") for trial in trials])
        results = pandas.DataFrame(trials)
        return settings.rename(columns={name: f"{name}_setting" for name in results}).join(results)

    def report(self, output: PathLike | None = None, *, force: bool = False) -> Path:
        """Write the HTML page that compares its trials, and return the path."""
        page = comparison.of_sweep(self._sweep_store, self.summary()).to_bytes()
        return output_files.write_report(output, self.name, page, [self._sweep_store.uid], force)


class Workspace:
    """A folder of runs: `path`, or else PHYLON_WORKSPACE, or else `.phylon`.

    Opening one migrates a SQLite database to this version's schema. PostgreSQL needs `upgrade`.
    """

    def __init__(
        self, path: PathLike | None = None, *, create: bool = False, upgrade: bool = False
    ) -> None:
        self.path: Path = workspace_folder(path)
        self._store = Store(self.path, create=create, upgrade=upgrade)
        self.schema: str = self._store.revision
        folders.follow_move(self._store)

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def run(self, name: str) -> Run:
        return Run(self._store, self._store.run(name).name)

    def sweep(self, name: str) -> Sweep:
        name, sweep_stores = composed(name), SweepStore.all(self._store)
        if name not in sweep_stores:
            raise unknown("sweep", name, sweep_stores)
        return Sweep(sweep_stores[name])

    def runs(self) -> list[Row]:
        """A row for each run, oldest first."""
        self._store.mark_killed_runs()
        with self._store.database.read() as session:
            summaries = [queries.summary(session, row) for row in self._store.runs()]
        return [
            {column: summary[column] for column in LISTED}
            | {
                "fitness": (summary["champion"] or {}).get("fitness"),
                "params": (summary["champion"] or {}).get("params"),
                "test": None if summary["model_is_outdated"] else summary["test"],
                "started_at": summary["started_at"],
            }
            for summary in summaries
        ]

    def sql(self, query: str) -> list[Row]:
        """Run one read-only statement. A repeated column name gets `_2`, `_3` and so on."""
        return list(self.iter_sql(query))

    def iter_sql(self, query: str) -> Generator[Row]:
        """The rows of `sql` one by one, in little memory. The query ends when this is closed."""
        self._store.mark_killed_runs()
        return self._store.database.query(query)

    def report(
        self, *runs: Run | Sweep | str, output: PathLike | None = None, force: bool = False
    ) -> Path:
        """Write the HTML page of a run or a sweep, or one that compares several runs.

        Without `force`, it replaces only an unedited page about the same runs or sweep.
        """
        names = self._names(runs)
        if not names:
            raise InputError("Expected the name of a run or a sweep, or of several runs.")
        if len(names) == 1:
            is_sweep = self._store.has_sweep(names[0]) and not self._store.has_run(names[0])
            return (self.sweep if is_sweep else self.run)(names[0]).report(output, force=force)
        self._store.mark_killed_runs()
        rows = [*map(self._store.run, names)]
        page = self._store.read(comparison.of_runs, rows).to_bytes()
        uids = [row.uid for row in rows]
        return output_files.write_report(output, "comparison", page, uids, force)

    def delete(self, *runs: Run | Sweep | str, dry_run: bool = False) -> list[str]:
        """Delete runs, and sweeps with their runs: all or none. Returns the runs' names."""
        return maintenance.delete(self._store, self._names(runs), dry_run)

    def gc(self, *, dry_run: bool = False) -> dict[str, int]:
        """Delete what no champion or resumable run needs. Returns the bytes freed, by kind."""
        return maintenance.collect(self._store, dry_run)

    def ui(self, *, host: str = "127.0.0.1", port: int | None = None) -> None:
        """Print the link to the runs in the MLflow UI, and serve it until interrupted."""
        ui.serve(self._store, host, port)

    def _names(self, runs: Sequence[Run | Sweep | str]) -> list[str]:
        names = (
            each.name if isinstance(each, Sweep) else located(each, self.path)[1] for each in runs
        )
        return list(dict.fromkeys(map(composed, names)))
