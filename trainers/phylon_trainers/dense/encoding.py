"""A table's rows as every dense network of a run reads them. Each takes the parts that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.schema import Schema

Floats = NDArray[np.float32]

QUANTILES = 128
SOFT_LIMIT = 3  # a scaled number approaches this, however large it is
RANK_RANGE = 3.5  # ranks are spread over this, for a deviation of about 1. The median's is 0
MIN_LEVEL_ROWS = 3  # whole numbers may be categories if each has this many rows on average


class Inputs(NamedTuple):
    """`values` has each number scaled, then the rank of each, then the schema's other features."""

    values: Floats
    codes: NDArray[np.uint32]  # for each column, its level from 1, or 0 for an unknown one


@dataclass(frozen=True)
class Encoding:
    schema: Schema
    centres: Floats  # these three are for the numbers, as the schema has standardised them
    scales: Floats
    quantiles: tuple[Floats, ...]
    levels: tuple[NDArray[np.float64], ...]  # for each column, sorted; none if it has no categories

    @classmethod
    def fit(cls, schema: Schema, train: pd.DataFrame) -> Self:
        centres, scales, quantiles = [], [], []
        for column in (each for each in schema.inputs if each.kind != "category"):
            own = column.encode(train[column.name])[:, 0].astype(np.float32)
            found = np.quantile(own, np.linspace(0, 1, QUANTILES + 1), method="nearest")
            low, centre, high = found[QUANTILES // 4 :: QUANTILES // 4][:3]
            centres.append(centre)
            # Where most values are equal, the quartiles say nothing of the others.
            scales.append(max(high - low, own.std() / 4) or 1.0)
            distinct = np.unique(found)
            quantiles.append(distinct if len(distinct) > 1 else np.stack([centre, centre + 1]))
        levels = tuple(_levels(column, train[column.name]) for column in schema.inputs)
        middle, spread = np.array(centres, np.float32), np.array(scales, np.float32)
        return cls(schema, middle, spread, tuple(quantiles), levels)

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Mapping[str, NDArray[Any]]) -> Self:
        quantiles = tuple(arrays[f"quantiles.{at}"] for at in range(len(arrays["centres"])))
        levels = tuple(arrays[f"levels.{at}"] for at in range(len(schema.inputs)))
        return cls(schema, arrays["centres"], arrays["scales"], quantiles, levels)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return (
            {"centres": self.centres, "scales": self.scales}
            | {f"quantiles.{at}": each for at, each in enumerate(self.quantiles)}
            | {f"levels.{at}": each for at, each in enumerate(self.levels)}
        )

    @cached_property
    def numbers(self) -> list[int]:
        """The positions of the columns that are not text."""
        return [at for at, column in enumerate(self.schema.inputs) if column.kind != "category"]

    @cached_property
    def medians(self) -> Floats:
        """Where each lies among its column's different quantiles, from 0 to 1."""
        pairs = zip(self.quantiles, self.centres, strict=True)
        return np.array([own.searchsorted(at) / (len(own) - 1) for own, at in pairs], np.float32)

    @cached_property
    def extras(self) -> dict[int, range]:
        """Where `values` has a number's other features, such as the weekday of a date."""
        found, end = {}, 2 * len(self.numbers)
        for at in self.numbers:
            found[at] = range(end, end := end + len(self.schema.inputs[at].feature_names) - 1)
        return found

    @property
    def from_log(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A target on the log scale is over its mean. This factor and offset scale it as usual."""
        mean, centre, scale = np.array([(t.fill, t.centre, t.scale) for t in self.schema.targets]).T
        return mean / scale, -centre / scale

    def encode(self, parsed: pd.DataFrame) -> Inputs:
        columns, count = self.schema.inputs, len(self.numbers)
        width = 2 * count + sum(map(len, self.extras.values()))
        values = np.empty((len(parsed), width), np.float32)
        for place, at in enumerate(self.numbers):
            own = self.schema.model_copy(update={"inputs": (columns[at],)}).features(parsed)
            scaled = (own[:, 0].astype(float) - self.centres[place]) / self.scales[place]
            values[:, place] = scaled / np.sqrt(1 + (scaled / SOFT_LIMIT) ** 2)
            ranks = RANK_RANGE * (
                np.linspace(0, 1, len(self.quantiles[place])) - self.medians[place]
            )
            values[:, count + place] = np.interp(own[:, 0], self.quantiles[place], ranks)
            values[:, self.extras[at]] = own[:, 1:]
        codes = np.zeros((len(parsed), len(columns)), np.uint32)
        for at, levels in enumerate(self.levels):
            if len(levels):
                keys = _keys(columns[at], parsed[columns[at].name])
                places = np.searchsorted(levels, keys).clip(max=len(levels) - 1)
                codes[:, at] = np.where(levels[places] == keys, places + 1, 0)
        return Inputs(values, codes)


def _keys(column: Column, parsed: pd.Series) -> NDArray[np.float64]:
    """As an exported network gets them: the number, or the category's position, or NaN."""
    if column.kind != "category":
        return np.asarray(parsed, float)
    places = column.positions(parsed)
    return np.where(places < 0, np.nan, places)


def _levels(column: Column, parsed: pd.Series) -> NDArray[np.float64]:
    keys = _keys(column, parsed)
    levels, counts = np.unique(keys[~np.isnan(keys)], return_counts=True)
    is_whole = column.kind == "number" and bool((levels % 1 == 0).all())
    may_be_codes = is_whole and 2 < len(levels) <= counts.sum() / MIN_LEVEL_ROWS
    # Rare levels stay too. A rule on their counts would see the held-out rows, and flatter them.
    return levels if column.kind == "category" or may_be_codes else levels[:0]
