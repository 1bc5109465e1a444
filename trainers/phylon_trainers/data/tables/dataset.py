"""A run's table: its target and task, the columns that are used, and three splits."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.interfaces.data_source import UNUSED, Dataset, DataSource, Sources, Stored
from phylon_trainers.data.tables import (
    copies,
    description,
    inputs,
    level_means,
    numerals,
    partition,
    screening,
    sources,
    targets,
    warm_start,
)
from phylon_trainers.data.tables.formats.frames import CURVES
from phylon_trainers.data.tables.kinds import Kinds
from phylon_trainers.data.tables.limits import MAX_CELLS
from phylon_trainers.data.tables.partition import Partition, Parts
from phylon_trainers.data.tables.schema import Schema, layout_of, with_targets
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.data.tables.splits import Splitter, joined
from phylon_trainers.data.tables.table import Table

MAX_FEATURES = 4000


@dataclass(frozen=True)
class TableData:
    schema: Schema
    splits: Mapping[str, tuple[NDArray[np.float32], NDArray[np.float32]]]
    dataset: Dataset
    rows: Parts  # as they were parsed. A split that is only the training rows again is left out
    kinds: Kinds
    test_groups: NDArray[Any] | None  # equal for test rows that are copies, or in one group

    def splitter(self) -> Splitter:
        """For folds of the training rows, which keep together what the splits do."""
        train, targets = self.rows["train"], self.schema.target_names
        found = copies.Copies.among(train, targets)
        return partition.splitter(train, targets, bool(self.schema.classes), self.kinds, found)


@dataclass(frozen=True)
class Reading:
    """`parsed` has the rows that have a target, and in it the targets come before the inputs."""

    schema: Schema
    parsed: pd.DataFrame
    partition: Partition
    left_out: Mapping[str, str] = field(default_factory=dict)


class TableSource(DataSource):
    reads = sources.READS
    to_file = staticmethod(sources.to_parquet)
    basis: dict[str, Any]

    def __init__(self, given: Sources, settings: TableSettings) -> None:
        self.table = read(given, settings)
        self.dataset, self.basis = self.table.dataset, warm_start.of(self.table.schema, settings)

    @classmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        return sources.is_table(source)


def read(given: Sources, settings: TableSettings) -> TableData:
    table = sources.read(given.data, settings)
    if given.history.stored:
        return _as_stored(table, given.history.stored, given, settings)
    reading = _as_the_ancestor if given.history.basis else _from_scratch
    return _encoded(table, reading(table, given, settings), given, settings)


def fingerprint(features: NDArray[np.float32], wanted: NDArray[np.float32]) -> str:
    hashed = hashlib.sha256(str(features.shape).encode())
    hashed.update(features.data)
    hashed.update(wanted.data)
    return hashed.hexdigest()[:32]


def kinds_in(source: str | None, schema: Schema, kinds: Kinds) -> Kinds:
    """For the columns that the schema leaves out, in a file that may be given for a split."""
    if not source:
        return kinds
    file = schema.file.model_copy(update={"header": schema.has_header})
    return replace(kinds, table=schema.aligned(sources.read(source, file, is_later=True)))


def _encoded(table: Table, found: Reading, given: Sources, settings: TableSettings) -> TableData:
    schema, parsed = found.schema, found.parsed
    _check_size(schema, len(parsed), table.where)

    kinds = Kinds(table, settings, schema.decimal)
    parts = partition.placed(parsed, found.partition, kinds)
    unused = parsed.index.difference(np.concatenate([rows.index for rows in parts.values()]))
    if given.data in CURVES:
        parts = dict.fromkeys(("train", "valid", "test"), parsed)
    parts, unused_test = _with_given_files(parts, schema, given)
    held_out = {s: sorted(parts[s].index.tolist()) for s in sorted(parts) if s != "train"}
    others = {UNUSED["train"]: unused, UNUSED["test"]: unused_test}
    held_out |= {name: list(map(int, lines)) for name, lines in others.items() if len(lines)}

    encoded = {}
    for split, rows in parts.items():
        features = level_means.training_features if split == "train" else Schema.features
        encoded[split] = features(schema, rows), schema.wanted(rows)
    encoded.setdefault("valid", encoded["train"])
    text = description.sizes(parts, len(table) - len(parsed), given, settings)
    text += description.details(schema, found.left_out, found.partition.note)
    hashes = copies.hashes(parts["train"], schema.target_names)
    valid = copies.hashes(parts["valid"], schema.target_names) if "valid" in parts else hashes[:0]
    overlap = found.partition.overlap + len(unused_test)
    prints = {split: fingerprint(*pair) for split, pair in encoded.items()}
    outputs = [str(name) for name in schema.classes or schema.target_names]
    terminals = {"inputs": schema.feature_names, "outputs": outputs}
    seen = copies.as_seen(hashes, valid)
    dataset = Dataset(text, prints, held_out, terminals, seen, overlap)
    groups = _groups(parts["test"], given.test, schema, kinds) if "test" in parts else None
    return TableData(schema, encoded, dataset, parts, kinds, groups)


def _groups(test: pd.DataFrame, source: str | None, schema: Schema, kinds: Kinds) -> NDArray[Any]:
    units = copies.Copies.among(test, schema.target_names).units
    if kinds.settings.group_by:
        with suppress(InputError):  # a file that is given for the test need not have the groups
            named = partition.groups_of(test, kinds_in(source, schema, kinds))
            units = joined(pd.factorize(named)[0], units)
    return units


def _with_given_files(parts: Parts, schema: Schema, given: Sources) -> tuple[Parts, Sequence[int]]:
    """The splits with the rows of --valid and --test, and the unused lines of --test."""
    files = {"valid": given.valid, "test": given.test}
    read = {split: schema.read(source, labelled=True) for split, source in files.items() if source}
    unused = []
    if "test" in read:
        new = partition.without_learned(read["test"], parts["train"], schema.target_names, given)
        read["test"], unused = new, read["test"].index.difference(new.index)
    if read and not given.history.stored:
        partition.check_given(parts | read, schema.target_names)
    return parts | read, unused


def _from_scratch(table: Table, given: Sources, settings: TableSettings) -> Reading:
    cells = [own for _, own in table.cells.drop(columns=table.columns(settings.drop)).items()]
    decimal = settings.decimal or numerals.decimal_mark(cells, table.where, None, table.separator)
    kinds = Kinds(table, settings, decimal)
    wanted, columns = targets.read(kinds)
    found = inputs.read(kinds, columns)
    parsed = with_targets(pd.DataFrame(columns | found.parsed), wanted, table.where)
    usable = parsed.drop(targets.extreme_rows(parsed, wanted, kinds))
    labels = targets.labels(usable, wanted, kinds)
    is_class = not labels and targets.is_classification(usable, wanted, kinds)
    lines = partition.drawn(usable, list(columns), is_class, given, kinds)

    train = partition.placed(parsed, lines, kinds)["train"]
    classes = targets.classes(table, wanted[0], usable[wanted[0].name]) if is_class else {}
    if not is_class and not labels:
        wanted = tuple(t.fitted(train[t.name], settings.scaling, is_input=False) for t in wanted)
    schema = Schema(
        **layout_of(table, settings),
        decimal=decimal,
        inputs=tuple(each.fitted(train[each.name], settings.scaling) for each in found.columns),
        targets=wanted,
        classes=tuple(classes.values()),
        class_keys=tuple(classes),
        labels=labels,
    )
    schema = level_means.fitted(schema, train)
    _check_size(schema, len(parsed), table.where)
    if unneeded := screening.unneeded(schema, train, set(table.columns(settings.keep))):
        used = tuple(column for column in schema.inputs if column.name not in unneeded)
        schema, parsed = schema.model_copy(update={"inputs": used}), parsed.drop(columns=unneeded)
        schema = level_means.fitted(schema, train)
        found.left_out |= dict.fromkeys(unneeded, "no effect found in so few rows")
    return Reading(schema, parsed, lines, found.left_out)


def _as_the_ancestor(table: Table, given: Sources, settings: TableSettings) -> Reading:
    assert given.history.basis
    schema, parsed = warm_start.adopt(given.history.basis, table, settings)
    kinds = Kinds(table, settings, schema.decimal)
    numbers = schema.targets if schema.output == "linear" else ()
    usable = parsed.drop(targets.extreme_rows(parsed, numbers, kinds))
    lines = partition.drawn(usable, schema.target_names, bool(schema.classes), given, kinds)
    train = partition.placed(parsed, lines, kinds)["train"]
    schema = level_means.fitted(schema.extended(train), train)
    schema.warn_of_unseen(train, table.where)
    return Reading(schema, parsed, lines, dict.fromkeys(schema.unused, "as in the first run"))


def _as_stored(table: Table, stored: Stored, given: Sources, settings: TableSettings) -> TableData:
    """Split by the stored lines or else, since the rows may have been sorted, by drawing again.

    If neither gives the stored fingerprints, the data has changed, and the caller refuses it.
    """
    assert stored.basis
    schema = Schema.model_validate(stored.basis["schema"])
    parsed = schema.parse(schema.aligned(table), labelled=True)
    left_out = dict.fromkeys(schema.unused, "as at the start")

    def encoded(lines: Partition) -> TableData:
        return _encoded(table, Reading(schema, parsed, lines, left_out), given, settings)

    data = encoded(partition.restored(parsed, stored, given))
    if data.dataset.fingerprints != stored.fingerprints:
        with suppress(InputError):
            kinds = Kinds(table, settings, schema.decimal)
            lines = partition.drawn(parsed, schema.target_names, bool(schema.classes), given, kinds)
            if (again := encoded(lines)).dataset.fingerprints == stored.fingerprints:
                return again
    return data


def _check_size(schema: Schema, rows: int, where: str) -> None:
    count = len(schema.feature_names)
    if not 0 < count <= MAX_FEATURES or count * rows > 5 * MAX_CELLS:
        raise InputError(
            f"{where}: its columns make {count:,} features. Expected 1 to {MAX_FEATURES:,}, "
            f"and {5 * MAX_CELLS:,} values in all. --drop columns with many categories."
        )
