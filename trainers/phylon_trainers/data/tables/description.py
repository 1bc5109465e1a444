"""The description of how a table was read, which a run prints when it begins."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from phylon.interfaces.data_source import Sources
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.formats.frames import CURVES
from phylon_trainers.data.tables.schema import Schema
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.data.tables.table import listed


def sizes(
    parts: Mapping[str, pd.DataFrame], unlabelled: int, given: Sources, settings: TableSettings
) -> str:
    valid = f", {len(parts['valid']):,} validation" if "valid" in parts else ""
    text = f"{len(parts['train']):,} training{valid} and {len(parts.get('test', ())):,} test rows"
    if given.data in CURVES:
        text = "100 points, all used for training, validation and test"
    elif by := settings.group_by or settings.time_by or (settings.split_by_order and "their order"):
        text += f", split by {by}"
    return text + (f"; {unlabelled:,} more had no target" if unlabelled else "")


def details(schema: Schema, left_out: Mapping[str, str], note: str) -> str:
    task = f"regression of {', '.join(map(_shown, schema.targets))}"
    if classes := ", ".join(map(str, schema.classes)):
        task = f"classification of {schema.targets[0].name} into {classes}"
    elif schema.labels:
        task = f"multi-label classification of {', '.join(schema.target_names)}"
    lines = {
        "rows": note,
        "task": task + ("" if schema.has_header else "; no header, so columns count from 0"),
    }
    for kind in ("number", "boolean", "date", "time", "category"):
        lines[f"{kind} columns"] = listed([_shown(c) for c in schema.inputs if c.kind == kind])
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    lines["left out"] = ", ".join(
        f"{name} ({reason})"
        for reason, names in by_reason.items()
        for name in (names if len(names) <= 20 else [f"{len(names):,} columns such as {names[0]}"])
    )
    return "".join(f"\n  {label}: {text}" for label, text in lines.items() if text)


def _shown(column: Column) -> str:
    notes = {
        "percentages, as fractions" if column.unit == "%" else f"in {column.unit}": column.unit,
        "a limit such as <5 is read as 5": column.has_limits,
        f"{len(column.levels):,} categories": column.level_means,
    }
    said = "; ".join(note for note, is_true in notes.items() if is_true)
    return f"{column.name} ({said})" if said else column.name
