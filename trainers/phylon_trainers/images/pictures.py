"""Images that have been found but not yet decoded, and what they become once they are."""

import logging
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from phylon.errors import InputError
from phylon_trainers.images import pixels
from phylon_trainers.images.pixels import Pixels, Sides

log = logging.getLogger("phylon")

Label = int | str

MAX_BYTES = 8 * 2**30
SIZE_SAMPLE = 200


@dataclass(frozen=True)
class ImageSet:
    """Images of one size. `names` are paths or row numbers, and `labels` index `classes`."""

    images: Pixels
    names: Sequence[int | str]
    labels: NDArray[np.int64]
    classes: Sequence[Label]

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: Sequence[int]) -> "ImageSet":
        names = [self.names[row] for row in rows]
        return ImageSet(self.images[list(rows)], names, self.labels[list(rows)], self.classes)


class Pictures(Protocol):
    @property
    def where(self) -> str: ...

    def typical_sides(self) -> Sides: ...

    def load(self, sides: Sides) -> ImageSet: ...


@dataclass(frozen=True)
class ArrayPictures:
    where: str
    images: Pixels
    labels: NDArray[np.int64]
    classes: Sequence[Label]

    def typical_sides(self) -> Sides:
        return self.images.shape[1], self.images.shape[2]

    def load(self, sides: Sides) -> ImageSet:
        images = self.images
        if images.shape[1:] not in ((*sides, 1), (*sides, 3)):
            check_room(self.where, len(images), sides)
            images = np.stack([pixels.conform_array(image, sides) for image in images])
        return ImageSet(images, range(len(images)), self.labels, self.classes)


@dataclass(frozen=True)
class FilePictures:
    root: Path
    paths: Sequence[Path]
    labels: NDArray[np.int64]
    classes: Sequence[Label]

    @property
    def where(self) -> str:
        return str(self.root)

    def typical_sides(self) -> Sides:
        found = []
        for path in self.paths[:: max(1, len(self.paths) // SIZE_SAMPLE)]:
            with suppress(Exception):  # `load` names the files that cannot be read
                found.append(pixels.file_sides(path))
        heights, widths = zip(*found or [(1, 1)], strict=True)
        return statistics.median_low(heights), statistics.median_low(widths)

    def load(self, sides: Sides) -> ImageSet:
        check_room(self.where, len(self.paths), sides)
        with ThreadPoolExecutor(max_workers=8) as threads:
            decoded = list(threads.map(lambda path: _decode(path, sides), self.paths))
        images = {}
        for row, image in enumerate(decoded):
            if isinstance(image, str):
                log.warning("Skipped %s: %s.", self.paths[row], image)
            else:
                images[row] = image
        if not images:
            where = self.paths[0] if len(self.paths) == 1 else self.root
            raise InputError(f"{where}: found no image that can be read.")
        channels = max(image.shape[-1] for image in images.values())
        return ImageSet(
            np.stack([pixels.with_channels(image, channels) for image in images.values()]),
            [self.paths[row].relative_to(self.root).as_posix() for row in images],
            self.labels[list(images)],
            self.classes,
        )


def check_room(where: str, count: int, sides: Sides) -> None:
    needed = count * sides[0] * sides[1] * 3
    if needed > MAX_BYTES:
        raise InputError(
            f"{where}: {count:,} images of {sides[0]}x{sides[1]} need {needed / 2**30:.1f} GiB, "
            f"over the limit of {MAX_BYTES // 2**30} GiB. Lower image_size, or use fewer images."
        )


def _decode(path: Path, sides: Sides) -> Pixels | str:
    """The image, or why it cannot be read. Decoders raise errors of every kind."""
    try:
        return pixels.read_file(path, sides)
    except MemoryError:
        raise
    except UnidentifiedImageError:
        return f"it is not a readable {', '.join(pixels.FORMATS[:-1])} or {pixels.FORMATS[-1]} file"
    except Exception as error:
        return str(error).rstrip(".")
