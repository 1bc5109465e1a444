"""A run's images: one size, one list of classes, and three splits."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from phylon.engine.trainer import Dataset, Sources
from phylon.errors import InputError
from phylon.genomes.block_size import Shape
from phylon.settings import Settings
from phylon_trainers.images import pixels, sources
from phylon_trainers.images.pictures import ImageSet, Label, Pictures
from phylon_trainers.images.pixels import Sides

log = logging.getLogger("phylon")

MAX_CLASSES = 10_000
DIM = 16


class ImageSettings(Settings):
    image_size: int = Field(
        32, ge=1, le=1024, description="Images are shrunk until their longer side is at most this."
    )
    test_fraction: float = Field(
        0.2, ge=0, lt=1, description="Share of each class for the test, if no split is given."
    )
    valid_fraction: float = Field(
        0.1, gt=0, lt=1, description="Share of the rest for validation, if no split is given."
    )
    split_seed: int = Field(
        0, ge=0, description="Seed of the split, so that runs with another `seed` can be compared."
    )


@dataclass(frozen=True)
class ImageData:
    train: ImageSet
    valid: ImageSet
    test: ImageSet | None = None

    @property
    def splits(self) -> dict[str, ImageSet]:
        return {split: images for split, images in vars(self).items() if images is not None}

    @property
    def shape(self) -> Shape:
        _, height, width, channels = self.train.images.shape
        return Shape(channels, height, width)

    def summary(self) -> Dataset:
        splits = self.splits
        counts = np.bincount(self.train.labels)
        sizes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        return Dataset(
            description=f"{len(self.train):,} training, {len(self.valid):,} validation and "
            f"{len(self.test or ()):,} test images, "
            f"{'grey' if self.shape.channels == 1 else 'colour'}, "
            f"at {self.shape.height}x{self.shape.width}; {len(counts)} classes of {sizes} "
            f"training images: {_some([str(name) for name in self.train.classes])}",
            fingerprints={name: fingerprint(images) for name, images in splits.items()},
            split={
                name: sorted(images.names) for name, images in splits.items() if name != "train"
            },
            terminals={"outputs": [str(name) for name in self.train.classes]},
        )


def read(given: Sources, settings: ImageSettings) -> ImageData:
    found = sources.splits(given.data)
    for split, source in (("valid", given.valid), ("test", given.test)):
        if source:
            found[split] = sources.held_out(source, split)

    sides = _working_sides(found["train"], settings.image_size)
    train = found["train"].load(sides)
    classes = _classes(train, found["train"].where)
    if (brightest := train.images.max()) < DIM:
        log.warning(
            "The brightest pixel is only %d of 255. If these are 16-bit files, which are scaled "
            "from 65,535, rescale them to their full range so that no detail is lost.",
            brightest,
        )
    channels = 1 if pixels.is_grey(train.images) else 3
    sets = {
        split: fitted(
            train if split == "train" else each.load(sides), each.where, channels, classes
        )
        for split, each in found.items()
    }

    pool = sets["train"]
    groups = _shuffled_groups(pool, settings.split_seed)
    for split, fraction in (("test", settings.test_fraction), ("valid", settings.valid_fraction)):
        if split in sets:
            sets[split] = sets[split].take(
                _rows(_shuffled_groups(sets[split], settings.split_seed))
            )
            continue
        if not fraction:
            continue
        # Every class keeps an image to train on, and gives one if it has another.
        sizes = [min(max(1, round(fraction * len(own))), len(own) - 1) for own in groups]
        sets[split] = pool.take(_rows([own[:n] for own, n in zip(groups, sizes, strict=True)]))
        groups = [own[n:] for own, n in zip(groups, sizes, strict=True)]
        if not len(sets[split]):
            raise InputError(
                f"{given.data}: too few images to split off a {split} set. Expected at least 3 "
                "different images in a class."
            )
        if absent := [str(name) for name, n in zip(classes, sizes, strict=True) if not n]:
            log.warning("Too few images of %s for any to be in the %s set.", _some(absent), split)
    sets["train"] = pool.take(_rows(groups))
    _check_overlap(sets)
    return ImageData(**sets)


def fitted(images: ImageSet, where: str, channels: int, classes: Sequence[Label]) -> ImageSet:
    """The same images with these channels, and labels that index these classes."""
    position = {str(name): index for index, name in enumerate(classes)}
    present = [str(images.classes[label]) for label in np.unique(images.labels)]
    if strangers := [name for name in present if name not in position]:
        raise InputError(
            f"{where}: expected the classes of the training images ({_some(list(position))}), "
            f"found {_some(strangers)}. Give the same class the same name in each."
        )
    lookup = np.array([position.get(str(name), -1) for name in images.classes])
    converted = pixels.with_channels(images.images, channels)
    return replace(images, images=converted, labels=lookup[images.labels], classes=classes)


def fingerprint(images: ImageSet) -> str:
    hashed = hashlib.sha256(json.dumps([images.images.shape, images.classes]).encode())
    hashed.update(np.ascontiguousarray(images.images).data)
    hashed.update(images.labels.astype("<i8").tobytes())
    return hashed.hexdigest()[:32]


def _working_sides(pictures: Pictures, limit: int) -> Sides:
    height, width = pictures.typical_sides()
    scale = min(1.0, limit / max(height, width))
    if scale < 1:
        log.info("Images of about %dx%d are shrunk to image_size = %d.", height, width, limit)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _classes(train: ImageSet, where: str) -> list[Label]:
    classes = [train.classes[label] for label in np.unique(train.labels)]
    if len(classes) < 2:
        raise InputError(
            f"{where}: expected at least two classes, found only {classes[0]!r}. If the class "
            "folders are inside that one, point at it."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{where}: found {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes


def _check_overlap(sets: Mapping[str, ImageSet]) -> None:
    """Real sets repeat a few images. Many repeats mean that one split was given twice."""
    hashes = {
        split: {hashlib.sha256(image.tobytes()).digest() for image in each.images}
        for split, each in sets.items()
    }
    for split, other in (("test", "train"), ("valid", "train"), ("test", "valid")):
        if split not in sets:
            continue
        shared, total = len(hashes[split] & hashes[other]), len(hashes[split])
        found = f"{shared:,} of {total:,} different {split} images are also {other} images"
        if shared > total / 2:
            raise InputError(
                f"Expected splits with images of their own, but {found}. Give other data for one "
                "of them, or leave it out to have it split off."
            )
        if shared:
            log.warning("%s, which flatters the %s score.", found, split)


def _shuffled_groups(images: ImageSet, seed: int) -> list[list[list[int]]]:
    """For each class, its groups of identical images, in an order that the pixels and seed decide.

    So file names and order do not matter, and copies of one image never straddle a split.
    """
    groups: list[dict[bytes, list[int]]] = [defaultdict(list) for _ in images.classes]
    for row, (image, label) in enumerate(zip(images.images, images.labels, strict=True)):
        groups[label][hashlib.sha256(b"%d/" % seed + image.tobytes()).digest()].append(row)
    return [[own[key] for key in sorted(own)] for own in groups]


def _rows(groups: Sequence[Sequence[Sequence[int]]]) -> list[int]:
    """The classes take turns, so that the first n rows are as balanced as the data allows."""
    by_class = [iter([row for group in own for row in group]) for own in groups]
    rows: list[int] = []
    while by_class:
        turn = [(own, row) for own in by_class if (row := next(own, None)) is not None]
        by_class = [own for own, _ in turn]
        rows += [row for _, row in turn]
    return rows


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")
