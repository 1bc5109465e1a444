"""The plans of a sweep's runs, which all read the data as its first runs did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from phylon.config import plugins
from phylon.config.plan import Plan
from phylon.errors import InputError
from phylon.interfaces.data_source import History
from phylon.interfaces.executor import Ask
from phylon.store.models import RunRow
from phylon.store.moved_paths import relocated
from phylon.store.sweep_store import SweepStore
from phylon.sweeps.space import Space
from phylon.utils.hashing import digest


@dataclass(frozen=True)
class Planner:
    space: Space
    ask: Ask
    workspace: Path
    sweep_store: SweepStore | None  # of the sweep that this one continues

    def plan(self, params: Mapping[str, Any], **more: Any) -> Plan:
        """A later Phylon may read the same file otherwise, and its scores would not compare."""
        space = self.space
        arguments = (space.family, space.definition.data, space.settings(params) | more)
        make = partial(Plan.make, *arguments, ask=self.ask, workspace=self.workspace)
        run = self._earlier_run(params)
        try:
            plan = make()
            if run is None or plan.dataset.fingerprint == run.dataset:
                return plan
        except InputError:
            if run is None:
                raise
        assert self.sweep_store
        stored = self.sweep_store.store.stored_reading(run)
        return make(history=History(stored=stored))

    def to_check(self) -> Iterator[tuple[str, Plan]]:
        """One for each strategy, and each way to read the data."""
        points = self.space.to_check()
        cases = {(self._way(p.params), p.params.get("strategy")): p.params for p in points}
        for (way, _), params in cases.items():
            yield way, self.plan(params)

    def _way(self, settings: Mapping[str, Any]) -> str:
        own = plugins.family_named(self.space.family).reading_settings
        reading = ("valid", "test", "fitness", *own)
        return digest({name: value for name, value in settings.items() if name in reading})

    def _earlier_run(self, params: Mapping[str, Any]) -> RunRow | None:
        """One of the sweep that has read the data as this point should."""
        if self.sweep_store is None:
            return None
        sweep, now = self.sweep_store.sweep(), self.space.definition.model_dump(mode="json")
        then = relocated(sweep.definition, sweep.home, self.sweep_store.store.folder)
        if then["data"] != now["data"] or self._way(then["settings"]) != self._way(now["settings"]):
            return None
        fingerprint = sweep.datasets.get(self._way(params))
        # Several ways that all gave the same data differ in what does not change it, such as a cap.
        if len(sweep.datasets) > 1 and len(known := set(sweep.datasets.values())) == 1:
            fingerprint = known.pop()
        return next((r for r in self.sweep_store.runs().values() if r.dataset == fingerprint), None)
