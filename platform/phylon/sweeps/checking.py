"""Checking a whole sweep, against its data and its earlier self, before anything is stored."""

import logging
from uuid import uuid4

from phylon import plugins
from phylon.errors import InputError, unknown
from phylon.genomes.base import digest
from phylon.plan import Plan
from phylon.store.models import SweepRow
from phylon.sweeps.axes import label
from phylon.sweeps.space import Space

log = logging.getLogger("phylon")

ANEW = "Put it back, or give the sweep a new name: runs that are the same come from the cache."


def checked(space: Space) -> SweepRow:
    """Every point's settings are checked, and the data is read once for each way to read it."""
    definition = space.definition
    reading = ("valid", "test", *plugins.trainer_named(space.trainer).reading_settings)
    cases = {}
    for point in space.probes():
        way = digest({name: value for name, value in point.params.items() if name in reading})
        cases[way, point.params.get("strategy")] = space.settings(point.params)

    datasets, objectives, held_out = {}, [], set()
    for (way, _), settings in cases.items():
        plan = Plan.make(space.trainer, definition.data, settings)
        if plan.strategy.command != "evolve":
            raise InputError(f"{plan.settings.strategy} is no search, so it cannot be swept.")
        datasets[way] = plan.trainer.dataset.fingerprint
        objectives.append(plan.trainer.objectives)
        held_out.add(digest(plan.trainer.dataset.split.get("valid")))
    if any(each != objectives[0] for each in objectives):
        raise InputError("Some points classify and some regress, so no one score can rank them.")
    if len(held_out) > 1:
        log.warning("The points have different validation data, so their scores compare poorly.")
    metric = definition.metric or next(iter(objectives[0]))
    if metric not in objectives[0]:
        raise unknown("metric for this data:", metric, objectives[0])
    return SweepRow(
        uid=uuid4().hex,
        name=definition.name,
        trainer=space.trainer,
        definition=definition.model_dump(mode="json"),
        datasets=datasets,
        metric=metric,
        direction="maximize" if objectives[0][metric] else "minimize",
    )


def refuse_changes(then: SweepRow, now: SweepRow) -> None:
    """Values, seeds and the sampler may change. Anything else would make old scores mislead."""

    def fixed(row: SweepRow) -> dict[str, object]:
        axes = ", ".join(sorted(row.definition["space"])) or "none"
        own = {"data": row.definition["data"], "metric": row.metric, "the axes": axes}
        return {**own, **row.definition["settings"]}

    old, new = fixed(then), fixed(now)
    for key in old | new:
        if old.get(key) != new.get(key):
            was, found = (label(each.get(key, "unset")) for each in (old, new))
            raise InputError(
                f"The sweep {then.name!r} has trials with {key} = {was}, and the file now has "
                f"{found}. {ANEW}"
            )
    if any(now.datasets.get(way, found) != found for way, found in then.datasets.items()):
        raise InputError(
            f"The data of the sweep {then.name!r} has changed: {then.definition['data']}. {ANEW}"
        )
