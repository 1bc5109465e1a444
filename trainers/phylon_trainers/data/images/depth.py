"""Images with over 8 bits per channel, called "deep" here. They are resized and scaled as floats.

It is copied into exports, so it imports only what is copied with it.
"""

from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from phylon_trainers.data.images.files import (
    Sides,
    binary,
    open_image,
    tiff_page,
    tiff_values,
    upright,
)
from phylon_trainers.data.images.pixels import BAND_ROWS, conform_any, one_image, read_file

# Float files mark pixels without data by the lowest float, which resizing would overflow.
LARGEST_VALUE = 1e30
MAX_OVERSHOOT = 16
STEPS_A_LEVEL = 256


def checked(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "buif":
        raise ValueError(f"expected numbers, found {values.dtype}")
    if values.dtype.kind == "f":
        for extreme in (values.min(), values.max()):
            if not np.isfinite(extreme):
                raise ValueError(f"expected a number for each pixel, found {extreme}")
    return values


def read_at_depth(source: Any, sides: Sides) -> NDArray[Any]:
    """Bytes for an 8-bit file, and for a deep one floats in the file's own units."""
    with binary(source) as file:
        with tiff_page(file) as page:
            if page is not None and (page.bitspersample > 8 or page.dtype == np.int8):
                return _resized(tiff_values(page), sides)
        file.seek(0)
        image = open_image(file)
        if image.format == "PNG" and _png_bits(file) == 16:
            return _resized(_png_values(file, image), sides)
        if image.format == "PPM" and (values := _ppm_values(file, image)) is not None:
            return _resized(values, sides)
        return read_file(file, sides)


def conform_at_depth(image: Any, sides: Sides) -> NDArray[Any]:
    """The same for one image in memory, as an array or from Pillow."""
    if isinstance(image, Image.Image) and is_deep_mode(image):
        image = np.asarray(ImageOps.exif_transpose(image))
    if isinstance(image, Image.Image) or np.asarray(image).dtype in (np.uint8, np.bool_):
        return conform_any(image, sides)
    return _resized(one_image(image), sides)


def is_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def as_deep(levels: NDArray[Any], scale: Mapping[str, float]) -> NDArray[np.float64]:
    """An 8-bit image in the units of deep ones."""
    return scale["black"] + levels.astype(np.float64) * ((scale["white"] - scale["black"]) / 255)


def scaled(
    image: NDArray[Any], is_eight_bit: bool, scale: Mapping[str, float]
) -> NDArray[np.float32]:
    """Maps the range from `low` to `high` onto 0 to 255.

    Values outside are compressed and not clipped, so a few bright spots keep their differences,
    and a hot pixel or a black border cannot dominate the rest.
    """
    values = as_deep(image, scale) if is_eight_bit else image.astype(np.float64)
    shares = (values - scale["low"]) / (scale["high"] - scale["low"])
    inside = shares.clip(0, 1)
    beyond = np.log1p(np.abs(shares - inside)).clip(max=MAX_OVERSHOOT)
    levels = 255 * (inside + np.sign(shares - inside) * beyond)
    # Rounded, since a logarithm's last bit differs between machines, and a resume compares pixels.
    return np.asarray(np.rint(levels * STEPS_A_LEVEL) / STEPS_A_LEVEL, np.float32)


def _png_bits(file: IO[bytes]) -> int:
    file.seek(24)
    return file.read(1)[0]


def _png_values(file: IO[bytes], image: Image.Image) -> NDArray[Any]:
    orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
    if is_deep_mode(image):
        values = np.asarray(image)
    else:
        import imagecodecs  # late: only 16-bit colour needs it, of which Pillow keeps 8 bits

        file.seek(0)
        values = imagecodecs.png_decode(file.read())
    return upright(one_image(values), orientation)


def _ppm_values(file: IO[bytes], image: Any) -> NDArray[Any] | None:
    """From 0 to 65,535 whatever the file's largest value, as Pillow gives grey ones."""
    if is_deep_mode(image):
        return one_image(image)
    decoder, _, offset, arguments = image.tile[0]
    if decoder != "ppm" or arguments[1] <= 255:
        return None
    file.seek(offset)
    shape = (image.height, image.width, len(image.getbands()))
    values = np.frombuffer(file.read(2 * int(np.prod(shape))), ">u2").reshape(shape)
    return values if arguments[1] == 65535 else values * np.float32(65535 / arguments[1])


def _resized(values: NDArray[Any], sides: Sides) -> NDArray[Any]:
    """Transparent parts become white, taken to be the value of an opaque pixel's alpha."""
    colours = 1 if checked(values).shape[-1] < 3 else 3
    white = float(values[..., colours].max()) if values.shape[-1] > colours else None
    # Pillow resizes in 32-bit floats, which would lose small differences between large values.
    middle = float(np.median(values[:: 1 + len(values) // 64, :: 1 + values.shape[1] // 64, 0]))
    middle = 0.0 if abs(middle) > LARGEST_VALUE or values.shape[:2] == sides else middle
    bands = []
    for top in range(0, len(values), BAND_ROWS):
        band = values[top : top + BAND_ROWS].astype(np.float64).clip(-LARGEST_VALUE, LARGEST_VALUE)
        if white:
            band = band + (white - band) * (1 - band[..., colours:] / white)
        bands.append(_stretched(band[..., :colours] - middle, (len(band), sides[1])))
    resized = _stretched(np.concatenate(bands), sides).astype(np.float64) + middle
    return resized.astype(np.promote_types(values.dtype, np.float32))


def _stretched(values: NDArray[Any], sides: Sides) -> NDArray[Any]:
    if values.shape[:2] == sides:
        return values
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(values, -1, 0))
    resized = [np.asarray(plane.resize(sides[::-1], Image.Resampling.BICUBIC)) for plane in planes]
    return np.stack(resized, axis=-1)
