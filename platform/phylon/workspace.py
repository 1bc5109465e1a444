"""Reading a workspace and using its runs."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from phylon import plugins
from phylon.engine.budget import PRUNING
from phylon.engine.trainer import Model, Row
from phylon.errors import InputError, unknown
from phylon.names import composed
from phylon.plan import PathLike, locate
from phylon.reports import tendency
from phylon.store import queries
from phylon.store.database import workspace_folder
from phylon.store.files import write_whole
from phylon.store.store import Store
from phylon.store.sweeps import Ledger
from phylon.tracking import ui

log = logging.getLogger("phylon")

LISTED = ("name", "status", "strategy", "generations", "seconds")


class Run:
    """One run. Get it from `evolve`, `resume` or `Workspace.run`. Each reading is up to date."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name
        self.workspace: Path = store.folder

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    def summary(self) -> Row:
        """Its status, champion, scores and settings."""
        self._store.mark_killed_runs()
        row = self._store.run(self.name)
        with self._store.database.read() as session:
            return queries.summary(session, row)

    def lineage(self, individual: int | None = None) -> list[Row]:
        """An individual, by default the champion, and all its ancestors, youngest first."""
        summary = self.summary()
        if individual is None:
            if summary["champion"] is None:
                raise InputError(f"Run {self.name!r} has no champion yet.")
            individual = summary["champion"]["individual"]
        if individual not in range(summary["individuals"]):
            raise InputError(
                f"Run {self.name!r} has {summary['individuals']} individuals, numbered from 0. "
                f"There is no individual {individual!r}."
            )
        with self._store.database.read() as session:
            return queries.ancestry(session, self._store.run(self.name).id, int(individual))

    def predict(self, inputs: Any) -> list[Row]:
        """A row for each input, with its `prediction` and the probability of each class."""
        return self._model().predict(_source(inputs))

    def score(self, data: Any) -> dict[str, float]:
        """The trained champion's metrics on labelled data: on its test split, if it has one."""
        source = _source(data)
        metrics = self._model().score(source)
        if isinstance(source, str) and source == self._store.run(self.name).data:
            log.warning(
                "This is the run's own data. Unless it comes with a test split, this score counts "
                "examples that the model was trained on."
            )
        return metrics

    def tendency(self) -> Row:
        """What a tendency study has found so far. `plot` is the path of its picture."""
        row = self._store.run(self.name)
        if row.strategy != "tendency":
            raise InputError(f"Run {self.name!r} is no tendency study: see `phylon tendency`.")
        with self._store.database.read() as session:
            found = tendency.report(session, row)
        plot = self.workspace / "reports" / f"{self.name}.png"
        write_whole(plot, tendency.plot(found))
        return found | {"plot": str(plot)}

    def _model(self) -> Model:
        row = self._store.run(self.name)
        with self._store.database.read() as session:
            finals = queries.finished_finals(session, row.id)
        if not finals:
            advice = (
                "It had no final training. `phylon train` gives its champion one."
                if row.settings["final_epochs"] == 0 or row.stop_reason == PRUNING
                else "It gets one when it finishes; if it was interrupted, use `phylon resume`."
            )
            raise InputError(f"Run {self.name!r} has no trained model. {advice}")
        _, result = finals[-1]
        artifact = self._store.artifacts.read(str(result.artifact))
        return plugins.trainer_named(row.trainer).load_model(artifact)


def _source(data: Any) -> Any:
    return locate(data) if isinstance(data, str | os.PathLike) else data


class Sweep:
    """One sweep. Get it from `sweep` or `Workspace.sweep`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.name: str = ledger.name
        self.workspace: Path = ledger.store.folder

    def __repr__(self) -> str:
        return f"Sweep({self.name!r})"

    def summary(self) -> Row:
        """Its trials in order of rank, its best run, and the importance of each axis."""
        from phylon.sweeps import ranking  # late, since it imports Optuna

        return ranking.summary(self._ledger)


class Workspace:
    """A folder of runs: `path`, or else PHYLON_WORKSPACE, or else `.phylon`.

    Opening one migrates its database to this version's schema.
    """

    def __init__(self, path: PathLike | None = None, *, create: bool = False) -> None:
        self.path: Path = workspace_folder(path)
        self._store = Store(self.path, create=create)
        self.schema: str = self._store.revision

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def run(self, name: str) -> Run:
        return Run(self._store, self._store.run(name).name)

    def sweep(self, name: str) -> Sweep:
        name, ledgers = composed(name), Ledger.all(self._store)
        if name not in ledgers:
            raise unknown("sweep", name, ledgers)
        return Sweep(ledgers[name])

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
                "test": summary["test"],
                "started_at": summary["started_at"],
            }
            for summary in summaries
        ]

    def sql(self, query: str) -> list[Row]:
        """Run one read-only statement. A repeated column name gets `_2`, `_3` and so on."""
        self._store.mark_killed_runs()
        columns, rows = self._store.database.query(query)
        seen: Counter[str] = Counter()
        names = []
        for column in columns:
            seen[column] += 1
            names.append(column if seen[column] == 1 else f"{column}_{seen[column]}")
        return [dict(zip(names, row, strict=True)) for row in rows]

    def ui(self, *, host: str = "127.0.0.1", port: int | None = None) -> None:
        """Print the link to the runs in the MLflow UI, and serve it until interrupted."""
        ui.serve(self._store, host, port)
