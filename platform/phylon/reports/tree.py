"""The family tree of a run, as data for the page's script, cut down to a size that stays usable."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from sqlalchemy.orm import Session

from phylon.config.genome_types import genome_type
from phylon.interfaces.family import Row
from phylon.interfaces.genome import BirthRecord, Genome, Key, Node
from phylon.reports.figures import thinned
from phylon.reports.lineage import Gains
from phylon.store import ancestry
from phylon.store.ancestry import IndividualRecord, Records
from phylon.store.models import RunRow

MOST_DRAWN, MOST_IN_LINE = 3000, 1000
SPEC_BYTES = 8_000_000  # genomes are drawn until their specs add up to this
LONGEST_CHANGE = 400
CACHED_GENOMES = 512  # a generation or two, which is where parents come from


def data(
    session: Session, run: RunRow, records: Records, gained: Gains, champion: Key | None
) -> Row:
    roots = [champion] if champion else []
    ancestors = _ancestors(roots, {key: each.parents.values() for key, each in records.items()})
    line = sorted(_ancestors(roots, {key: [each.main_parent] for key, each in records.items()}))
    drawn = _drawn(records, line)
    ranks, changes = _ranks(records), ancestry.changes(session, drawn)
    genome_class = genome_type(records[drawn[0]].kind, run.family)
    drawings = _drawings(session, run, genome_class, [records[key].genome for key in drawn])
    wanted = [key for key in drawn if records[key].genome in drawings["drawings"]]
    nodes = genome_class.changed_nodes(_births(session, genome_class, records, wanted))
    individuals = [
        {
            "number": record.number,
            "born": record.born,
            "rank": ranks[key],
            "operator": record.operator,
            "parents": [
                [role, number, None if run_id == run.id else session.get_one(RunRow, run_id).name]
                for role, (run_id, number) in record.parents.items()
            ],
            "change": genome_class.describe_changes(changes[key])[:LONGEST_CHANGE],
            "nodes": [_roles(record)[0], *nodes[key]] if key in nodes else None,
            "fitness": record.fitness,
            "gain": gained.get(key),
            "params": record.params,
            "error": record.error and record.error[:LONGEST_CHANGE],
            "genome": record.genome,
            "ancestor": key in ancestors,
        }
        for key in sorted(drawn)
        if (record := records[key])
    ]
    return drawings | {
        "individuals": individuals,
        "champion": champion and champion[1],
        "line": sorted(number for _, number in set(line).intersection(drawn)),
    }


def _ancestors(keys: Iterable[Key], parents: Mapping[Key, Iterable[Key | None]]) -> set[Key]:
    """`keys`, and all that can be reached from them through `parents`."""
    found = set(keys)
    for key in sorted(parents, reverse=True):
        if key in found:
            found.update(filter(None, parents[key]))
    return found


def _drawn(records: Records, line: list[Key]) -> list[Key]:
    """In order of importance: the champion's line with its parents, and then an even sample."""
    drawn: dict[Key, None] = {}
    for key in reversed(thinned(line, MOST_IN_LINE)):
        drawn |= dict.fromkeys(k for k in (key, *records[key].parents.values()) if k in records)
    # By hash: every nth individual could fall on the same slot of each generation.
    rest = sorted((key for key in records if key not in drawn), key=lambda key: hash((key[1], 0.5)))
    return [*drawn, *rest[: max(0, MOST_DRAWN - len(drawn))]]


def _ranks(records: Records) -> dict[Key, int]:
    """From 1, among those born in the same generation."""
    counts, ranks = Counter[int](), {}
    for key in sorted(records, key=lambda key: ancestry.fittest_first(records, key)):
        counts[records[key].born] += 1
        ranks[key] = counts[records[key].born]
    return ranks


def _drawings(session: Session, run: RunRow, genome_class: type[Genome], hashes: list[str]) -> Row:
    """Each genome's nodes, or else its text. Nodes that look alike share one entry of `styles`."""
    drawings: Row = {}
    styles: dict[Node, int] = {}
    room = SPEC_BYTES
    for name in dict.fromkeys(hashes):
        genome = genome_class.from_spec(spec := ancestry.spec(session, name))
        if nodes := genome.drawing(run.terminals):
            own = [styles.setdefault(node._replace(sources=()), len(styles)) for node in nodes]
            drawings[name] = own, [list(node.sources) for node in nodes]
        else:
            drawings[name] = "\n".join(genome.describe())
        if (room := room - len(json.dumps(spec, separators=(",", ":")))) < 0:
            break
    return {"drawings": drawings, "styles": [style._asdict() for style in styles]}


def _births(
    session: Session, genome_class: type[Genome], records: Records, wanted: list[Key]
) -> Iterator[BirthRecord]:
    """Those of `wanted` and their ancestors, in any run. They are read only on demand."""

    @lru_cache(CACHED_GENOMES)
    def genome(name: str) -> Genome:
        return genome_class.from_spec(ancestry.spec(session, name))

    known = dict(records)
    for record in records.values():
        for parent in record.parents.values():
            if parent not in known:
                known |= ancestry.ancestry(session, *parent)
    parents = {key: [each.parents[role] for role in _roles(each)] for key, each in known.items()}
    keys = sorted(_ancestors(wanted, {key: own[:1] for key, own in parents.items()}))
    changes = ancestry.changes(session, keys)
    for key in keys:
        genomes = {parent: genome(known[parent].genome) for parent in parents[key]}
        yield key, genome(known[key].genome), genomes, changes[key]


def _roles(record: IndividualRecord) -> list[str]:
    """The roles of its parents, starting with the one to which its changes were made."""
    return sorted(record.parents, key=lambda role: (role != "outer", role != "parent", role))
