"""The hidden nodes that each node graph gained and lost at its birth, for the page to draw."""

from collections.abc import Collection
from functools import lru_cache

from sqlalchemy.orm import Session

from phylon.genomes.nodes import replay
from phylon.genomes.nodes.genome import NodeGraph
from phylon.genomes.nodes.operators import spaced_ids
from phylon.genomes.nodes.replay import Ids, Replay
from phylon.interfaces.family import Row
from phylon.reports.lineage import Family
from phylon.store import ancestry
from phylon.store.ancestry import Key, Relative

BASE_ROLES = ("outer", "parent")
KEPT_GENOMES = 512  # a generation or two, which is where parents come from


def of(session: Session, found: Family, wanted: Collection[Key]) -> dict[Key, Row]:
    """The `role` of the parent that was changed, and the places of the `new` and `gone` nodes.

    One whose recorded changes do not lead to its genome has no entry.
    """

    @lru_cache(KEPT_GENOMES)
    def genome(name: str) -> NodeGraph:
        return NodeGraph.from_spec(ancestry.spec(session, name))

    people = _with_earlier_runs(session, found)
    line = _with_ancestors(people, wanted)
    changes = ancestry.changes(session, line)
    ids: dict[Key, list[Ids]] = {}  # all that the record allows
    result = {}
    for key in sorted(line):
        one, role = people[key], _base_role(people[key])
        child, replays = genome(one.genome), list[Replay | None]()
        if role:
            base = one.parents[role]
            parent, starts = genome(people[base].genome), ids[base]
            if base[0] != key[0]:  # it may have come without its weights
                starts = [*starts, spaced_ids(parent.hidden, parent.hidden)]
            replays = [replay.with_ids(parent, each, changes[key], child) for each in starts]
            if not any(replays):
                is_crossed = any(change.kind == "crossover" for change in changes[key])
                others = one.parents.values() if is_crossed else [base]
                room = max(genome(people[each].genome).hidden for each in others)
                replays = [replay.from_scratch(parent, room, changes[key], child)]
        valid = [each for each in replays if each]
        ids[key] = list(dict.fromkeys(each.ids for each in valid)) or replay.founder_ids(child)
        if valid and key in wanted:
            origins = valid[0].origins
            result[key] = {
                "role": role,
                "new": [place for place, origin in enumerate(origins) if origin is None],
                "gone": sorted(set(range(parent.hidden)).difference(origins)),
            }
    return result


def _base_role(one: Relative) -> str | None:
    """Of the parent to which its changes were made."""
    return next((role for role in (*BASE_ROLES, *one.parents) if role in one.parents), None)


def _with_earlier_runs(session: Session, found: Family) -> Family:
    people: dict[Key, Relative] = {}
    for one in found.values():
        for parent in one.parents.values():
            if parent not in found and parent not in people:
                people |= ancestry.ancestry(session, *parent)
    return people | dict(found)


def _with_ancestors(people: Family, wanted: Collection[Key]) -> set[Key]:
    line = set(wanted)
    for key in sorted(people, reverse=True):
        if key in line and (role := _base_role(people[key])):
            line.add(people[key].parents[role])
    return line
