"""Images that have been found but not yet decoded, and sets of decoded images."""

import hashlib
import statistics
from collections.abc import Generator, Iterable, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon.utils.names import first_few
from phylon_trainers.data.images import depth, files, mapped, pixels, scaling
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.mapped import Images
from phylon_trainers.data.progress import shown

Label = int | str
Decoded = tuple[NDArray[Any], bytes]  # an image and its file's hash

NO_CLASSES = ("",)  # images with `targets` are split as if they were all of one class
MAX_BYTES = 8 * 2**30
SIZE_SAMPLE = 200
LARGE_PIXELS = 16_000_000


@dataclass(frozen=True)
class ImageSet:
    """Images of one size. `names` are paths or row numbers, and `labels` index `classes`.

    `images` are bytes, or floats if any is deep: in their own units until they are `scaled`.
    """

    images: Images
    names: Sequence[int | str]
    labels: NDArray[np.int64]
    classes: Sequence[Label]
    originals: NDArray[np.uint64]  # a hash of each file or array, as it was before resizing
    is_eight_bit: NDArray[np.bool_]
    # What a model needs to read new images the same way: a deep set's `scale`, a list's `columns`.
    reading: Mapping[str, Any] = field(default_factory=dict)
    targets: NDArray[np.float64] | None = None  # from a list: numbers, or several yes/no labels
    groups: NDArray[np.str_] | None = None  # from a list too, and empty for an image without one

    def __len__(self) -> int:
        return len(self.images)

    @property
    def is_deep(self) -> bool:
        return bool(self.images.dtype != np.uint8)

    @property
    def actual(self) -> NDArray[Any]:
        return self.labels if self.targets is None else self.targets

    @property
    def target_names(self) -> list[str]:
        targets = self.reading.get("columns", {}).get("targets")
        return [each["name"] for each in targets["columns"]] if targets else []

    def take(self, rows: Sequence[int]) -> "ImageSet":
        rows = list(rows)
        return replace(
            self,
            images=self.images[rows],
            names=[self.names[row] for row in rows],
            labels=self.labels[rows],
            originals=self.originals[rows],
            is_eight_bit=self.is_eight_bit[rows],
            targets=_taken(self.targets, rows),
            groups=_taken(self.groups, rows),
        )

    def scaled(self, scale: Mapping[str, float]) -> "ImageSet":
        def convert(row: int) -> NDArray[Any]:
            return depth.scaled(self.images[row], self.is_eight_bit[row], scale)

        images = mapped.as_floats(self.images, ["scaled", scale], convert)
        return replace(self, images=images, reading={**self.reading, "scale": scale})


@dataclass(frozen=True)
class ArrayPictures:
    where: str
    images: NDArray[Any]
    labels: NDArray[np.int64]
    classes: Sequence[Label]
    is_eight_bit: NDArray[np.bool_] | None = None  # if only some are
    reading: Mapping[str, Any] = field(default_factory=dict)

    def typical_sides(self) -> Sides:
        return self.images.shape[1], self.images.shape[2]

    def load(self, sides: Sides, deep: bool | None = None) -> ImageSet:
        """As floats if `deep`, and otherwise as bytes. None lets the images decide."""
        deep = not scaling.fits_bytes(self.images) if deep is None else deep
        images, count = self.images, len(self.images)
        if not deep:
            try:
                images = pixels.eight_bit(images)
            except ValueError as error:
                raise InputError(f"{self.where}: {error}.") from None
        if deep or images.shape[1:] not in ((*sides, 1), (*sides, 3)):
            _check_memory(self.where, count, sides, deep)
            each = shown(images, self.where, "images", count)
            images = np.stack([depth.conform_at_depth(image, sides) for image in each])
        flags = np.full(count, images.dtype == np.uint8)
        return ImageSet(
            images.astype(np.float32) if deep and flags.all() else images,
            range(count),
            self.labels,
            self.classes,
            hashes(image.tobytes() for image in self.images),
            flags if self.is_eight_bit is None else self.is_eight_bit,
        )


@dataclass(frozen=True)
class FilePictures:
    where: str
    paths: Sequence[Path]
    names: Sequence[str]
    labels: NDArray[np.int64]
    classes: Sequence[Label]
    reading: Mapping[str, Any] = field(default_factory=dict)
    targets: NDArray[np.float64] | None = None
    groups: NDArray[np.str_] | None = None

    @classmethod
    def under(
        cls, root: Path, paths: Sequence[Path], labels: NDArray[np.int64], classes: Sequence[Label]
    ) -> Self:
        names = [path.relative_to(root).as_posix() for path in paths]
        return cls(str(root), paths, names, labels, classes)

    def typical_sides(self) -> Sides:
        found = []
        sample = self.paths[:: max(1, len(self.paths) // SIZE_SAMPLE)]
        for path in shown(sample, f"the sizes in {self.where}", "images", len(sample)):
            with suppress(Exception):  # `load` names the files that cannot be read
                found.append(self._sides_of(path))
        heights, widths = zip(*found or [(1, 1)], strict=True)
        return statistics.median_low(heights), statistics.median_low(widths)

    def load(self, sides: Sides, deep: bool | None = None) -> ImageSet:
        count, read = len(self.paths), {}
        _check_memory(self.where, count, sides, bool(deep))
        with closing(self.decoded(range(count), sides, deep)) as decoded:
            for row, found in enumerate(shown(decoded, self.where, "images", count)):
                if found:
                    read[row] = found
                    _check_memory(self.where, count, sides, found[0].dtype != np.uint8)
        self.check_any(read)
        images, is_eight_bit = stacked([image for image, _ in read.values()], bool(deep))
        originals = hashes(original for _, original in read.values())
        return self.as_set(images, list(read), originals, is_eight_bit)

    def decoded(
        self, rows: Sequence[int], sides: Sides, deep: bool | None
    ) -> Generator[Decoded | None]:
        """In order. A file that cannot be read is reported, and gives None."""
        paths, threads = [self.paths[row] for row in rows], ThreadPoolExecutor(max_workers=8)

        def if_small(path: Path) -> Decoded | str | None:
            return None if _is_costly(path) else self._attempt(path, sides, deep)

        try:
            for path, found in zip(paths, threads.map(if_small, paths), strict=True):
                # Large images are decoded here, one at a time, so that each reuses the memory.
                found = self._attempt(path, sides, deep) if found is None else found
                if isinstance(found, str):
                    log.warning("Skipped %s: %s.", path, found)
                yield None if isinstance(found, str) else found
        finally:
            threads.shutdown(cancel_futures=True)

    def check_any(self, read: Sized) -> None:
        if not len(read):
            where = self.where if self.paths[1:] else self.paths[0]
            raise InputError(f"{where}: found no image that can be read.")

    def as_set(
        self,
        images: Images,
        rows: list[int],
        originals: NDArray[np.uint64],
        is_eight_bit: NDArray[np.bool_],
    ) -> ImageSet:
        names, labels = [self.names[row] for row in rows], self.labels[rows]
        listed = self.reading, _taken(self.targets, rows), _taken(self.groups, rows)
        return ImageSet(images, names, labels, self.classes, originals, is_eight_bit, *listed)

    def _sides_of(self, path: Path) -> Sides:
        return pixels.file_sides(path)

    def _decode(self, path: Path, sides: Sides, deep: bool | None) -> NDArray[Any]:
        return pixels.read_file(path, sides) if deep is False else depth.read_at_depth(path, sides)

    def _attempt(self, path: Path, sides: Sides, deep: bool | None) -> Decoded | str:
        """Or why it cannot be read. Decoders raise errors of every kind."""
        try:
            image = self._decode(path, sides, deep)
            with path.open("rb") as file:
                return image, hashlib.file_digest(file, "sha256").digest()
        except MemoryError:
            raise
        except Exception as error:
            return str(error).rstrip(".")


Pictures = ArrayPictures | FilePictures


def header_of(path: Path) -> Image.Image | None:
    """The image's format and size, without its pixels. None if Pillow cannot open it."""
    with suppress(Exception), path.open("rb") as file:
        return files.open_image(file)
    return None


def _is_costly(path: Path) -> bool:
    """Whether decoding needs much memory. A JPEG is shrunk as it is decoded, unless progressive."""
    if (image := header_of(path)) is None:  # it may be a TIFF that Pillow does not know
        return True
    is_shrunk = image.format in ("JPEG", "MPO") and not image.info.get("progressive")
    return image.width * image.height > LARGE_PIXELS and not is_shrunk


def stacked(
    images: Sequence[NDArray[Any]], deep: bool = False
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Images of one size in one array, of floats if `deep`, and which of them were bytes."""
    channels = max(image.shape[-1] for image in images)
    stack = np.stack([pixels.with_channels(image, channels) for image in images])
    is_eight_bit = np.array([image.dtype == np.uint8 for image in images])
    return stack.astype(np.float32) if deep and is_eight_bit.all() else stack, is_eight_bit


def hashes(contents: Iterable[bytes]) -> NDArray[np.uint64]:
    return np.frombuffer(b"".join(hashlib.sha256(each).digest()[:8] for each in contents), "<u8")


def _taken(values: NDArray[Any] | None, rows: list[int]) -> NDArray[Any] | None:
    return None if values is None else values[rows]


def _check_memory(where: str, count: int, sides: Sides, deep: bool) -> None:
    needed = count * sides[0] * sides[1] * 3 * (4 if deep else 1)
    if needed > MAX_BYTES:
        raise InputError(
            f"{where}: {count:,} images of {sides[0]}x{sides[1]} need {needed / 2**30:.1f} GiB, "
            f"over the limit of {MAX_BYTES // 2**30} GiB. Lower image_size, or use fewer images."
        )


def some(names: Sequence[Any]) -> str:
    return first_few([repr(str(name)) for name in names])
