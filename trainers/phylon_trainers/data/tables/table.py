"""A table with named columns, each of floats or of text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from phylon.errors import InputError, unknown
from phylon_trainers.data.tables.values import key


@dataclass(frozen=True)
class Table:
    """`cells` has line or row numbers as its index. Without a header, positions are the names."""

    where: str
    cells: pd.DataFrame
    has_header: bool
    separator: str | None = None
    declared: frozenset[str] = frozenset()  # the columns whose type in the source is a category
    from_index: int = 0  # how many of the first columns were a DataFrame's index
    percentages: frozenset[str] = frozenset()  # the columns that a sheet shows as percentages

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def by_key(self) -> dict[str, str]:
        return {key(name): name for name in self.cells.columns}

    def column(self, asked: str) -> str:
        """The column with this name, in any letter case, or else at this position."""
        if key(asked) in self.by_key:
            return self.by_key[key(asked)]
        names: list[str] = list(self.cells.columns[self.from_index :])
        position = {"first": "0", "last": "-1"}.get(key(asked), asked)
        if position.removeprefix("-").isdecimal() and -len(names) <= int(position) < len(names):
            return names[int(position)]
        raise InputError(f"{unknown('column', asked, names, listing=False)} {self.listing()}")

    def columns(self, asked: Sequence[str]) -> list[str]:
        """`a,b` is two columns, unless a column has that very name."""
        parts = [p for a in asked for p in ([a] if key(a) in self.by_key else a.split(","))]
        return list(dict.fromkeys(self.column(part.strip()) for part in parts))

    def listing(self) -> str:
        if not self.has_header:
            last = self.cells.shape[1] - 1
            return f"{self.where} has no header, so its columns are 0 to {last}, or first and last."
        return f"The columns of {self.where} are: {listed(list(self.cells.columns))}."


def listed(names: Sequence[str], most: int = 40) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 2])}, and {len(names) - most + 2:,} more up to {names[-1]}"


def checked_names(where: str, written: Sequence[str]) -> list[str]:
    names = [" ".join(name.split()) or f"unnamed {at}" for at, name in enumerate(written)]
    if twice := [name for name, count in Counter(map(key, names)).items() if count > 1]:
        raise InputError(f"{where}: two columns are named {twice[0]!r}. Rename one of them.")
    return names
