"""What each birth changed, in words, and what it gained."""

from typing import Any

from sqlalchemy.orm import Session

from phylon.config.genome_types import genome_type
from phylon.interfaces.family import Row
from phylon.interfaces.genome import Key
from phylon.store import ancestry
from phylon.store.models import RunRow

Gains = dict[Key, float | None]


def rows(session: Session, run_id: int, number: int) -> list[Row]:
    """An individual and all its ancestors, youngest first. The main parent is listed first."""
    family = session.get_one(RunRow, run_id).family
    records = ancestry.ancestry(session, run_id, number)
    changes, gained = ancestry.changes(session, records), gains(records)
    return [
        {
            "run": record.run,
            "individual": record.number,
            "born": record.born,
            "operator": record.operator,
            "parents": {role: number for role, (_, number) in record.parents.items()},
            "parent_run": next(
                (records[p].run for p in record.parents.values() if p[0] != key[0]), None
            ),
            "change": genome_type(record.kind, family).describe_changes(changes[key]),
            "mutations": [{"kind": each.kind, "detail": each.detail} for each in changes[key]],
            "fitness": record.fitness,
            "gain": gained.get(key),
            "params": record.params,
            "genome": record.genome,
        }
        for key, record in reversed(records.items())
    ]


def gains(records: ancestry.Records) -> Gains:
    """Fitness minus that of the nearest ancestor, by main parents, that has the same `scale`.

    A child that failed has None. One with nothing to compare with has no entry.
    """
    gained: Gains = {}
    latest: dict[Key, dict[Any, float]] = {}  # by scale, its own fitness or its nearest ancestor's
    for key, record in records.items():
        fitness, scale = record.fitness, record.scale
        before = latest[record.main_parent] if record.main_parent else {}
        latest[key] = {} if fitness is None else before | {scale: fitness}
        if scale in before:
            gained[key] = None if fitness is None else fitness - before[scale]
    return gained
