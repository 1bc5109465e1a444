"""A table's rows in their splits: as a run stored them, or else drawn so that no score leaks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phylon.errors import InputError
from phylon.interfaces.data_source import UNUSED, Sources, Stored
from phylon.utils.logs import log
from phylon_trainers.data.tables import copies, splits, values
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.copies import Copies
from phylon_trainers.data.tables.formats.frames import CURVES
from phylon_trainers.data.tables.kinds import Kinds

HELD_OUT = ("test", "valid")
NOTHING_NEW = {
    "test": "An ancestor has learned from every row that could be held out, so this run has no "
    "test split. Add new rows, or name some with --test.",
    "valid": "An ancestor has trained on every row that is left, so this run validates on its "
    "training rows. Add new rows, or name some with --valid.",
}

Parts = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Partition:
    """The line numbers in each split, and a note on them for the user."""

    lines: Mapping[str, pd.Index]
    overlap: int = 0
    note: str = ""


def restored(parsed: pd.DataFrame, stored: Stored, given: Sources) -> Partition:
    listed = [split for split in (*HELD_OUT, UNUSED["train"]) if split in stored.split]
    own = [split for split in listed if not getattr(given, split, None)]
    lines = {split: parsed.index.intersection(stored.split[split]) for split in own}
    rest = parsed.index.difference([line for split in own for line in stored.split[split]])
    return Partition({"train": rest, **{s: lines[s] for s in HELD_OUT if s in lines}})


def drawn(
    parsed: pd.DataFrame, targets: Sequence[str], is_class: bool, given: Sources, kinds: Kinds
) -> Partition:
    if given.data in CURVES:
        return Partition({"train": parsed.index})
    settings, seen = kinds.settings, given.history.seen
    found = Copies.among(parsed, targets)
    whole = splitter(parsed, targets, is_class, kinds, found)
    hashes = copies.hashes(parsed, targets) if seen else whole.order
    trained = found.known([each.train for each in seen], hashes, whole.order)
    learned = found.known([each.train + each.valid for each in seen], hashes, whole.order)
    excluded = {"test": learned, "valid": trained}
    fractions = {"test": settings.test_fraction, "valid": settings.valid_fraction}
    fractions = {s: share for s, share in fractions.items() if share and not getattr(given, s)}
    parts = whole.split(fractions, excluded)
    for split in fractions:
        if parts[split].any():
            continue
        if not excluded[split].any():
            by = settings.group_by or settings.time_by
            what = f"values of {by!r}" if by else "different rows for each class or in all"
            raise InputError(f"{kinds.table.where}: too few {what} to split off a {split} set.")
        log.warning(NOTHING_NEW[split])
        del parts[split]
    lines = {split: parsed.index[rows] for split, rows in parts.items()}
    unused = len(parsed) - sum(map(len, lines.values()))
    return Partition(lines, int(learned.sum()), _note(found, unused))


def splitter(
    parsed: pd.DataFrame, targets: Sequence[str], is_class: bool, kinds: Kinds, found: Copies
) -> splits.Splitter:
    groups = groups_of(parsed, kinds)
    return splits.Splitter(
        splits.order(parsed, groups, kinds.settings.split_seed),
        found.units if groups is None else splits.joined(pd.factorize(groups)[0], found.units),
        splits.strata(parsed[targets[0]], is_class) if groups is None else found.units * 0,
        _times(parsed, kinds),
        found.units,
    )


def placed(parsed: pd.DataFrame, partition: Partition, kinds: Kinds) -> Parts:
    """Each split's rows, in an order that their values decide."""
    order = splits.order(parsed, groups_of(parsed, kinds), kinds.settings.split_seed)
    lines = parsed.index[np.argsort(order, kind="stable")]
    return {split: parsed.loc[lines[lines.isin(own)]] for split, own in partition.lines.items()}


def without_learned(
    test: pd.DataFrame, train: pd.DataFrame, targets: Sequence[str], given: Sources
) -> pd.DataFrame:
    """A test file of the user's, without the rows that an ancestor has learned from."""
    if stored := given.history.stored:
        return test[~test.index.isin(stored.split.get(UNUSED["test"], ()))]
    seen = [each.train + each.valid for each in given.history.seen]
    if not seen or (found := Copies.among(train, targets)).is_by_chance:
        return test
    rows = copies.hashes(test, targets)
    is_known = found.known(seen, rows, rows)
    if is_known.all():
        raise InputError(f"An ancestor has learned from every row of {given.test}. Name new ones.")
    if is_known.any():
        message = "Left out %d of the %d rows of %s: an ancestor has learned from them."
        log.warning(message, is_known.sum(), len(test), given.test)
    return test[~is_known]


def check_given(parts: Parts, targets: Sequence[str]) -> None:
    """Rows repeat by chance, but a split that is entirely within another was given twice."""
    hashes = {split: copies.hashes(rows, targets) for split, rows in parts.items()}
    for split in (each for each in HELD_OUT if each in parts):
        own = hashes[split]
        repeats = int(np.isin(own, np.concatenate([hashes[o] for o in hashes if o != split])).sum())
        if repeats == len(own) and len(np.unique(own)) > len(own) / 2:
            raise InputError(f"Every {split} row is in another split too. Give it rows of its own.")
        if repeats:
            log.warning("%d of the %d %s rows are in another split too.", repeats, len(own), split)


def _note(found: Copies, unused: int) -> str:
    if found.is_by_chance:
        return (
            "the inputs have few different values, so equal rows count as separate cases, "
            "and may be in different splits"
        )
    notes = {
        f"copies share a split ({found.count:,} with the same inputs as another)": found.count,
        f"{unused:,} held-out rows that the network would know are in no split": unused,
    }
    return "; ".join(note for note, count in notes.items() if count)


def groups_of(parsed: pd.DataFrame, kinds: Kinds) -> pd.Series | None:
    if not kinds.settings.group_by:
        return None
    name = kinds.table.column(kinds.settings.group_by)
    column = kinds.category(name).updated(not_missing=tuple(values.MAYBE_MISSING))
    return _values_to_split_by(column, parsed.index, kinds)


def _times(parsed: pd.DataFrame, kinds: Kinds) -> np.ndarray | None:
    if not kinds.settings.time_by:
        return np.asarray(parsed.index, float) if kinds.settings.split_by_order else None
    column = kinds.column(name := kinds.table.column(kinds.settings.time_by))
    if column.kind == "category":
        raise InputError(f"time_by: expected dates or numbers in {name!r}, found text.")
    return np.asarray(_values_to_split_by(column, parsed.index, kinds))


def _values_to_split_by(column: Column, rows: pd.Index, kinds: Kinds) -> pd.Series:
    by = column.parse(kinds.table.cells[column.name][rows], kinds.decimal, kinds.table.where)
    if by.isna().any():
        row = by.isna().idxmax()
        raise InputError(f"Row {row} has no {column.name!r}, by which rows are split.")
    return by
