"""How Phylon 0.1.0 read and split images. Its runs need that to resume or pass on weights.

It cut every image to 8 bits, shrank thin images like any other, skipped the files that Pillow
refuses, and kept together only the exact copies within a class.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from phylon_trainers.data.images import files, pixels, sampling
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.pictures import FilePictures, ImageSet, Pictures, header_of
from phylon_trainers.data.images.sampling import Limits, Rows


class _Files(FilePictures):
    """`Image.open` raises for each file that was skipped then."""

    def _sides_of(self, path: Path) -> Sides:
        Image.open(path, formats=files.FORMATS).close()
        return super()._sides_of(path)

    def _decode(self, path: Path, sides: Sides, deep: bool | None) -> NDArray[Any]:
        with Image.open(path, formats=files.FORMATS) as image:
            if image.format == "PPM" and image.mode == "I":
                pixels.eight_bit(np.asarray(image))  # refuses values over 255
        return super()._decode(path, sides, deep)


def pictures(found: Pictures) -> Pictures:
    return _Files(**vars(found)) if isinstance(found, FilePictures) else found


def working_sides(typical: Sides, limit: int) -> Sides:
    scale = min(1.0, limit / max(typical))
    return max(1, round(typical[0] * scale)), max(1, round(typical[1] * scale))


def skips_a_large_file(found: Pictures) -> bool:
    images = map(header_of, found.paths if isinstance(found, FilePictures) else ())
    return any(each and each.width * each.height > files.PILLOW_MAX_PIXELS for each in images)


def split(pool: ImageSet, fractions: Mapping[str, float], seed: int) -> Rows:
    labels, keys = pool.labels.tolist(), sampling.shuffle_keys(pool, seed)
    numbers: dict[tuple[int, bytes], int] = {}
    groups = [numbers.setdefault(each, len(numbers)) for each in zip(labels, keys, strict=True)]
    return sampling.draw(labels, keys, groups, fractions, Limits())
