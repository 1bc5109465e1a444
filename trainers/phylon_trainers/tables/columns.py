"""What kind of thing each column holds, and how it becomes numbers for a network."""

import re
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from phylon.errors import InputError
from phylon_trainers.tables import values
from phylon_trainers.tables.values import DateOrder, Decimal

Kind = Literal["number", "boolean", "date", "category", "label"]  # a label is kept as it is written

MAX_CATEGORIES = 1000
MAX_LEVELS = 100  # rarer categories than these are treated as unseen ones
YEAR_DAYS = 365.2425
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|uuid)$|^(id[\W_]|unnamed))|[a-z](Id|ID)$")


class Column(BaseModel, frozen=True):
    """A column's kind, and what `fitted` learns of it from the training rows."""

    name: str
    kind: Kind
    date_order: DateOrder | None = None
    centre: float = 0.0
    scale: float = 1.0
    fill: float = 0.0  # for a gap, before scaling
    marks_gaps: bool = False
    levels: tuple[str, ...] = ()

    @classmethod
    def judge(cls, cells: pd.Series, order: DateOrder | None) -> Self:
        name, some = str(cells.name), values.sample(cells)
        present = values.names(some).dropna()
        if len(present) and present.isin(list(values.BOOLEANS)).all():
            return cls(name=name, kind="boolean")
        # A few cells that are not numbers are slips, which `parse` names. They make no category.
        if values.is_text(some).sum() <= len(present) / 5:
            return cls(name=name, kind="number")
        if values.are_dates(cells):
            return cls(name=name, kind="date", date_order=values.date_order(cells, order))
        return cls(name=name, kind="category")

    def parse(self, cells: pd.Series, decimal: Decimal, where: str) -> pd.Series:
        """Floats, or for a category its names. A gap is NaN."""
        if self.kind == "label":
            text = values.spelled(cells) if values.is_numeric(cells) else cells.str.strip()
            return text.where(text != "")
        found, is_bad = values.parse(cells, self.kind, decimal, self.date_order)
        if is_bad.any():
            row = is_bad.idxmax()
            raise InputError(
                f"{where}, row {row}: expected a {self.kind} in column {self.name!r}, found "
                f"{cells[row]!r}. Mend or empty that cell. When evolving, you can also --drop the "
                "column, or list it in the setting `categorical`."
            )
        return found

    def fitted(self, parsed: pd.Series, scaling: str) -> Self:
        has_gaps = bool(parsed.isna().any())
        if self.kind == "category":
            counts = parsed.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            levels = tuple(sorted(counts.index[:MAX_LEVELS]))
            return self.model_copy(update={"levels": levels})
        known = parsed.dropna() if parsed.count() else pd.Series([0.0])
        centre, scale = known.mean(), known.std(ddof=0)
        if scaling == "unit":
            centre, scale = known.min(), known.max() - known.min()
        learnt = {"centre": centre, "scale": scale or 1.0, "fill": known.mean()}
        floats: dict[str, Any] = {name: float(value) for name, value in learnt.items()}
        return self.model_copy(update=floats | {"marks_gaps": has_gaps})

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={level}" for level in self.levels]
        seasons = ["sin year", "cos year"] if self.kind == "date" else []
        extras = [*seasons, *(["missing"] if self.marks_gaps else [])]
        return [self.name, *(f"{self.name}: {extra}" for extra in extras)]

    def encode(self, parsed: pd.Series) -> NDArray[Any]:
        """A gap or an unseen category sets none of a category's features."""
        if self.kind == "category":
            codes = values.positions(parsed, self.levels)
            return np.eye(len(self.levels) + 1, len(self.levels), dtype=np.float32)[codes]
        found = parsed.fillna(self.fill).to_numpy(float)
        features = [(found - self.centre) / self.scale]
        if self.kind == "date":
            features += [wave(2 * np.pi * found / YEAR_DAYS) for wave in (np.sin, np.cos)]
        if self.marks_gaps:
            features.append(parsed.isna().to_numpy(float))
        return np.stack(features, axis=1)


def reason_to_leave_out(column: Column, parsed: pd.Series, has_header: bool) -> str | None:
    known = parsed.dropna()
    distinct = known.nunique()
    if distinct + (len(known) < len(parsed)) <= 1:
        return "constant" if distinct else "empty"
    if column.kind == "category":
        return "ids or free text" if distinct > max(20, len(known) / 2) else None
    if column.kind != "number" or distinct <= len(known) / 2 or (known % 1).any():
        return None
    counts_rows = (
        distinct >= 20
        and known.min() in (0, 1)
        and known.max() - known.min() + 1 == distinct == len(known)
    )
    is_nameless_id = not has_header and distinct > 0.9 * len(known) and known.median() >= 1e5
    return "ids" if counts_rows or is_nameless_id or ID_NAME.search(column.name) else None
