"""An image becomes 8-bit grey or RGB, H x W x C, by the same few steps wherever it came from.

It is copied into exports, so it imports only what is copied with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from phylon_trainers.data.images.files import (
    PILLOW_MAX_PIXELS,
    SIDEWAYS,
    Sides,
    binary,
    open_image,
    tiff_orientation,
    tiff_page,
    tiff_values,
)

Pixels = NDArray[np.uint8]

BAND_ROWS = 256


def eight_bit(values: NDArray[Any]) -> Pixels:
    """Whole numbers must lie in 0 to 255. Floats may instead lie in 0 to 1, and are then scaled."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "buif":
        raise ValueError(f"expected numbers, found {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if not 0 <= low <= high <= 255:
        raise ValueError(
            f"expected pixels from 0 to 255 or from 0 to 1, as in the training images, found "
            f"{low:g} to {high:g}. Give them unnormalised, in one of those ranges"
        )
    # Resampling in floats leaves values slightly above 1.
    scale = 255 if values.dtype.kind in "bf" and high < 1.01 else 1
    scaled: Pixels = np.rint(values * np.float32(scale)).clip(0, 255).astype(np.uint8)
    return scaled


def batch(images: NDArray[Any]) -> NDArray[Any]:
    """Checks the shape of an array of many images, and gives it as N x H x W x C."""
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
    return images


def file_sides(source: Any) -> Sides:
    """The sides of the upright image."""
    with binary(source) as file, _opened(file) as image:
        if isinstance(image, Image.Image):
            height, width = image.height, image.width
            is_sideways = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
        else:
            height, width = image.imagelength, image.imagewidth
            is_sideways = tiff_orientation(image) in SIDEWAYS
    return (width, height) if is_sideways else (height, width)


def read_file(source: Any, sides: Sides) -> Pixels:
    with binary(source) as file, _opened(file) as image:
        if not isinstance(image, Image.Image):
            values = tiff_values(image)
            values = values >> 8 if values.dtype == np.uint16 else values
            return conform_array(eight_bit(values), sides)
        image.draft(None, (4 * max(sides),) * 2)  # a large JPEG decodes faster at a smaller size
        ImageOps.exif_transpose(image, in_place=True)
        if image.format == "PPM" and image.mode == "I" and np.asarray(image).max() > 255:
            return conform(image.convert("I;16"), sides)
        return conform(image, sides)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    """Pillow's image, or else the page of a TIFF whose type or size Pillow cannot decode."""
    try:
        image = open_image(file)
    except UnidentifiedImageError:
        with tiff_page(file) as page:
            if page is None:
                raise
            yield page
        return
    is_large_tiff = image.format == "TIFF" and image.width * image.height > PILLOW_MAX_PIXELS
    with tiff_page(file) if is_large_tiff else nullcontext() as page:
        yield image if page is None else page


def conform_array(pixels: Pixels, sides: Sides) -> Pixels:
    return conform(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), sides)


def conform_any(image: Any, sides: Sides) -> Pixels:
    """One image, as an array or from Pillow."""
    if isinstance(image, Image.Image):
        return conform(ImageOps.exif_transpose(image), sides)
    return conform_array(eight_bit(one_image(image)), sides)


def one_image(image: Any) -> NDArray[Any]:
    """Checks its shape, and gives it as H x W x C."""
    array = np.asarray(image)
    checked: NDArray[Any] = batch((array[..., None] if array.ndim == 2 else array)[None])[0]
    return checked


def conform(image: Image.Image, sides: Sides) -> Pixels:
    """Make transparent parts white, and stretch the whole image to `sides`."""
    # Pillow's own conversion would clip deep images to white, and not scale them.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        image = _on_white(image)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.asarray(image.resize(sides[::-1], Image.Resampling.BICUBIC)).reshape(*sides, -1)


def _on_white(image: Image.Image) -> Image.Image:
    """In bands, since each step makes a copy."""
    whole = Image.new("RGB", image.size)
    for top in range(0, image.height, BAND_ROWS):
        band = image.crop((0, top, image.width, min(top + BAND_ROWS, image.height)))
        white = Image.new("RGBA", band.size, "white")
        whole.paste(Image.alpha_composite(white, band.convert("RGBA")), (0, top))
    return whole


def is_grey(images: Any) -> bool:
    return images.shape[-1] == 1 or all((image == image[..., :1]).all() for image in images)


def with_channels(images: NDArray[Any], channels: int) -> NDArray[Any]:
    """Convert between one channel and three. `images` is one image or a stack of them."""
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return images.repeat(3, axis=-1)
    if images.dtype != np.uint8:  # Pillow's weights, in a form that leaves grey exactly as it is
        red, green, blue = np.split(images, 3, axis=-1)
        return np.asarray(green + 0.299 * (red - green) + 0.114 * (blue - green))
    grey = Image.fromarray(images.reshape(-1, *images.shape[-2:])).convert("L")
    return np.array(grey).reshape(*images.shape[:-1], 1)
