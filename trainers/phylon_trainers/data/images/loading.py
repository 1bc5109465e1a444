"""Loading a run's sources at one size and depth, with one list of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phylon.errors import InputError
from phylon.interfaces.data_source import Sources
from phylon.utils.logs import log
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images import (
    cached_decoding,
    copies,
    legacy_reading,
    mapped,
    pixels,
    scaling,
    sources,
)
from phylon_trainers.data.images.copies import Signatures
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.lists import Columns
from phylon_trainers.data.images.pictures import NO_CLASSES, ImageSet, Label, Pictures, some
from phylon_trainers.data.images.settings import ImageSettings

MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Loaded:
    """The splits that were given. Those that were not are drawn from `train`, the pool."""

    sets: Mapping[str, ImageSet]
    settings: ImageSettings

    @property
    def pool(self) -> ImageSet:
        return self.sets["train"]

    @property
    def fractions(self) -> dict[str, float]:
        """The fraction for each split that is to be drawn."""
        asked = {"valid": self.settings.valid_fraction, "test": self.settings.test_fraction}
        return {split: share for split, share in asked.items() if share and split not in self.sets}

    @cached_property
    def signatures(self) -> dict[str, Signatures]:
        full_range = scaling.full_range(self.pool.images[~self.pool.is_eight_bit])
        return {split: copies.signatures_of(each, full_range) for split, each in self.sets.items()}


def find(given: Sources, settings: ImageSettings) -> dict[str, Pictures]:
    columns = Columns(
        settings.target,
        settings.drop,
        settings.encoding,
        task=settings.list_task,
        group_by=settings.group_by,
    )
    found = sources.splits(given.data, columns)
    train = found["train"]
    columns = replace(columns, trained=train.reading.get("columns"), classes=train.classes)
    for split, source in (("valid", given.valid), ("test", given.test)):
        if source:
            found[split] = sources.held_out(source, split, columns)
    has_list = any("columns" in each.reading for each in found.values())
    may_be_inherited = given.history.seen or given.history.stored
    for name in ("target", "drop"):
        if getattr(settings, name) and not has_list and not may_be_inherited:
            raise InputError(
                f"{name!r} is a setting only for a table, or for a list of images. Leave it out."
            )
    if "columns" not in train.reading and (settings.group_by or settings.list_task == "regression"):
        what = "'group_by'" if settings.group_by else "A regression"
        raise InputError(f"{what} needs a table that lists the images, with a column for that.")
    return found


def load(found: Mapping[str, Pictures], settings: ImageSettings, cache: Cache | None) -> Loaded:
    typical = found["train"].typical_sides()
    sides = _working_sides(typical, settings.image_size)
    if sides != typical:
        sizes = (*typical, *sides, settings.image_size)
        log.info("Images of about %dx%d are shrunk to %dx%d, by image_size = %d.", *sizes)
    return Loaded(_sets(found, sides, None, cache), settings)


def load_as_first_version(found: Mapping[str, Pictures], settings: ImageSettings) -> Loaded | None:
    """None if that version could not read these images."""
    found = {split: legacy_reading.pictures(each) for split, each in found.items()}
    sides = legacy_reading.working_sides(found["train"].typical_sides(), settings.image_size)
    try:
        return Loaded(_sets(found, sides, False), settings)
    except InputError:
        return None


def fitted(images: ImageSet, where: str, channels: int, classes: Sequence[Label]) -> ImageSet:
    """The same images with these channels, and labels that index these classes."""
    if images.targets is None and tuple(classes) == NO_CLASSES:
        raise InputError(f"{where}: expected a list of images, with the training list's targets.")
    position = {str(name): index for index, name in enumerate(classes)}
    present = [str(images.classes[label]) for label in np.unique(images.labels)]
    if unknown := [name for name in present if name not in position]:
        raise InputError(
            f"{where}: expected the classes of the training images ({some(list(position))}), "
            f"found {some(unknown)}. Give the same class the same name in each."
        )
    lookup = np.array([position.get(str(name), -1) for name in images.classes])
    converted = mapped.with_channels(images.images, channels)
    return replace(images, images=converted, labels=lookup[images.labels], classes=classes)


def _sets(
    found: Mapping[str, Pictures], sides: Sides, deep: bool | None, cache: Cache | None = None
) -> dict[str, ImageSet]:
    train = cached_decoding.load(found["train"], sides, deep, cache)
    classes = _classes(train, found["train"].where)
    channels = 1 if pixels.is_grey(train.images) else 3
    sets = {}
    for split, each in found.items():
        images = (
            train if split == "train" else cached_decoding.load(each, sides, train.is_deep, cache)
        )
        sets[split] = fitted(images, each.where, channels, classes)
    return sets


def _working_sides(typical: Sides, limit: int) -> Sides:
    """A thin image keeps half the limit on its short side, and up to twice a square's area."""
    short, long = sorted(typical)
    if long <= max(2 * short, limit):
        return legacy_reading.working_sides(typical, limit)
    new_short = min(short, max(1, limit // 2))
    new_long = min(round(long * new_short / short), 2 * limit**2 // new_short)
    return (new_short, new_long) if typical[0] == short else (new_long, new_short)


def _classes(train: ImageSet, where: str) -> list[Label]:
    if train.targets is not None:
        return [*NO_CLASSES]
    classes = [train.classes[label] for label in np.unique(train.labels)]
    if len(classes) < 2:
        advice = " If the class folders are inside that one, point at it."
        raise InputError(
            f"{where}: expected at least two classes, found only {classes[0]!r}."
            + ("" if "columns" in train.reading else advice)
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{where}: found {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes
