"""Decoding files into the cache, a part at a time, so that no later run decodes them again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.mapped import MappedImages, part_rows
from phylon_trainers.data.images.pictures import FilePictures, ImageSet, Pictures, hashes, stacked
from phylon_trainers.data.progress import shown

# Part of every key. Raise it with any change that alters a decoded pixel or an image's signature.
VERSION = 1


def load(pictures: Pictures, sides: Sides, deep: bool | None, cache: Cache | None) -> ImageSet:
    """Arrays are in memory already, and stay there."""
    if cache is None or not isinstance(pictures, FilePictures):
        return pictures.load(sides, deep)
    count, decoders = len(pictures.paths), [version(name) for name in ("pillow", "tifffile")]
    decoding = _Decoding(
        pictures, sides, deep, shown(range(count), pictures.where, "images", count)
    )
    parts, keys = [], []
    for rows in part_rows(count, 3 * sides[0] * sides[1]):
        states = [_state(pictures.paths[row]) for row in rows]
        key = [VERSION, decoders, type(pictures).__name__, sides, deep, rows.start, states]
        part, key = decoding.part(rows, key, cache)
        if len(part):
            parts.append(part)
            keys.append(key)
    pictures.check_any(parts)
    rows_read, originals, is_eight_bit = (
        np.concatenate([part[name] for part in parts]) for name in ("row", "original", "is_8_bit")
    )
    return pictures.as_set(
        MappedImages.of(cache, keys), rows_read.tolist(), originals, is_eight_bit
    )


@dataclass
class _Decoding:
    pictures: FilePictures
    sides: Sides
    deep: bool | None
    progress: Iterator[int]

    def part(self, rows: range, key: Any, cache: Cache) -> tuple[NDArray[Any], Any]:
        """With its final key. A file that was skipped is tried again, and reported again."""
        is_known = cache.has(key)
        part = cache.array(key, lambda: self._decoded(rows))
        if is_known:
            list(islice(self.progress, len(rows)))
            skipped = sorted({*rows} - {*part["row"].tolist()})
            decoded = self.pictures.decoded(skipped, self.sides, self.deep)
            if mended := [row for row, found in zip(skipped, decoded, strict=True) if found]:
                key = [key, mended]
                part = cache.array(key, lambda: self._decoded(rows))
        return part, key

    def _decoded(self, rows: range) -> NDArray[Any]:
        read = {}
        for row, found in zip(
            rows, self.pictures.decoded(rows, self.sides, self.deep), strict=True
        ):
            next(self.progress, None)
            if found:
                read[row] = found
        if not read:
            return np.zeros(0, [("row", "<i8")])
        images, is_eight_bit = stacked([image for image, _ in read.values()], bool(self.deep))
        fields = [("row", "<i8"), ("original", "<u8"), ("is_8_bit", "?")]
        part = np.zeros(len(read), [*fields, ("image", images.dtype, images.shape[1:])])
        part["row"], part["is_8_bit"], part["image"] = list(read), is_eight_bit, images
        part["original"] = hashes(original for _, original in read.values())
        return part


def _state(path: Path) -> list[Any]:
    """It changes with the file's content, even if a tool sets the time of modification back."""
    with suppress(OSError):
        found = path.stat()
        return [str(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]
    return [str(path)]
