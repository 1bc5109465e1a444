"""Going on with a run whose jobs have other keys than when it started, as after an upgrade."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from phylon.engine.evaluator import Evaluator
from phylon.interfaces.jobs import Evaluation, Job, Runner
from phylon.store.checkpoints import Checkpoints
from phylon.utils.hashing import digest

UNRECORDED_VERSION = 2  # of the families, in the runs that did not record it


@dataclass
class EarlierResults:
    """What the run's members were given under the old keys.

    A survivor asks for its job in each generation. Computed again, it would count as a new
    evaluation, and a search with a limit on those would end early.
    """

    evaluator: Evaluator
    checkpoints: Checkpoints
    runner: Runner  # of the search

    def __post_init__(self) -> None:
        self._identity = str(self.checkpoints.run_store.row().environment["jobs"])
        self._has_changed = self._identity != digest(self.runner.identity())

    def find(self, jobs: Sequence[Job]) -> list[Evaluation | None]:
        if not self._has_changed:
            return [None] * len(jobs)
        by_key = self.evaluator.cached(self.runner, jobs, self._identity)
        found = [by_key[key] for key in self.evaluator.keys(self.runner, jobs, self._identity)]
        foreign = {each.id for each in self.checkpoints.uncounted([e for e in found if e])}
        return [None if each is None or each.id in foreign else each for each in found]


def has_other_versions(then: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether jobs may give other results in the environment `now` than they did `then`."""
    if "versions" in then:
        return bool(then["jobs"] != now["jobs"])
    # Its keys were made in another way, so they differ even where no result does.
    stored = {**then["packages"], "trainer": UNRECORDED_VERSION}
    return any(_public(stored.get(name)) != _public(own) for name, own in now["versions"].items())


def _public(version: object) -> str:
    """torch names its build after a `+`, and its package may not."""
    return str(version).partition("+")[0]
