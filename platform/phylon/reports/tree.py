"""The family tree of a run, as data for the page's script, cut down to a size that stays usable."""

import json
from collections import defaultdict
from typing import Any

from sqlalchemy.orm import Session

from phylon.reports import lineage, node_changes
from phylon.reports.figures import thinned
from phylon.reports.lineage import Family, Gains
from phylon.store import ancestry
from phylon.store.ancestry import Key
from phylon.store.models import RunRow

MOST_DRAWN, MOST_IN_LINE = 3000, 1000
SPEC_BYTES = 8_000_000  # of JSON, which packs to under half
LONGEST_CHANGE = 400


def data(
    session: Session, run: RunRow, found: Family, gained: Gains, champion: Key | None
) -> dict[str, Any]:
    line, ancestors = _main_line(found, champion), _ancestors(found, champion)
    drawn = _drawn(found, line)
    ranks, made = _ranks(found), ancestry.changes(session, drawn)
    specs = _specs(session, [found[key].genome for key in drawn])
    graphs = {key for key in drawn if "nodes" in specs.get(found[key].genome, ())}
    nodes = node_changes.of(session, found, graphs) if graphs else {}

    def parents(key: Key) -> list[list[Any]]:
        links = lineage.by_fitness(found, found[key]) | found[key].parents
        return [
            [role, number, None if run_id == run.id else session.get_one(RunRow, run_id).name]
            for role, (run_id, number) in links.items()
        ]

    people = [
        {
            "number": one.number,
            "born": one.born,
            "rank": ranks[key],
            "operator": one.operator,
            "parents": parents(key),
            "change": lineage.in_words(made[key])[:LONGEST_CHANGE],
            "nodes": nodes.get(key),
            "fitness": one.fitness,
            "gain": gained.get(key),
            "params": one.params,
            "error": one.error and one.error[:LONGEST_CHANGE],
            "genome": one.genome,
            "ancestor": key in ancestors,
        }
        for key in sorted(drawn)
        if (one := found[key])
    ]
    return {
        "people": people,
        "champion": champion and champion[1],
        "line": sorted(number for _, number in set(line) & drawn.keys()),
        "specs": specs,
        "terminals": run.terminals,
    }


def _main_line(found: Family, key: Key | None) -> list[Key]:
    """The champion, its fitter parent, and so on."""
    line = []
    while key:
        line.append(key)
        key = lineage.main_parent(found, found[key])
    return line


def _ancestors(found: Family, champion: Key | None) -> set[Key]:
    ancestors = {champion} if champion else set()
    for key in sorted(found, reverse=True):
        if key in ancestors:
            ancestors.update(found[key].parents.values())
    return ancestors


def _drawn(found: Family, line: list[Key]) -> dict[Key, None]:
    """In order of importance: the main line with its parents, and then an even sample."""
    drawn: dict[Key, None] = {}
    for key in reversed(thinned(line[::-1], MOST_IN_LINE)):
        drawn |= dict.fromkeys([key, *lineage.by_fitness(found, found[key]).values()])
    rest = [key for key in found if key not in drawn]
    # By hash: every nth individual could fall on the same slot of each generation.
    rest.sort(key=lambda key: hash((key[1], 0.5)))
    return drawn | dict.fromkeys(rest[: max(0, MOST_DRAWN - len(drawn))])


def _ranks(found: Family) -> dict[Key, int]:
    """From 1, among those born together."""
    cohorts = defaultdict(list)
    for key, one in found.items():
        cohorts[one.born].append((one.fitness is None, -(one.fitness or 0), key))
    return {
        key: rank for own in cohorts.values() for rank, (*_, key) in enumerate(sorted(own), start=1)
    }


def _specs(session: Session, genomes: list[str]) -> dict[str, Any]:
    specs, room = {}, SPEC_BYTES
    for genome in dict.fromkeys(genomes):
        specs[genome] = ancestry.spec(session, genome)
        room -= len(json.dumps(specs[genome], separators=(",", ":")))
        if room < 0:
            break
    return specs
