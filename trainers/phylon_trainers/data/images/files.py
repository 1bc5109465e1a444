"""Opening image files, within Phylon's own size and memory limits.

It is copied into exports, so it imports nothing of Phylon's.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

Sides = tuple[int, int]  # height, width

# Pillow supports more formats, but some of those run another program on the file.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
MAX_PIXELS, MAX_DECODED_BYTES = 250_000_000, 2 * 2**30
PILLOW_MAX_PIXELS = 178_956_970  # by default
SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations


@contextmanager
def binary(source: Any) -> Iterator[IO[bytes]]:
    """A path or an open file, from its start."""
    with nullcontext(source) if hasattr(source, "read") else Path(source).open("rb") as file:
        file.seek(0)
        yield file


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Replaces `Image.open`, whose size limit can only be raised for the whole process."""
    Image.init()
    start = file.read(16)
    for factory, accept in (Image.OPEN[name] for name in FORMATS if name in Image.OPEN):
        with suppress(SyntaxError, IndexError, TypeError, struct.error):
            if accept and accept(start) is True:
                file.seek(0)
                image = factory(file, "")
                _check_size(image.height, image.width)
                return image
    raise UnidentifiedImageError(
        f"it is not a readable {', '.join(FORMATS[:-1])} or {FORMATS[-1]} file"
    )


@contextmanager
def tiff_page(file: IO[bytes]) -> Iterator[Any]:
    """The first image of a grey or RGB TIFF, not yet decoded. None for any other file."""
    file.seek(0)
    is_tiff = file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    file.seek(0)
    if not is_tiff:
        yield None
        return
    import tifffile  # late: an export needs it only for TIFF files

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        _check_size(page.imagelength, page.imagewidth)
        yield page if page.photometric <= tifffile.PHOTOMETRIC.RGB else None


def tiff_values(page: Any) -> NDArray[Any]:
    """Upright, H x W x C, in the file's own type. Pillow reads only some of those types."""
    if page.nbytes > MAX_DECODED_BYTES:
        raise ValueError(f"it takes {page.nbytes / 2**30:.1f} GiB, over the limit of 2 GiB")
    has_alpha = bool(page.extrasamples and page.extrasamples[-1])
    colours = page.samplesperpixel - has_alpha
    if page.photometric == 2:  # RGB, and any further sample has no stated meaning
        colours = 3
    if colours not in (1, 3):
        raise ValueError(f"expected grey or RGB pixels, found {colours} channels")
    # As planes, depth, height, width and samples. Channels are either the planes or the samples.
    stored = page.asarray(squeeze=False)[:, 0]
    values = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, -1)
    values = values[..., : colours + has_alpha]
    if page.photometric == 0 and values.dtype.kind in "bu":  # 0 is white
        np.invert(values[..., 0], out=values[..., 0])
    return upright(values, tiff_orientation(page))


def upright(values: NDArray[Any], orientation: int | None) -> NDArray[Any]:
    """Turns an array as its EXIF orientation says, without a copy."""
    if orientation in SIDEWAYS:
        values = values.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::down, ::across]


def tiff_orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"it has {height * width / 1e6:,.0f} megapixels, over the limit of "
            f"{MAX_PIXELS // 10**6}"
        )
