"""The columns to predict: how they are read, the task that they set, and their classes."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.tables import numerals, outliers, parsing, values
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.kinds import Kinds
from phylon_trainers.data.tables.table import Table

MAX_CLASSES, CODED_CLASSES = 100, 20
SEVERAL = "Several targets must all be numbers or, for the family dense, all yes or no."
CLASS_NAME = re.compile(r"(?i)(.*[\W_])?(class|label|category|type)")


def read(kinds: Kinds) -> tuple[tuple[Column, ...], dict[str, pd.Series]]:
    table, settings = kinds.table, kinds.settings
    usual = [name for name in table.cells if re.fullmatch(r"target(_\d+)?", name)]
    names = table.columns(settings.target) or (["target"] if "target" in usual else usual)
    if not names:
        raise InputError(f"Name the column to predict with --target. {table.listing()}")
    targets = tuple(_infer_column(kinds, name, is_alone=len(names) == 1) for name in names)
    parsed = {t.name: t.parse(table.cells[t.name], kinds.decimal, table.where) for t in targets}
    for target in targets:
        if target.kind == "category":
            _check_labels(table.cells[target.name], parsed[target.name])
    return targets, parsed


def extreme_rows(parsed: pd.DataFrame, targets: Sequence[Column], kinds: Kinds) -> pd.Index:
    """A few rows whose target would outweigh all others. If there are more, it raises an error."""
    rows, kept = parsed.index[:0], kinds.table.columns(kinds.settings.keep)
    if kinds.settings.task == "classification":
        return rows
    for name in (t.name for t in targets if t.kind == "number" and t.name not in kept):
        own = parsed[name]
        far = own[outliers.are_extreme(own.to_numpy())]
        far = far[far != 0] if (far == 0).sum() > 2 else far  # many sales or claims are zero
        # Among a few prices, 99 is just another price.
        distance = 2 if own.nunique() > outliers.FEW else outliers.FAR
        codes = outliers.usual_codes(own.to_numpy(), distance)
        real = f"--set keep={shlex.quote(name)}"
        if codes or len(far) > max(2, len(own) / 100):
            code = outliers.shown((codes or far.tolist())[0])
            where = parsing.some_rows(own.index[own == float(code)])
            raise InputError(
                f"The target {name!r} is {code}, far from its other values, in {where}. If that "
                f"stands for a missing value, say so with --set missing={code}. If it is real, "
                f"use {real}."
            )
        if len(far):
            log.warning(
                "Left out %s, where the target %r is far from all its other values, at %s. The "
                "model and its scores do not cover such values. If they are real, use %s.",
                *(parsing.some_rows(far.index), name, outliers.shown(far.iloc[0]), real),
            )
            rows = rows.union(far.index)
    return rows


def labels(parsed: pd.DataFrame, targets: Sequence[Column], kinds: Kinds) -> tuple[Any, ...]:
    """If there are several targets, and each is yes or no, their spellings of those."""
    settings = kinds.settings
    if len(targets) < 2 or settings.task == "regression" or not settings.has_multi_label:
        return ()
    if not all(
        t.kind in ("boolean", "number") and parsed[t.name].isin((0, 1)).all() for t in targets
    ):
        return ()
    found = {t.name: tuple(classes(kinds.table, t, parsed[t.name]).values()) for t in targets}
    if constant := [name for name, own in found.items() if len(own) < 2]:
        raise InputError(f"The target {constant[0]!r} has only one value. Leave it out.")
    return tuple(found.values())


def is_classification(parsed: pd.DataFrame, targets: Sequence[Column], kinds: Kinds) -> bool:
    name, distinct = targets[0].name, parsed[targets[0].name].unique()
    if len(distinct) < 2:
        raise InputError(f"The target {name!r} has only one value, so there is nothing to learn.")
    not_numbers = [target for target in targets if target.kind != "number"]
    task = kinds.settings.task
    if task is None and len(targets) == 1:
        is_few = not not_numbers and len(distinct) <= CODED_CLASSES
        are_codes = (name in kinds.table.declared and len(distinct) <= MAX_CLASSES) or (
            is_few and any(set(distinct) == set(range(a, a + len(distinct))) for a in (0, 1))
        )
        are_codes |= is_few and bool(CLASS_NAME.fullmatch(name)) and not (distinct % 1).any()
        task = "classification" if not_numbers or are_codes or len(distinct) == 2 else "regression"
        if is_few and len(distinct) > 2:
            log.info(
                "The target has %d values, so the task is %s; see --task.", len(distinct), task
            )
    if task != "classification":
        if not_numbers:
            raise InputError(
                f"Regression needs numbers, and the target {not_numbers[0].name!r} is a "
                f"{not_numbers[0].kind}.{f' {SEVERAL}' if targets[1:] else ''}"
            )
        return False
    if len(targets) > 1:
        raise InputError(f"Classification takes one target, and several were given. {SEVERAL}")
    if len(distinct) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has {len(distinct):,} classes, and the limit is {MAX_CLASSES}. "
            "If its values are amounts, write them as plain numbers, for regression."
        )
    return True


def classes(table: Table, target: Column, parsed: pd.Series) -> dict[Any, Any]:
    """Each class as it is parsed, with the user's own most common spelling of it."""
    keys, cells = sorted(parsed.unique().tolist()), table.cells[target.name]
    if target.kind == "label":
        return {key: key for key in keys}
    codes, texts = values.distinct(cells[parsed.index])
    rows = np.unique(codes, return_index=True)[1]
    counted: dict[Any, Counter[str]] = {key: Counter() for key in keys}
    for row, text, count in zip(rows, texts.to_pylist(), np.bincount(codes), strict=True):
        counted[parsed.iloc[row]][text.strip()] += count
    found = {key: min(own, key=lambda text: (-own[text], text)) for key, own in counted.items()}
    if target.kind == "number":
        if any(own[1:] for own in map(list, counted.values())):
            _warn_of_merged_labels(target.name)
        # A label is a number only if that number is written the same way again.
        numbers = {key: int(key) if "." not in text else key for key, text in found.items()}
        is_text = target.name in table.declared and not values.is_numeric(cells)
        if not is_text and list(map(str, numbers.values())) == list(found.values()):
            return numbers
    is_python = target.kind == "boolean" and set(found.values()) == {"False", "True"}
    return {0.0: False, 1.0: True} if is_python else found


def _infer_column(kinds: Kinds, name: str, is_alone: bool) -> Column:
    if name in kinds.table.columns(kinds.settings.categorical):
        return kinds.category(name).updated(kind="label")
    column, cells = kinds.column(name), kinds.table.cells[name]
    texts = values.distinct(cells)[1]
    if column.kind == "time" and len(texts) > CODED_CLASSES and not kinds.settings.task:
        raise InputError(
            f"The target {name!r} contains times or durations. Write them as numbers, such as "
            "minutes, for a regression, or use --task classification."
        )
    if column.kind == "time" or column.has_limits or column.missing != kinds.missing:
        return kinds.as_text(name)
    are_digits = all(text.isdigit() for text in texts[:20].to_pylist() if text)
    if column.is_counted or (column.kind == "date" and are_digits):
        return column.updated(kind="number", is_counted=False, codes=kinds.codes)
    may_be_classes = kinds.settings.task == "classification" or (
        kinds.settings.task is None and is_alone and len(texts) <= CODED_CLASSES
    )
    if column.kind == "number" and may_be_classes:
        is_padded = any(re.fullmatch(r"0\d+", text.strip()) for text in texts.to_pylist())
        if is_padded or column.unit not in {"", *numerals.SIGNS}:
            return kinds.as_text(name)
    return column


def _check_labels(cells: pd.Series, parsed: pd.Series) -> None:
    name = str(cells.name)
    codes, texts = values.distinct(cells)
    written = [text.strip() for text in texts.to_pylist()]
    is_missing = parsed.isna().to_numpy()[np.unique(codes, return_index=True)[1]]
    labels = {text for text, absent in zip(written, is_missing, strict=True) if not absent}
    keys = list(parsed.cat.categories)
    if len(words := list(filter(numerals.is_text, keys))) < len(keys) - CODED_CLASSES and words:
        raise InputError(
            f"The target {name!r} has many numbers, and also text such as {words[0]!r}. Fix those "
            f"cells for a regression; {_advice(name)}."
        )
    if missing := sorted(set(written) - labels - {""}):
        log.warning(
            "Read %s as a missing target; %s.", ", ".join(map(repr, missing)), _advice(name)
        )
    if unsure := sorted(label for label in labels if label.lower() in values.MAYBE_MISSING):
        log.warning(
            "Read %r as a class of the target. If it stands for a missing value, use --set %s.",
            unsure[0],
            shlex.quote(f"missing={unsure[0]}"),
        )
    if len(labels) > len(keys):
        _warn_of_merged_labels(name)


def _warn_of_merged_labels(name: str) -> None:
    log.warning(
        "Read targets that differ only in case, spacing or the form of a number as one class; %s.",
        _advice(name),
    )


def _advice(name: str) -> str:
    return f"--set categorical={shlex.quote(name)} makes each spelling a class"
