"""A run's table: its target and task, the columns that are used, and three splits."""

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.engine.trainer import Seen, Sources
from phylon.errors import InputError
from phylon_trainers.tables import basis, sources, splits, values
from phylon_trainers.tables.columns import MAX_CATEGORIES, Column, reason_to_leave_out
from phylon_trainers.tables.description import describe
from phylon_trainers.tables.schema import Schema, with_targets
from phylon_trainers.tables.settings import TableSettings
from phylon_trainers.tables.sources import Table
from phylon_trainers.tables.text import MAX_CELLS
from phylon_trainers.tables.values import Decimal

log = logging.getLogger("phylon")

MAX_FEATURES, MAX_CLASSES = 2000, 100
CODED_CLASSES = 20


@dataclass(frozen=True)
class TableData:
    schema: Schema
    splits: Mapping[str, tuple[NDArray[np.float32], NDArray[np.float32]]]
    held_out: Mapping[str, Sequence[int]]
    description: str
    seen: Seen | None = None
    overlap: int = 0


def read(given: Sources, settings: TableSettings) -> TableData:
    table = sources.read(given.data, settings.header)
    stored = given.history.stored
    if known := stored.basis if stored else given.history.basis:
        schema, parsed = basis.adopt(known, table, settings)
        target, is_class = schema.targets[0], bool(schema.classes)
        parts = _split(table, parsed, target, is_class, given, settings, schema.decimal)
        left_out = dict.fromkeys(schema.unused, "as in the first run")
    else:
        schema, parsed, parts, left_out = _understood(table, given, settings)
    count = len(schema.feature_names)
    if not 0 < count <= MAX_FEATURES or count * len(parsed) > 5 * MAX_CELLS:
        raise InputError(
            f"{table.where}: its columns make {count:,} features. Expected 1 to {MAX_FEATURES:,}, "
            f"and {5 * MAX_CELLS:,} values in all. --drop columns with many categories."
        )
    for split, source in (("valid", given.valid), ("test", given.test)):
        if source:
            parts[split] = schema.read(source, labelled=True)
    held_out = {s: sorted(parts[s].index.tolist()) for s in sorted(parts) if s != "train"}
    encoded = {s: (schema.features(rows), schema.wanted(rows)) for s, rows in parts.items()}
    if given.valid or given.test:
        _refuse_overlap(parts)
    encoded.setdefault("valid", encoded["train"])
    description = describe(schema, parts, left_out, len(table) - len(parsed), given, settings)
    return TableData(schema, encoded, held_out, description)


def _understood(
    table: Table, given: Sources, settings: TableSettings
) -> tuple[Schema, pd.DataFrame, dict[str, pd.DataFrame], dict[str, str]]:
    """The schema, the parsed rows, their splits, and why each other column is left out."""
    cells = [own for _, own in table.cells.drop(columns=table.columns(settings.drop)).items()]
    decimal = settings.decimal or values.decimal_mark(cells, table.where, None, table.separator)
    targets, parsed = _targets(table, settings, decimal)
    inputs, left_out = _inputs(table, settings, decimal, parsed)
    parsed = with_targets(parsed, targets, table.where)
    is_class = _task(parsed, targets, settings) == "classification"

    parts = _split(table, parsed, targets[0], is_class, given, settings, decimal)
    train = parts["train"]
    classes = _classes(table, targets[0], parsed[targets[0].name]) if is_class else {}
    schema = Schema(
        names=tuple(table.cells.columns),
        has_header=table.has_header,
        decimal=decimal,
        inputs=tuple(column.fitted(train[column.name], settings.scaling) for column in inputs),
        targets=targets
        if is_class
        else tuple(t.fitted(train[t.name], settings.scaling) for t in targets),
        classes=tuple(classes.values()),
        class_keys=tuple(classes),
    )
    return schema, parsed, parts, left_out


def _targets(
    table: Table, settings: TableSettings, decimal: Decimal
) -> tuple[tuple[Column, ...], pd.DataFrame]:
    usual = [name for name in table.cells if re.fullmatch(r"target(_\d+)?", name)]
    names = table.columns(settings.target) or (["target"] if "target" in usual else usual)
    if not names:
        raise InputError(f"Name the column to predict with --target. {table.listing()}")
    codes = table.columns(settings.categorical)
    targets = tuple(
        Column(name=name, kind="label")
        if name in codes
        else Column.judge(table.cells[name], settings.date_order)
        for name in names
    )
    parsed = {t.name: t.parse(table.cells[t.name], decimal, table.where) for t in targets}
    for target in targets:
        if target.kind == "category":
            _check_labels(table.cells[target.name], parsed[target.name])
    return targets, pd.DataFrame(parsed)


def _check_labels(cells: pd.Series, parsed: pd.Series) -> None:
    exact = f"--set categorical={shlex.quote(str(cells.name))} takes each spelling as a class"
    written, is_text = cells.str.strip(), values.is_text(cells)
    if parsed[~is_text].nunique() > CODED_CLASSES:
        raise InputError(
            f"The target {cells.name!r} has many numbers, and also text such as "
            f"{written[is_text].iloc[0]!r}. Mend those cells for a regression; {exact}."
        )
    if gaps := sorted(set(written[parsed.isna()].dropna()) - {""}):
        log.warning("Took %s for a missing target; %s.", ", ".join(map(repr, gaps)), exact)
    if written[parsed.notna()].nunique() > parsed.nunique():
        log.warning("Took targets that differ only in case or spacing for one class; %s.", exact)


def _inputs(
    table: Table, settings: TableSettings, decimal: Decimal, parsed: pd.DataFrame
) -> tuple[list[Column], dict[str, str]]:
    """The columns to use, which are added to `parsed`, and why each other one is left out."""
    left_out = dict.fromkeys(table.columns(settings.drop), "dropped")
    if by := settings.group_by or settings.time_by:
        left_out[table.column(by)] = "splits the rows"
    codes, kept = table.columns(settings.categorical), table.columns(settings.keep)
    names = [name for name in table.cells if name not in left_out and name not in parsed]
    inputs, found = [], {}
    for name in names:
        cells, column = table.cells[name], Column(name=name, kind="category")
        if name not in codes:
            column = Column.judge(cells, settings.date_order)
        own = column.parse(cells, decimal, table.where)
        reason = reason_to_leave_out(column, own, table.has_header)
        if reason and name not in kept and not (reason == "ids" and len(names) == 1):
            left_out[name] = reason
            continue
        if column.kind == "category" and own.nunique() > MAX_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {own.nunique():,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Merge the rare ones, or --drop it."
            )
        inputs.append(column)
        found[name] = own
    if not inputs:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in left_out.items()) or "none"
        raise InputError(f"{table.where}: no column is left to predict from. Left out: {reasons}.")
    parsed[list(found)] = pd.DataFrame(found)
    return inputs, left_out


def _task(parsed: pd.DataFrame, targets: Sequence[Column], settings: TableSettings) -> str:
    name, distinct = targets[0].name, parsed[targets[0].name].unique()
    if len(distinct) < 2:
        raise InputError(f"The target {name!r} has only one value, so there is nothing to learn.")
    not_numbers = [target for target in targets if target.kind != "number"]
    task = settings.task
    if task is None and len(targets) == 1:
        is_few = not not_numbers and len(distinct) <= CODED_CLASSES
        are_codes = is_few and any(
            set(distinct) == set(range(a, a + len(distinct))) for a in (0, 1)
        )
        task = "classification" if not_numbers or are_codes or len(distinct) == 2 else "regression"
        if is_few and len(distinct) > 2:
            log.info(
                "The target has %d values, and is taken for %s; see --task.", len(distinct), task
            )
    if task != "classification":
        if not_numbers:
            raise InputError(
                f"Regression, and so any run with several targets, needs numbers. The target "
                f"{not_numbers[0].name!r} holds a {not_numbers[0].kind}."
            )
        return "regression"
    if len(targets) > 1:
        raise InputError("Classification takes one target, and several were given.")
    if len(distinct) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has {len(distinct):,} classes, and the limit is {MAX_CLASSES}. "
            "If it holds amounts, write them as plain numbers, for regression."
        )
    return task


def _classes(table: Table, target: Column, parsed: pd.Series) -> dict[Any, Any]:
    """Each class as it is parsed, with the user's own most common spelling of it."""
    keys = sorted(parsed.unique().tolist())
    if target.kind == "number":
        return {key: int(key) if key.is_integer() else key for key in keys}
    if target.kind == "label":
        return {key: key for key in keys}
    spellings = values.spelled(table.cells[target.name][parsed.index]).groupby(parsed)
    classes = dict(spellings.agg(lambda own: own.mode()[0])[keys].items())
    return {0.0: False, 1.0: True} if set(classes.values()) == {"False", "True"} else classes


def _split(
    table: Table,
    parsed: pd.DataFrame,
    target: Column,
    is_class: bool,
    given: Sources,
    settings: TableSettings,
    decimal: Decimal,
) -> dict[str, pd.DataFrame]:
    if given.data in sources.CURVES:
        return dict.fromkeys(("train", "valid", "test"), parsed)
    by = None
    if name := settings.group_by or settings.time_by:
        cells = table.cells[table.column(name)][parsed.index]
        column = Column(name=name, kind="category")
        if settings.time_by:
            column = Column.judge(cells, settings.date_order)
            if column.kind == "category":
                raise InputError(f"time_by: expected dates or numbers in {name!r}, found text.")
        by = column.parse(cells, decimal, table.where)
        if by.isna().any():
            raise InputError(f"Row {by.isna().idxmax()} has no {name!r}, by which rows are split.")
    unit = splits.units(parsed, by if settings.group_by else None, settings.split_seed)
    stratum = splits.strata(parsed[target.name], is_class) if by is None else unit * 0

    rest, parts = unit.sort_values(kind="stable").index, {}
    for split, fraction in (("test", settings.test_fraction), ("valid", settings.valid_fraction)):
        if getattr(given, split) or not fraction:
            continue
        if settings.time_by and by is not None:
            taken = splits.latest(by[rest], fraction)
        else:
            taken = splits.stratified(unit[rest], stratum[rest], fraction)
        if not taken.any():
            what = f"values of {name!r}" if name else "different rows for each class or in all"
            raise InputError(f"{table.where}: too few {what} to split off a {split} set.")
        parts[split], rest = parsed.loc[rest[taken]], rest[~taken]
    return {"train": parsed.loc[rest], **parts}


def _refuse_overlap(parts: Mapping[str, pd.DataFrame]) -> None:
    """Rows repeat by chance, but a split that lies wholly within another was given twice."""
    order = list(parts["train"].columns)
    hashes = {s: pd.util.hash_pandas_object(rows[order], index=False) for s, rows in parts.items()}
    for split, others in (("test", ("train", "valid")), ("valid", ("train", "test"))):
        if (own := hashes.get(split)) is None:
            continue
        repeats = int(own.isin(pd.concat([hashes[o] for o in others if o in hashes])).sum())
        if repeats == len(own) and own.nunique() > len(own) / 2:
            raise InputError(f"Every {split} row is in another split too. Give it rows of its own.")
        if repeats:
            log.warning("%d of the %d %s rows are in another split too.", repeats, len(own), split)
