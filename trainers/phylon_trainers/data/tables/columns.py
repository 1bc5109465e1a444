"""How a column is read, and how it becomes numbers for a network."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from phylon.errors import InputError
from phylon_trainers.data.tables import outliers, parsing, values
from phylon_trainers.data.tables.dates import DateOrder
from phylon_trainers.data.tables.numerals import Decimal

# A label is kept as it is written. A time is a time of day or a duration.
Kind = Literal["number", "boolean", "date", "time", "category", "label"]

MAX_OWN_LEVELS = 100
MIN_OWN_ROWS = 100  # with more levels than that, a level needs this many rows for its own feature
LARGEST = 1e150  # whose square is still a float
CYCLE_DAYS = {"year": 365.2425, "day": 1.0, "half day": 0.5}
WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # from 1 January 1970
READ_AS_MISSING = {"na", "n/a"}  # by pandas


class Column(BaseModel, frozen=True):
    """It is stored with each model, so a new field's default is what older models did."""

    name: str
    kind: Kind

    # How its cells are read.
    date_order: DateOrder | None = None
    is_counted: bool = False  # a date may be a spreadsheet's day number, or Unix time
    reads_zones: bool = False  # by their names, and as in `GMT+1`
    keeps_case: bool = False
    unit: str = ""
    is_fraction: bool = False  # 12% is 0.12, and not 12
    has_limits: bool = False  # `<100` is read as 100
    missing: tuple[str, ...] = ()  # more spellings of a missing value
    not_missing: tuple[str, ...] = ()  # usual spellings of a missing value that are categories here
    codes: tuple[float, ...] = ()  # numbers that stand for a missing value
    refuses_errors: bool = False  # whether a spreadsheet error such as #DIV/0! is refused

    # What is fitted on the training rows.
    centre: float = 0.0
    scale: float = 1.0
    fill: float = 0.0  # for a missing value, before scaling
    marks_gaps: bool = False
    bounds: tuple[float, float] | None = None  # of an input
    is_never_negative: bool | None = None  # of a target
    cycles: tuple[str, ...] = ("year",)  # of a date or time
    marks_weekdays: bool = False
    levels: tuple[str, ...] = ()
    gap_level: str | None = None
    own_levels: int | None = None  # how many of the first levels have a feature; None means all
    level_means: tuple[tuple[float, ...], ...] = ()  # then, for each output, a value for each level

    def parse(self, cells: pd.Series, decimal: Decimal, where: str) -> pd.Series:
        """Floats, or for a category its names. A missing value is NaN."""
        found, is_bad = parsing.parse(cells, vars(self), decimal)
        if is_bad.any():
            raise self.unreadable(cells[is_bad], where)
        return found

    def unreadable(self, cells: pd.Series, where: str) -> InputError:
        """The error for the first of these cells."""
        cell_error = parsing.cell_error(cells.iloc[0], vars(self))
        return InputError(f"{where}, row {cells.index[0]}: {cell_error}")

    def updated(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def fitted(self, parsed: pd.Series, scaling: str, is_input: bool = True) -> Self:
        if self.kind == "category":
            return self._with_levels(parsed)
        found = parsed.to_numpy()
        known = _known(found)
        if is_input and self.kind in ("number", "date"):
            known = known[~outliers.are_extreme(known)]
        if np.abs(known).max() > LARGEST:
            raise InputError(f"Column {self.name!r} has numbers over {LARGEST:g}. Rescale them.")
        centre, scale = known.mean(), known.std()
        if scaling == "unit":
            centre, scale = known.min(), np.ptp(known)
        # The deviation of equal numbers is rounding error, and not always 0.
        is_constant = np.ptp(known) <= 1e-12 * np.abs(known).max()
        return self.updated(
            centre=float(centre),
            scale=1.0 if is_constant else float(scale),
            fill=float(known.mean()),
            marks_gaps=bool(np.isnan(found).any()),
            bounds=_bounds(known) if is_input else None,
            is_never_negative=not is_input and bool(known.min() >= 0),
            **(_cycles(known, self.kind) if self.kind in ("date", "time") else {}),
        )

    def extended(self, parsed: pd.Series, is_input: bool = True) -> Self:
        """For a warm start on new rows: the features keep their meaning, and cover those rows."""
        if self.kind == "category":
            if self.own_levels is None:
                return self
            unseen = parsed[values.positions(parsed, self.levels) < 0].dropna().unique()
            return self.updated(levels=(*self.levels, *sorted(unseen)))
        now = self.fitted(parsed, "standard", is_input)
        if now.bounds is None:
            is_true = now.is_never_negative and self.is_never_negative is not False
            return self.updated(is_never_negative=is_true)
        low, high = self.bounds or (self.fill - 6 * self.scale, self.fill + 6 * self.scale)
        return self.updated(bounds=(min(low, now.bounds[0]), max(high, now.bounds[1])))

    @property
    def waves(self) -> tuple[str, ...]:
        return self.cycles if self.kind in ("date", "time") else ()

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "category":
            means = [f"{self.name}: mean {n}" for n in range(len(self.level_means))]
            return [*(f"{self.name}={level}" for level in self.levels[: self.own_levels]), *means]
        extras = [f"{wave} {cycle}" for cycle in self.waves for wave in ("sin", "cos")]
        extras += [*(WEEKDAYS * self.marks_weekdays), *(["missing"] * self.marks_gaps)]
        return [self.name, *(f"{self.name}: {extra}" for extra in extras)]

    def positions(self, parsed: pd.Series) -> NDArray[np.intp]:
        return values.positions(parsed, self.levels, self.gap_level)

    def encode(self, parsed: pd.Series) -> NDArray[Any]:
        """A missing value or an unseen category sets none of a category's features."""
        if self.kind == "category":
            places = self.positions(parsed)
            own = places[:, None] == np.arange(len(self.levels[: self.own_levels]))
            means = [np.array([*each, 0], np.float32)[places] for each in self.level_means]
            return np.column_stack([own.astype(np.float32), *means])
        is_missing = np.isnan(found := parsed.to_numpy())
        found = np.where(is_missing, self.fill, found)
        clipped = found.clip(*self.bounds) if self.bounds else found
        features = [(clipped - self.centre) / self.scale]
        for cycle in self.waves:
            features += [wave(2 * np.pi * found / CYCLE_DAYS[cycle]) for wave in (np.sin, np.cos)]
        if self.marks_weekdays:
            features += [np.floor(found) % 7 == day for day in range(7)]
        if self.marks_gaps:
            features.append(is_missing)
        return np.stack(features, axis=1)

    def _with_levels(self, parsed: pd.Series) -> Self:
        codes, names = parsed.array.codes, parsed.cat.categories.to_numpy()
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        levels, own = names[counts > 0].tolist(), None
        if len(levels) > MAX_OWN_LEVELS:
            levels = names[np.argsort(-counts, kind="stable")[: len(levels)]].tolist()
            own = min(MAX_OWN_LEVELS, int((counts >= MIN_OWN_ROWS).sum()))
        # If training had no missing value, a later one is this level, which pandas read as NaN.
        lost = sorted(READ_AS_MISSING.intersection(levels)) if codes.min() >= 0 else []
        gap_level = lost[0] if len(lost) == 1 else None
        return self.updated(levels=tuple(levels), own_levels=own, gap_level=gap_level)


def _known(found: NDArray[np.float64]) -> NDArray[np.float64]:
    known = found[~np.isnan(found)]
    return known if len(known) else np.zeros(1)


def _bounds(known: NDArray[np.float64]) -> tuple[float, float]:
    """The training range, extended by its width on each side, so that a trend can continue."""
    low, high = float(known.min()), float(known.max())
    return low - (high - low), high + (high - low)


def _cycles(known: NDArray[np.float64], kind: str) -> dict[str, Any]:
    """The cycles that the training rows have enough detail to show."""
    daily = ("day", "half day")
    if kind == "time":
        return {"cycles": daily if known.min() >= 0 and known.max() <= 1 else ()}
    dates = np.unique(np.floor(known))
    # Midnight in a zone with summer time falls on two hours of UTC.
    has_times = len(np.unique(np.round(known % 1 * 1440))) > 2
    # Seven more features are too many for a few scattered dates.
    is_daily = len(dates) >= 7 and np.median(np.diff(dates)) < (7 if len(known) >= 200 else 3)
    return {"cycles": ("year", *(daily * has_times)), "marks_weekdays": bool(is_daily)}
