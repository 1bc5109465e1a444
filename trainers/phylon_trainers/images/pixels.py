"""Every image becomes 8-bit grey or RGB, H x W x C, by the same few steps wherever it came from.

It is copied into exports, so it imports nothing of Phylon's.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

Pixels = NDArray[np.uint8]
Sides = tuple[int, int]  # height, width

# Pillow knows more, but some of those run another program on the file.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


def eight_bit(values: NDArray[Any]) -> Pixels:
    """Whole numbers must lie in 0 to 255. Floats may instead lie in 0 to 1, and are then scaled."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "buif":
        raise ValueError(f"expected numbers, found {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if not 0 <= low <= high <= 255:
        raise ValueError(
            f"expected pixels from 0 to 255 or from 0 to 1, found {low:g} to {high:g}. Give them "
            "unnormalised, in one of those ranges"
        )
    # Resampling in floats leaves values a hair above 1.
    scale = 255 if values.dtype.kind in "bf" and high < 1.01 else 1
    scaled: Pixels = np.rint(values * np.float32(scale)).clip(0, 255).astype(np.uint8)
    return scaled


def batch(images: NDArray[Any]) -> Pixels:
    """Checks an array of many images."""
    if images.ndim == 3 and images.shape[2] == 3 and images.shape[1] > 7:
        raise ValueError(
            "expected many images, found what looks like one in colour. Give images[None]"
        )
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] > 4 or not images.size:
        channels_first = images.ndim == 4 and 0 < images.shape[1] <= 4
        raise ValueError(
            "expected `images` shaped N x H x W, or N x H x W x C with up to 4 channels, found "
            f"{' x '.join(map(str, images.shape)) or 'one value'}"
            + (". Put channels last with images.transpose(0, 2, 3, 1)" if channels_first else "")
        )
    return eight_bit(images)


def file_sides(path: Path) -> Sides:
    """The sides of the upright image."""
    with Image.open(path, formats=FORMATS) as image:
        is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if is_on_its_side else (image.height, image.width)


def read_file(path: Any, sides: Sides) -> Pixels:
    with Image.open(path, formats=FORMATS) as image:
        image.draft(None, (4 * max(sides),) * 2)  # a large JPEG decodes faster at a smaller size
        return conform(ImageOps.exif_transpose(image), sides)


def conform_array(pixels: Pixels, sides: Sides) -> Pixels:
    return conform(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), sides)


def conform_any(image: Any, sides: Sides) -> Pixels:
    """One image, as an array or from Pillow."""
    if isinstance(image, Image.Image):
        return conform(ImageOps.exif_transpose(image), sides)
    array = np.asarray(image)
    return conform_array(batch((array[..., None] if array.ndim == 2 else array)[None])[0], sides)


def conform(image: Image.Image, sides: Sides) -> Pixels:
    """Lay transparent parts on white, and stretch the whole image to `sides`."""
    # Pillow's own conversion would clip deep images to white, and not scale them.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    return np.asarray(image.resize(sides[::-1], Image.Resampling.BICUBIC)).reshape(*sides, -1)


def is_grey(images: Pixels) -> bool:
    return images.shape[-1] == 1 or all((image == image[..., :1]).all() for image in images)


def with_channels(images: Pixels, channels: int) -> Pixels:
    """Convert between one channel and three. `images` is one image or a stack of them."""
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return images.repeat(3, axis=-1)
    grey = Image.fromarray(images.reshape(-1, *images.shape[-2:])).convert("L")
    return np.array(grey).reshape(*images.shape[:-1], 1)
