"""Drawing held-out rows from each class, in an order that only the pixels and the seed decide."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.data.images.copies import content
from phylon_trainers.data.images.mapped import remembered
from phylon_trainers.data.images.pictures import ImageSet

Rows = dict[str, list[int]]  # by split


@dataclass(frozen=True)
class Limits:
    """Which groups of copies may not be drawn, and which validation takes first."""

    not_test: Set[int] = frozenset()
    not_valid: Set[int] = frozenset()
    validated: Set[int] = frozenset()


def shuffle_keys(images: ImageSet, seed: int, *, copies_apart: bool = False) -> list[bytes]:
    """Equal images have equal keys, unless `copies_apart`. File names and order do not matter."""

    def hashed() -> NDArray[np.void]:
        found = (hashlib.sha256(b"%d/" % seed + content(each)).digest() for each in images.images)
        return np.frombuffer(b"".join(found), "V32")

    keys: list[bytes] = remembered(images.images, ["shuffle keys", seed], hashed).tolist()
    if copies_apart:
        counts: Counter[tuple[bytes, int]] = Counter()
        for row, image in enumerate(zip(keys.copy(), images.labels.tolist(), strict=True)):
            counts[image] += 1
            keys[row] = hashlib.sha256(b"%s/%d/%d" % (*image, counts[image])).digest()
    return keys


def interleaved(rows: Iterable[int], labels: Sequence[int], keys: Sequence[bytes]) -> list[int]:
    """Alternates the classes, so that the first n rows are as balanced as the data allows."""
    by_class = defaultdict(list)
    for row in sorted(rows, key=lambda row: (labels[row], keys[row], row)):
        by_class[labels[row]].append(row)
    return [row for row in chain(*zip_longest(*by_class.values())) if row is not None]


def draw(
    labels: Sequence[int],
    keys: Sequence[bytes],
    groups: Sequence[int],
    fractions: Mapping[str, float],
    limits: Limits,
) -> Rows:
    """Whole groups go to the splits in `fractions`, and the rest to `train`."""
    members = defaultdict(list)
    for row in sorted(range(len(keys)), key=lambda row: (keys[row], labels[row])):
        members[groups[row]].append(row)
    # A group with images of several classes is counted with the most common of them.
    by_class = defaultdict(list)
    for group, rows in members.items():
        by_class[Counter(labels[row] for row in rows).most_common(1)[0][0]].append(group)
    # A class that is not the most common in any group still needs one for training.
    a_group_of = {labels[row]: group for group, rows in members.items() for row in rows}
    needed = {group for label, group in a_group_of.items() if label not in by_class}

    split_of: dict[int, str] = {}
    for own in by_class.values():
        free = [group for group in own if group not in needed]
        for_valid = [group for group in free if group not in limits.not_valid]
        for_test = [group for group in free if group not in limits.not_test]
        wanted = _share(len(own), fractions.get("test"))
        needs_valid = _share(len(own) - wanted, fractions.get("valid")) > 0
        if needs_valid and 1 < len(for_test) <= wanted and {*for_valid} <= {*for_test}:
            wanted = len(for_test) - _share(len(for_test), 1 / 3)  # or validation would get none
        split_of |= dict.fromkeys(test := for_test[:wanted], "test")
        for_valid = [group for group in for_valid if group not in split_of]
        for_valid.sort(key=lambda group: group not in limits.validated)
        wanted = _share(len(own) - len(test), fractions.get("valid"))
        split_of |= dict.fromkeys(for_valid[:wanted], "valid")

    drawn: Rows = {split: [] for split in ("train", *fractions)}
    for row, group in enumerate(groups):
        drawn[split_of.get(group, "train")].append(row)
    return {split: interleaved(rows, labels, keys) for split, rows in drawn.items()}


def _share(count: int, fraction: float | None) -> int:
    """Every class keeps an image to train on, and holds one out if it has two or more."""
    return min(max(1, round(fraction * count)), count - 1) if fraction else 0
