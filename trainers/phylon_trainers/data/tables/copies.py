"""Which rows are copies of each other, and which of them an ancestor has learned from.

Rows with equal inputs are copies: a network that has seen one can repeat its answer for the next.
But where the inputs have few values, rows repeat by chance, as new rows will. Holding all of them
out together would test the network on cases unlike new data, so each is split by itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon.interfaces.data_source import Seen

Hashes = NDArray[np.uint64]

FEW_COMBINATIONS, FEW_VALUES, LOOKUP_COMBINATIONS = 12, 20, 64
MIN_CATEGORY_ROWS = 8  # per category, as for a shop; fewer may be one patient's records
TARGET_BITS = np.uint64(16)


def hashes(parsed: pd.DataFrame, targets: Sequence[str], precision: type = np.float32) -> Hashes:
    """For each row, a hash of its inputs in the high bits, and of its targets in the low bits.

    At single precision, a row still matches after a spreadsheet or another format has rounded it.
    """
    columns = dict(parsed.items())
    inputs, wanted = (
        _hashed((columns[name] for name in sorted(names)), precision)
        for names in (set(parsed) - set(targets), targets)
    )
    return np.asarray(inputs >> TARGET_BITS << TARGET_BITS | wanted >> (64 - TARGET_BITS))


@dataclass(frozen=True)
class Copies:
    units: NDArray[np.intp]  # equal for copies
    is_by_chance: bool

    @classmethod
    def among(cls, parsed: pd.DataFrame, targets: Sequence[str]) -> Self:
        rows = hashes(parsed, targets, np.float64)
        combinations, whole = pd.factorize(rows >> TARGET_BITS)[0], pd.factorize(rows)[0]
        count, different = combinations.max() + 1, whole.max() + 1
        if count > len(rows) / 2:  # a minority of repeats can stay together at no cost
            return cls(combinations, False)
        agree = _agree(combinations, whole, pd.factorize(parsed[targets[0]])[0])
        if not _are_by_chance(parsed.drop(columns=targets), count, agree):
            return cls(combinations, False)
        # A measured target seldom repeats by chance, so whole rows can still be copies.
        is_measured = different > 2 * count and parsed[targets[0]].nunique() > different / 2
        return cls(whole if is_measured else np.arange(len(rows)), True)

    @property
    def count(self) -> int:
        """The rows that repeat an earlier one."""
        return len(self.units) - int(self.units.max()) - 1

    def known(self, seen: Sequence[bytes], rows: Hashes, order: Hashes) -> NDArray[np.bool_]:
        """Which of these rows are among those that any ancestor has `seen`."""
        earlier = [np.frombuffer(each, "<u8") for each in seen]
        if not earlier:
            return np.zeros(len(rows), bool)
        if not self.is_by_chance:
            return np.isin(rows >> TARGET_BITS, np.concatenate(earlier) >> TARGET_BITS)
        # Equal rows cannot be told apart, so as many count as known as an ancestor had.
        had = pd.concat([pd.Series(own).value_counts() for own in earlier]).groupby(level=0).max()
        backwards = pd.Series(rows).iloc[np.argsort(order, kind="stable")[::-1]]
        place = backwards.groupby(backwards).cumcount().sort_index().to_numpy()
        return np.asarray(place < had.reindex(rows, fill_value=0).to_numpy())


def as_seen(train: Hashes, valid: Hashes) -> Seen:
    return Seen(*(np.sort(each).astype("<u8").tobytes() for each in (train, valid)))


def _hashed(columns: Iterable[pd.Series], precision: type) -> Hashes:
    found = np.zeros(1, np.uint64)
    with np.errstate(over="ignore"):
        for cells in columns:
            # The sum turns -0.0 into 0.0.
            own = cells.to_numpy().astype(precision) + 0 if cells.dtype == float else cells.array
            found = found * np.uint64(1_000_003) + pd.util.hash_array(own)
    return np.asarray(pd.util.hash_array(found))


def _agree(inputs: NDArray[np.intp], whole: NDArray[np.intp], targets: NDArray[np.intp]) -> bool:
    """Whether rows with equal inputs differ in their targets far less often than any two rows."""
    same_inputs, same_rows, same_targets = (
        (np.bincount(codes) ** 2.0).sum() - len(codes) for codes in (inputs, whole, targets)
    )
    pairs = len(inputs) * (len(inputs) - 1.0)
    return bool(1 - same_rows / same_inputs < (1 - same_targets / pairs) / 4)


def _are_by_chance(inputs: pd.DataFrame, count: int, targets_agree: bool) -> bool:
    """`count` is the number of different combinations of the inputs."""
    if count <= FEW_COMBINATIONS:
        return True
    columns = [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in inputs.items()]
    sizes = [codes.max() + 1 for codes in columns]
    if targets_agree and (count > LOOKUP_COMBINATIONS or max(sizes) > FEW_VALUES):
        return False
    is_deciding = (np.array(sizes) == count) & (inputs.dtypes == "category")
    if not targets_agree and is_deciding.any() and len(inputs) >= MIN_CATEGORY_ROWS * count:
        return True  # one category, such as a shop, and columns that describe it
    # With each column shuffled by itself, no row is a copy, and any repeat is by chance.
    rng, shuffled = np.random.default_rng(0), np.zeros(len(inputs), np.int64)
    for codes, size in zip(columns, sizes, strict=True):
        counts = np.sort(np.bincount(codes))
        column = rng.permutation(np.repeat(range(size), counts))
        shuffled = pd.factorize(shuffled * size + column)[0]
        if shuffled.max() >= len(inputs) - 1:
            break
    repeats, by_chance = len(inputs) - count, len(inputs) - shuffled.max() - 1
    return bool(shuffled.max() + 1 <= 1.5 * count and by_chance >= 0.8 * repeats)
