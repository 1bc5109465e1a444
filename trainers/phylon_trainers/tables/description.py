"""What was understood of a table, in the words with which a run begins."""

from collections.abc import Mapping

import pandas as pd

from phylon.engine.trainer import Sources
from phylon_trainers.tables import sources
from phylon_trainers.tables.schema import Schema
from phylon_trainers.tables.settings import TableSettings


def describe(
    schema: Schema,
    parts: Mapping[str, pd.DataFrame],
    left_out: Mapping[str, str],
    unlabelled: int,
    given: Sources,
    settings: TableSettings,
) -> str:
    sizes = "{:,} training, {:,} validation and {:,} test rows"
    rows = sizes.format(*(len(parts.get(split, ())) for split in ("train", "valid", "test")))
    if given.data in sources.CURVES:
        rows = "100 points, which serve for training, validation and test alike"
    elif by := settings.group_by or settings.time_by:
        rows += f", split by {by}"
    rows += f"; {unlabelled:,} more had no target" if unlabelled else ""
    task = f"regression of {', '.join(target.name for target in schema.targets)}"
    if schema.classes:
        task = (
            f"classification of {schema.targets[0].name} into {', '.join(map(str, schema.classes))}"
        )
    lines = {"task": task + ("" if schema.has_header else "; no header, so columns count from 0")}
    for kind in ("number", "boolean", "date", "category"):
        lines[f"{kind} columns"] = ", ".join(c.name for c in schema.inputs if c.kind == kind)
    lines["left out"] = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
    return rows + "".join(f"\n  {label}: {text}" for label, text in lines.items() if text)
