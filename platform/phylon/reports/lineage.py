"""What each birth changed, in words, and what it gained."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.orm import Session

from phylon.interfaces.family import Row
from phylon.interfaces.genome import Change
from phylon.store import ancestry
from phylon.store.ancestry import Key, Relative

Family = Mapping[Key, Relative]
Gains = Mapping[Key, float | None]


def rows(session: Session, run_id: int, number: int) -> list[Row]:
    """An individual and all its ancestors, youngest first. The main parent is listed first."""
    found = ancestry.ancestry(session, run_id, number)
    made, gained = ancestry.changes(session, found), gains(found)
    listed = []
    for key, one in reversed(found.items()):
        parents = by_fitness(found, one)
        others = [found[parent].run for parent in parents.values() if parent[0] != key[0]]
        listed.append(
            {
                "run": one.run,
                "individual": one.number,
                "born": one.born,
                "operator": one.operator,
                "parents": {role: number for role, (_, number) in parents.items()},
                "parent_run": next(iter(others), None),
                "change": in_words(made[key]),
                "mutations": [{"kind": each.kind, "detail": each.detail} for each in made[key]],
                "fitness": one.fitness,
                "gain": gained.get(key),
                "params": one.params,
                "genome": one.genome,
            }
        )
    return listed


def by_fitness(found: Family, one: Relative) -> dict[str, Key]:
    """Its parents in `found`, the fittest first. That one is its main parent."""

    def order(link: tuple[str, Key]) -> tuple[bool, float, Key]:
        fitness = found[link[1]].fitness
        return fitness is None, -(fitness or 0), link[1]

    return dict(sorted(((r, key) for r, key in one.parents.items() if key in found), key=order))


def main_parent(found: Family, one: Relative) -> Key | None:
    return next(iter(by_fitness(found, one).values()), None)


def gains(found: Family) -> Gains:
    """Fitness less that of the main parent, or else of the nearest ancestor that was scored alike.

    A child that failed has None. One with nothing to compare with has no entry.
    """
    gained: dict[Key, float | None] = {}
    latest: dict[Key, dict[Any, float]] = {}  # up the main line, the last fitness on each scale
    for key, one in found.items():
        parent = main_parent(found, one)
        before = latest[parent] if parent else {}
        latest[key] = {} if one.fitness is None else before | {one.scale: one.fitness}
        if one.scale in before:
            gained[key] = None if one.fitness is None else one.fitness - before[one.scale]
    return gained


def in_words(changes: Sequence[Change]) -> str:
    """Each change by itself, but those to a node graph's connections added up."""
    parts, counts = [], Counter[tuple[str, str]]()
    for change in changes:
        if {"on", "off"} & change.detail.keys():
            counts["+", "node"] += change.kind in ("node", "split")
            counts["+", "connection"] += len(change.detail.get("on", ()))
            counts["-", "connection"] += len(change.detail.get("off", ()))
        else:
            parts.append(_of_one(change))
    totals = [f"{sign}{n} {noun}{'s' * (n > 1)}" for (sign, noun), n in counts.items() if n]
    return "; ".join(filter(None, [*parts, ", ".join(totals)]))


def _of_one(change: Change) -> str:
    match change.kind, change.detail:
        case "crossover", {"start": start, "stop": stop}:
            span = f"blocks {start} to {stop - 1}" if stop - start > 1 else f"block {start}"
            return f"{span} from inner"
        case "crossover", {"head": head, "tail": tail}:
            return f"the first {head} from outer, the last {tail} from inner"
        case "op", {"edge": [source, target], "from": old, "to": new}:
            return f"edge {source}-{target} from {old} to {new}"
        case "alter", {"position": at, "unit": unit}:
            return f"unit {at} is now {unit}"
        case kind, {"position": at, "unit": unit}:
            return f"{kind} {unit} at {at}"
        case "weights", {"count": count}:
            return f"{count} weight{'s' * (count > 1)} moved"
        case (("insert" | "delete") as kind, {"position": at, "block": block}):
            size = " {kernel}x{kernel} {depth}".format(**block) if "depth" in block else ""
            return f"{kind} {block['op']}{size} at {at}"
        case "deepen", {"position": at, "block": block}:
            return "deepen by {op} {kernel}x{kernel} {depth} after {at}".format(**block, at=at)
        case "skip", {"position": at, "source": source}:
            return f"skip from {source} to {at}"
        case "remove", {"positions": positions}:
            return f"remove {_blocks(positions)}"
        case kind, {"positions": positions, "from": old, "to": new}:
            return f"{kind} {'of ' * (kind == 'kernel')}{_blocks(positions)} from {old} to {new}"
        case "rewire", {"position": at, "to": sources}:
            read = " and ".join("the image" if each == -1 else str(each) for each in sources)
            return f"block {at} now reads {read}"
        case kind, {"position": at, "from": old, "to": new}:
            return f"{kind} of block {at} from {old} to {new}"
    return change.kind


def _blocks(positions: Sequence[int]) -> str:
    return f"block{'s' * (len(positions) > 1)} {', '.join(map(str, positions))}"
