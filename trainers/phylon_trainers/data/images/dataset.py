"""A run's images: one size, one list of classes, and three splits."""

import hashlib
import json
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.genomes.blocks.size import Shape
from phylon.interfaces.data_source import UNUSED, Dataset, DataSource, Seen, Sources, Stored
from phylon.utils.logs import log
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images import (
    legacy_reading,
    lists,
    loading,
    memory,
    sampling,
    scaling,
    sources,
    splitting,
)
from phylon_trainers.data.images.loading import Loaded
from phylon_trainers.data.images.mapped import remembered
from phylon_trainers.data.images.pictures import ImageSet, Pictures, some
from phylon_trainers.data.images.sampling import Rows
from phylon_trainers.data.images.settings import ImageSettings
from phylon_trainers.data.images.splitting import Choice


@dataclass(frozen=True)
class ImageData:
    train: ImageSet
    valid: ImageSet | None = None
    test: ImageSet | None = None
    unused: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    seen: Seen | None = None
    overlap: int = 0

    @property
    def splits(self) -> dict[str, ImageSet]:
        every = {"train": self.train, "valid": self.valid, "test": self.test}
        return {split: images for split, images in every.items() if images}

    @property
    def shape(self) -> Shape:
        _, height, width, channels = self.train.images.shape
        return Shape(channels, height, width)

    def summary(self) -> Dataset:
        splits = self.splits
        scale = self.train.reading.get("scale")
        values = f" with values mostly from {scale['low']:g} to {scale['high']:g}" if scale else ""
        valid = f", {len(self.valid):,} validation" if self.valid else ""
        held_out = {name: sorted(each.names) for name, each in splits.items() if name != "train"}
        return Dataset(
            description=f"{len(self.train):,} training{valid} and "
            f"{len(self.test or ()):,} test images, "
            f"{'grey' if self.shape.channels == 1 else 'colour'}{values}, "
            f"at {self.shape.height}x{self.shape.width}; {self._task()}",
            fingerprints={name: fingerprint(images) for name, images in splits.items()},
            split={**held_out, **self.unused},
            terminals={"outputs": self.train.target_names or [*map(str, self.train.classes)]},
            seen=self.seen,
            overlap=self.overlap,
        )

    def _task(self) -> str:
        if names := self.train.target_names:
            has_labels = "labels" in self.train.reading["columns"]["targets"]
            return f"{'yes or no for each' if has_labels else 'regression'} of {some(names)}"
        counts = np.bincount(self.train.labels)
        sizes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        return f"{len(counts)} classes of {sizes} training images: {some(self.train.classes)}"


class ImageSource(DataSource):
    reads = sources.READS
    to_file = staticmethod(memory.to_npz)

    def __init__(self, given: Sources, settings: ImageSettings) -> None:
        self.cache = Cache(given.cache or self._temporary_folder())
        self.images = read(given, settings, self.cache)
        self.dataset = self.images.summary()

    def _temporary_folder(self) -> Path:
        """It lasts as long as this source."""
        weakref.finalize(self, shutil.rmtree, folder := Path(tempfile.mkdtemp()), True)
        return folder

    @classmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        """A list whose paths are dropped is a table, and so is a workbook with a chosen sheet."""
        if given.get("sheet") is not None and lists.is_table_file(source):
            return False
        if given.get("drop") and lists.is_table_file(source):
            return lists.is_list(source, ImageSettings.pick({"drop": given["drop"]}).drop)
        return sources.is_labelled_source(source)


def read(given: Sources, settings: ImageSettings, cache: Cache | None = None) -> ImageData:
    """With a cache, files are decoded into it and not into memory."""
    found = loading.find(given, settings)
    if given.history.stored:
        return _as_stored(found, settings, given.history.stored, given.data, cache)
    loaded, seen = loading.load(found, settings, cache), given.history.seen
    if seen:
        loaded = _as_parent_read(found, loaded, seen) or loaded
    return _assembled(loaded, splitting.choose(loaded, seen, given.data))


def fingerprint(images: ImageSet) -> str:
    head, labels = json.dumps([images.images.shape, images.classes]), images.labels.astype("<i8")
    if scale := images.reading.get("scale"):
        head += json.dumps(scale)
    head += "".join(
        json.dumps(e.tolist()) for e in (images.targets, images.groups) if e is not None
    )

    def compute() -> NDArray[np.str_]:
        hashed = hashlib.sha256(head.encode())
        for image in images.images:
            hashed.update(np.ascontiguousarray(image).data)
        hashed.update(labels.tobytes())
        return np.array([hashed.hexdigest()[:32]])

    return str(remembered(images.images, ["fingerprint", head, labels.tolist()], compute)[0])


def _assembled(loaded: Loaded, choice: Choice) -> ImageData:
    rows = choice.rows
    source = {split: split if split in loaded.sets else "train" for split in rows}
    sets = {split: loaded.sets[source[split]].take(own) for split, own in rows.items()}
    if (train := sets["train"]).is_deep:
        scale = scaling.fit_scale(train.images, train.is_eight_bit)
        sets = {split: images.scaled(scale) for split, images in sets.items()}
    unused = {}
    for name in (name for name in UNUSED if name in loaded.sets):
        used = {row for split, own in rows.items() if source[split] == name for row in own}
        if left := [each for row, each in enumerate(loaded.sets[name].names) if row not in used]:
            unused[UNUSED[name]] = sorted(left)
    signatures = {s: loaded.signatures[source[s]][own].tobytes() for s, own in rows.items()}
    seen = Seen(signatures["train"], signatures.get("valid", b""))
    return ImageData(**sets, unused=unused, seen=seen, overlap=choice.overlap)


def _as_parent_read(
    found: Mapping[str, Pictures], loaded: Loaded, seen: Sequence[Seen]
) -> Loaded | None:
    """The images as Phylon 0.1.0 read them, if the parent run did so and they are unchanged."""
    own, parents = loaded.signatures["train"], splitting.stored_signatures(seen[0].train)
    if not np.isin(parents["original"], own["original"]).all():
        return None
    if splitting.parents_rows(loaded, seen):
        return None
    is_read_alike = np.isin(parents["pixels"], own["pixels"]).all()
    if is_read_alike and not legacy_reading.skips_a_large_file(found["train"]):
        return None
    earlier = loading.load_as_first_version(found, loaded.settings)
    if not earlier or not splitting.parents_rows(earlier, seen):
        return None
    log.warning(
        "The images are read as Phylon 0.1.0 read them for the first run, so that its weights "
        "carry over. A run from scratch would keep more of their detail."
    )
    return earlier


def _as_stored(
    found: Mapping[str, Pictures],
    settings: ImageSettings,
    stored: Stored,
    where: str,
    cache: Cache | None,
) -> ImageData:
    """The reading and split that give the stored fingerprints.

    If none does, the data has changed. Then the first one is returned, for the caller to refuse.
    """
    first_found, refusal = None, InputError(f"{where}: its images have changed.")
    for load in (partial(loading.load, cache=cache), loading.load_as_first_version):
        try:
            loaded = load(found, settings)
        except InputError as error:
            refusal = error
            continue
        for rows in _possible_rows(loaded, stored, where) if loaded else ():
            if loaded and all(rows.values()) and rows.keys() == stored.fingerprints.keys():
                data = _assembled(loaded, Choice(rows))
                if {s: fingerprint(each) for s, each in data.splits.items()} == stored.fingerprints:
                    return data
                first_found = first_found or data
    if first_found is None:
        raise refusal
    return first_found


def _possible_rows(loaded: Loaded, stored: Stored, where: str) -> Iterator[Rows]:
    """The splits by the stored names and then, since files may have been renamed, drawn again."""
    pool, seed, given = loaded.pool, loaded.settings.split_seed, splitting.given_rows(loaded)
    if "test" in given:
        left_out, names = set(stored.split.get(UNUSED["test"], ())), loaded.sets["test"].names
        given["test"] = [row for row in given["test"] if names[row] not in left_out]
    given = {split: rows for split, rows in given.items() if rows}

    drawn = [split for split in loaded.fractions if split in stored.split]
    place = {name: s for s in (*drawn, UNUSED["train"]) for name in stored.split.get(s, ())}
    places, labels = [place.get(name, "train") for name in pool.names], pool.labels.tolist()
    for copies_apart in sorted({False, splitting.has_few_values(loaded)}):
        keys = sampling.shuffle_keys(pool, seed, copies_apart=copies_apart)
        yield given | {
            split: sampling.interleaved(
                (r for r, s in enumerate(places) if s == split), labels, keys
            )
            for split in ("train", *drawn)
        }
    yield given | legacy_reading.split(pool, loaded.fractions, seed)
    with suppress(InputError):
        yield splitting.choose(loaded, (), where).rows
