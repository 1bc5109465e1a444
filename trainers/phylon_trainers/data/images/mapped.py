"""Images that stay in the cache's files, so that their number is limited by the disk alone."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InfrastructureError
from phylon.interfaces.jobs import SharedFile
from phylon.utils.hashing import digest
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images import pixels

PART_BYTES = 2**27  # of one file, which is in memory while it is made


class Part:
    """The images in one file of the cache. A worker maps the file too, and so shares its memory."""

    def __init__(self, file: SharedFile) -> None:
        try:
            content = np.asarray(np.load(file.path, mmap_mode="r"))
        except OSError as error:
            raise InfrastructureError(f"Cannot read the decoded images: {error}.") from None
        self.file, self.images = file, content["image"] if content.dtype.names else content

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.file,)


@dataclass(frozen=True, eq=False)
class MappedImages:
    """It is used like an array of N x H x W x C. Taking some of its rows copies no pixel."""

    parts: Sequence[Part]  # each with channels and a type of its own
    places: NDArray[np.intp]  # for each image, its part and its row there
    channels: int
    dtype: np.dtype[Any]
    cache: Cache
    origin: str  # stands for the content of the parts

    @classmethod
    def of(cls, cache: Cache, keys: Sequence[Any]) -> "MappedImages":
        """The cache has an array for each key."""
        parts = [Part(SharedFile(cache.path(key))) for key in keys]
        arrays = [part.images for part in parts]
        places = np.array([(at, row) for at, own in enumerate(arrays) for row in range(len(own))])
        channels = max(own.shape[-1] for own in arrays)
        dtype = np.result_type(*{own.dtype for own in arrays})
        return cls(parts, places, channels, dtype, cache, digest(keys))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.parts[0].images.shape[1:3], self.channels

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def key(self) -> list[Any]:
        rows = hashlib.sha256(self.places.tobytes()).hexdigest()
        return [self.origin, rows, self.channels, self.dtype.name]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> Any:
        if not isinstance(rows, int | np.integer):
            return replace(self, places=self.places[rows])
        part, row = self.places[rows]
        image = self.parts[part].images[row].astype(self.dtype, copy=False)
        return pixels.with_channels(image, self.channels)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.fromiter(self, (dtype or self.dtype, self.shape[1:]), len(self))

    def astype(self, dtype: Any) -> NDArray[Any]:
        return np.asarray(self, dtype)


Images = NDArray[Any] | MappedImages


def with_channels(images: Images, channels: int) -> Images:
    if isinstance(images, MappedImages):
        return replace(images, channels=channels)
    return pixels.with_channels(images, channels)


def remembered(images: Images, key: Any, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Something that takes a pass over the images. For mapped ones, it is cached beside them."""
    if isinstance(images, MappedImages):
        return np.array(images.cache.array([images.key, key], compute))
    return compute()


def as_floats(images: Images, key: Any, convert: Callable[[int], NDArray[Any]]) -> Images:
    """What `convert` gives for each row, in memory or mapped as the images are."""
    kind = np.dtype((np.float32, images.shape[1:]))
    if not isinstance(images, MappedImages):
        return np.fromiter(map(convert, range(len(images))), kind, len(images))

    def stored(rows: range) -> list[Any]:
        whole = [images.key, key, rows.start, rows.stop]
        images.cache.array(whole, lambda: np.fromiter(map(convert, rows), kind, len(rows)))
        return whole

    return MappedImages.of(images.cache, [*map(stored, part_rows(len(images), kind.itemsize))])


def part_rows(count: int, image_bytes: int) -> list[range]:
    step = max(1, PART_BYTES // image_bytes)
    return [range(count)[start : start + step] for start in range(0, count, step)]
