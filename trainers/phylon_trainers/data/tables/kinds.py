"""Inferring a column's kind from its cells, and how its values are written."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from phylon.utils.logs import log
from phylon_trainers.data.tables import dates, numerals, values
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.numerals import NO_NUMBER, SAMPLE, SIGNS, Decimal
from phylon_trainers.data.tables.outliers import Floats
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.data.tables.table import Table

FEW = 20  # so few different values may well be categories
MOST = 0.8  # the other cells are typos, which `parse` reports
DATE_NAME = re.compile(
    r"(?i:(^|[\W_])(date|datum|fecha|time|epoch|(date)?time(stamp)?)($|[\W_])|[\W_](at|ts|day)$)"
    r"|[a-z](Date|Time|Timestamp|At)$|^ts$"
)
USUAL_MISSING = pa.array(["", "NA", "N/A", "NaN", "nan", "null", "?"], "large_utf8")
BATCH_CELLS = 1_000_000
PADDED_CODE = r"^\s*0\d{2,}\s*$"


@dataclass(frozen=True)
class Kinds:
    """Finds the kinds of one table's columns."""

    table: Table
    settings: TableSettings
    decimal: Decimal

    def cells(self, name: str) -> pd.Series:
        """As floats, if the column has only plain numbers and missing values."""
        found = self._plain_columns.get(name)
        return self.table.cells[name] if found is None else found

    def column(self, name: str) -> Column:
        cells, column = self.cells(name), self.category(name)
        if name in self.table.percentages:
            return column.updated(kind="number", codes=self.codes, unit="%", is_fraction=True)
        if values.is_numeric(cells):
            return self._plain(column, cells.to_numpy())
        codes, texts = values.distinct(cells)
        plain = numerals.plain_numbers(texts, self.decimal)
        rest = np.flatnonzero(np.isnan(plain))
        counts, step = np.bincount(codes), max(1, len(rest) // SAMPLE)
        written: Counter[str] = Counter()
        sample = values.names(texts.take(rest[::step]).to_pylist())
        for text, count in zip(sample, counts[rest[::step]], strict=True):
            if not values.is_missing(text, NO_NUMBER) and text not in column.missing:
                written[text] += int(count) * step
        if not written:
            is_none = len(rest) == len(texts) and "none" in values.names(texts[:20].to_pylist())
            return self._text(column) if is_none else self._plain(column, plain)
        return self._written(column, written, plain, int(counts[~np.isnan(plain)].sum()))

    def category(self, name: str) -> Column:
        """Every spelling of a missing value is still missing here. `as_text` makes exceptions."""
        return Column(name=name, kind="category", missing=self.missing, refuses_errors=True)

    def as_text(self, name: str) -> Column:
        return self._text(self.category(name))

    def has_padded_codes(self, name: str) -> bool:
        """Whether it has postcodes such as `02134`, or a few codes such as `007`."""
        cells = self.cells(name)
        if values.is_numeric(cells):
            return False
        texts = values.distinct(cells)[1]
        pattern = PADDED_CODE if len(texts) <= FEW else r"^\s*0\d{4,}\s*$"
        is_repeated = len(texts) <= len(cells) / 2
        return is_repeated and pc.any(pc.match_substring_regex(texts, pattern)).as_py()

    def has_cased_codes(self, name: str) -> bool:
        """Whether common codes of one or two letters differ only in case, as `AA` and `Aa` do."""
        codes, texts = values.distinct(self.table.cells[name])
        common = texts.filter(np.bincount(codes) > len(codes) / 20).to_pylist()
        short = {text.strip() for text in common if len(text.strip()) <= 2}
        return len({text.lower() for text in short}) < len(short)

    @cached_property
    def missing(self) -> tuple[str, ...]:
        return tuple(values.names(p for each in self.settings.missing for p in each.split(",")))

    @cached_property
    def codes(self) -> tuple[float, ...]:
        found = [each.value("point") for each in map(numerals.numeral, self.missing) if each]
        return tuple(value for value in found if math.isfinite(value))

    @cached_property
    def _plain_columns(self) -> dict[str, pd.Series]:
        """The columns of plain numbers. Many are converted in one call, since calls are slow."""
        rows, found = len(self.table), dict[str, pd.Series]()
        texts = [cells for _, cells in self.table.cells.items() if cells.dtype == "str"]
        for start in range(0, len(texts), step := 1 + BATCH_CELLS // rows):
            batch = texts[start : start + step]
            chunks = [c for own in batch for c in pa.chunked_array(pa.array(own.array)).chunks]
            joined = pa.concat_arrays(chunks).fill_null("")
            numbers = numerals.plain_numbers(joined, self.decimal)
            is_fit = ~np.isnan(numbers) | np.asarray(pc.is_in(joined, USUAL_MISSING))
            is_fit &= ~np.asarray(pc.match_substring_regex(joined, PADDED_CODE))
            columns = zip(batch, numbers.reshape(-1, rows), is_fit.reshape(-1, rows), strict=True)
            found |= {c.name: pd.Series(own, c.index) for c, own, fits in columns if fits.all()}
        return found

    @cached_property
    def _missing_among_numbers(self) -> set[str]:
        """The table's own spellings of a missing value, as found in its columns of numbers."""
        found: set[str] = set()
        dropped = self.table.columns(self.settings.drop)
        for _, cells in self.table.cells.drop(columns=dropped).items():
            if not values.is_numeric(cells):
                texts = values.distinct(cells)[1]
                rest = np.flatnonzero(np.isnan(numerals.plain_numbers(texts, self.decimal)))
                if len(rest) < min(FEW, len(texts) / 2):
                    found.update(values.names(texts.take(rest).to_pylist()))
        return found

    def _text(self, column: Column) -> Column:
        """`NA` is a category, unless it is this table's way to write a missing value."""
        texts = values.distinct(self.table.cells[column.name])[1]
        written = set(values.names(text for text in texts.to_pylist() if len(text) < 10))
        if (unsure := written & values.MAYBE_MISSING) and "" not in written:
            unsure -= self._missing_among_numbers
        return column.updated(not_missing=tuple(sorted(unsure - set(column.missing))))

    def _plain(self, column: Column, found: Floats) -> Column:
        known = found[np.isfinite(found)]
        known = known[~np.isin(known, self.codes)] if self.codes else known
        if _are_compact_dates(known):
            return column.updated(kind="date")
        if DATE_NAME.search(column.name) and len(known) and (dates.counted_days(known) > 0).all():
            return column.updated(kind="date", is_counted=True)
        # Should `12%` come later, it is read on the scale that these numbers have.
        is_fraction = bool(len(known)) and bool(np.median(np.abs(known)) <= 1)
        return column.updated(kind="number", codes=self.codes, is_fraction=is_fraction)

    def _written(self, column: Column, written: Counter[str], plain: Floats, bare: int) -> Column:
        """`written` counts the cells that are not missing, apart from the `bare` plain numbers."""
        total = written.total() + bare
        is_few = len(written) + np.isfinite(plain).sum() <= FEW
        if not bare and written.keys() <= values.BOOLEANS.keys():
            return column.updated(kind="boolean")
        dated = sum(n for text, n in written.items() if dates.is_date(dates.with_offset(text)))
        if dated > MOST * total:
            texts = values.distinct(self.table.cells[column.name])[1].to_pylist()
            order = dates.date_order(values.names(texts), column.name, self.settings.date_order)
            return column.updated(kind="date", date_order=order, reads_zones=True)
        times = [text for text in written if math.isfinite(dates.clock_days(text))]
        share = sum(written[text] for text in times) / total
        are_days = all(text.endswith(("day", "days")) for text in times)  # numbers with a unit
        if not are_days and (share == 1 or (share > MOST and not is_few)):
            return column.updated(kind="time")
        return self._number(column, written, plain, bare, is_few) or self._text(column)

    def _number(
        self, column: Column, written: Counter[str], plain: Floats, bare: int, is_few: bool
    ) -> Column | None:
        total, units, words, has_limits = written.total() + bare, Counter({"": bare}), [], False
        for text, count in written.items():
            each = numerals.numeral(text)
            if not each or (each.is_limit and is_few):  # `<5` and `>5` are categories
                words.append(text)
            else:
                units[each.unit] += count
                has_limits |= each.is_limit
        if sum(len(each) == 1 and each.isalpha() for each in units) > 1:
            return None  # flats or seats, such as 3A and 3B
        unit = max(units, key=lambda each: (each != "", units[each]))
        unit = unit if unit in SIGNS or units[unit] >= units.total() / 2 else ""
        fitting = sum(count for each, count in units.items() if each in {"", unit, *SIGNS})
        number = column.updated(
            kind="number",
            codes=self.codes,
            unit=unit,
            has_limits=has_limits,
            is_fraction=unit == "%" or (not unit and self._plain(column, plain).is_fraction),
        )
        if fitting == total:
            return number
        if is_few:  # text that recurs is then a category of its own, as `3+` beside 0, 1 and 2
            recurs = any(written[text] >= 3 for text in words) or units.total() - fitting >= 3
            return number if fitting >= MOST * total and not recurs and not unit.isalpha() else None
        if fitting >= MOST * total:
            return number
        if len(words) == 1 and fitting == units.total():
            return number.updated(missing=(*column.missing, *words))
        if units.total() > MOST * total and 1 < len(+units) <= 4:
            log.warning(
                "Column %r has numbers in several units (%s), so it is read as text. To use them "
                "as numbers, convert them to one unit.",
                column.name,
                ", ".join(each or "none" for each in +units),
            )
        return None


def _are_compact_dates(known: Floats) -> bool:
    """As in 20240331. Serial numbers such as 20240101 to 20240131 stay within one month."""
    if not len(known) or known.min() < 19000101 or known.max() > 21001231 or (known % 1).any():
        return False
    written = np.unique(known).astype(int).astype(str)
    is_date = pd.to_datetime(written, format="%Y%m%d", errors="coerce").notna()
    return bool(is_date.all() and len({each[4:6] for each in written}) > 1)
