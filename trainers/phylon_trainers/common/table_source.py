"""A table's features as PyTorch source, so that an exported network takes raw values."""

from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.data.tables.columns import CYCLE_DAYS
from phylon_trainers.data.tables.schema import Schema

Arrays = dict[str, NDArray[Any]]

BUFFER = '        self.register_buffer("{name}", torch.zeros({size}, dtype=torch.{type}))'

CODES = """\
        is_code = (rows[:, None] == self.codes).any(dim=1)  # such as -9999
        rows = torch.where(is_code, torch.nan, rows)"""
# The kinds of feature, in the order in which the source lays them side by side.
ENCODINGS = {
    "numbers": """\
        numbers = rows[:, self.number_columns]
        numbers = torch.where(numbers.isnan(), self.fill, numbers)
        parts.append((numbers.maximum(self.low).minimum(self.high) - self.centre) / self.scale)""",
    "cycles": """\
        turns = numbers[:, self.cycle_numbers] / self.cycle_days
        angles = 2 * torch.pi * (turns - turns.floor()).float()
        parts += [angles.sin(), angles.cos()]""",
    "weekdays": """\
        days = numbers[:, self.weekday_numbers].floor()
        parts.append(days - 7 * (days / 7).floor() == self.weekdays)""",
    "gaps": """\
        parts.append(rows[:, self.gap_columns].isnan())""",
    "levels": """\
        parts.append(rows[:, self.level_columns] == self.levels)  # one for each category""",
    "means": """\
        levels = rows[:, self.mean_columns]  # of columns with many categories
        is_known = (levels >= 0) & (levels < self.mean_counts)
        places = torch.where(is_known, levels + self.mean_starts, 0).long()
        parts.append(self.means[places])""",
}
ANSWERS = {
    "softmax": "x.softmax(dim=1)",
    "binary": "torch.cat([-x, x], dim=1).sigmoid()",
    "labels": "x.sigmoid()",
    "linear": "(x.double() * self.target_scale + self.target_centre).maximum(self.target_floor)",
    "relu": "x.relu().double() * self.target_scale + self.target_centre",
    "sigmoid": "x.sigmoid().double() * self.target_scale + self.target_centre",
}


class Source(NamedTuple):
    network: str  # a PyTorch class `Network`
    weights: Arrays
    numpy_arguments: dict[str, Any]  # with which `numpy_network` computes the same


def declared(buffers: Arrays) -> str:
    return "\n".join(
        BUFFER.format(name=name, size=", ".join(map(str, each.shape)), type=each.dtype)
        for name, each in buffers.items()
    )


def target_buffers(schema: Schema, output: str) -> Arrays:
    """Those that this one of `ANSWERS` reads."""
    if schema.output != "linear":
        return {}
    return {
        "target_centre": np.array([target.centre for target in schema.targets]),
        "target_scale": np.array([target.scale for target in schema.targets]),
    } | ({"target_floor": np.array(schema.floors)} if output == "linear" else {})


def encoding(schema: Schema) -> tuple[list[str], Arrays, list[int]]:
    """The source's steps, their buffers, and each feature's number in training."""
    columns, starts = schema.inputs, schema.feature_starts
    numbers = [at for at, column in enumerate(columns) if column.kind != "category"]
    cycles = [(at, n, cycle) for at in numbers for n, cycle in enumerate(columns[at].waves)]
    weekdays = [(at, day) for at in numbers if columns[at].marks_weekdays for day in range(7)]
    gaps = [at for at in numbers if columns[at].marks_gaps]
    levels = [(at, n) for at, c in enumerate(columns) for n in range(len(c.levels[: c.own_levels]))]
    means = [(at, n, each) for at, c in enumerate(columns) for n, each in enumerate(c.level_means)]
    features = {
        "numbers": [starts[at] for at in numbers],
        "cycles": [starts[at] + 2 * n + wave for wave in (1, 2) for at, n, _ in cycles],
        "weekdays": [starts[at] + 1 + 2 * len(columns[at].waves) + day for at, day in weekdays],
        "gaps": [starts[at + 1] - 1 for at in gaps],
        "levels": [starts[at] + n for at, n in levels],
        "means": [starts[at + 1] - len(columns[at].level_means) + n for at, n, _ in means],
    }
    bounds = [columns[at].bounds or (-np.inf, np.inf) for at in numbers]
    counts = [float(len(each)) for *_, each in means]
    buffers: dict[str, Sequence[Any]] = {
        "codes": list(zip_longest(*(column.codes for column in columns), fillvalue=np.nan)),
        "number_columns": numbers,
        **{n: [getattr(columns[at], n) for at in numbers] for n in ("fill", "centre", "scale")},
        "low": [low for low, _ in bounds],
        "high": [high for _, high in bounds],
        "cycle_numbers": [numbers.index(at) for at, *_ in cycles],
        "cycle_days": [CYCLE_DAYS[cycle] for *_, cycle in cycles],
        "weekday_numbers": [numbers.index(at) for at, _ in weekdays],
        "weekdays": [float(day) for _, day in weekdays],
        "gap_columns": gaps,
        "level_columns": [at for at, _ in levels],
        "levels": [float(n) for _, n in levels],
        "mean_columns": [at for at, *_ in means],
        "mean_counts": counts,
        "mean_starts": list(accumulate(counts, initial=1.0))[:-1],
        "means": [0.0, *(mean for *_, each in means for mean in each)] if means else [],
    }
    steps = [ENCODINGS[kind] for kind, own in features.items() if own]
    return (
        [CODES, *steps] if buffers["codes"] else steps,
        {name: np.array(values) for name, values in buffers.items() if values},
        [feature for own in features.values() for feature in own],
    )
