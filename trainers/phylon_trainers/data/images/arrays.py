"""Reading `.npz` files, and checking arrays of images and labels."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon_trainers.data.images.depth import checked
from phylon_trainers.data.images.pictures import MAX_BYTES, ArrayPictures, Label
from phylon_trainers.data.images.pixels import batch


def read_npz(path: Path, *, labelled: bool) -> ArrayPictures:
    required = ["images", "labels"] if labelled else ["images"]
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"it contains {size / 2**30:.1f} GiB, over the limit of 8 GiB")
        with np.load(path, allow_pickle=False) as file:
            if missing := [name for name in required if name not in file]:
                raise ValueError(
                    f"expected an array named {missing[0]!r}, found {', '.join(file) or 'none'}. "
                    "Save it with numpy.savez(path, images=..., labels=...)"
                )
            if not labelled:
                images = checked(batch(file["images"]))
                return ArrayPictures(str(path), images, np.zeros(len(images), np.int64), [])
            return from_arrays(str(path), file["images"], file["labels"], file.get("classes"))
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}.") from None
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} contains Python objects, which could run code when loaded. Save text with "
                "`.astype(str)`, and images of mixed sizes as files in class folders."
            ) from None
        raise InputError(f"{path}: {error}.") from None


def from_arrays(where: str, images: Any, labels: Any, classes: Any = None) -> ArrayPictures:
    pixels, labels = checked(batch(np.asarray(images))), _labels(np.asarray(labels))
    if len(labels) != len(pixels):
        raise ValueError(f"expected a label for each of {len(pixels)} images, found {len(labels)}")
    if classes is None or labels.dtype.kind == "U":
        found, indices = np.unique(labels, return_inverse=True)
        return ArrayPictures(where, pixels, indices.astype(np.int64), found.tolist())
    names: Sequence[Label] = _labels(np.asarray(classes), "classes").tolist()
    if len(set(names)) < len(names):
        raise ValueError("expected `classes` to name each class once, found a name twice")
    if labels.min() < 0 or labels.max() >= len(names):
        raise ValueError(
            f"expected labels from 0 to {len(names) - 1}, as positions in `classes`, found "
            f"{labels.min()} to {labels.max()}"
        )
    return ArrayPictures(where, pixels, labels.astype(np.int64), names)


def _labels(labels: NDArray[Any], name: str = "labels") -> NDArray[Any]:
    """A flat array of whole numbers or of text."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"expected `{name}` to be flat, found the shape {labels.shape}. Turn one-hot rows "
            "into labels with argmax(axis=1)"
        )
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8")
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind not in "buif" or not (np.isfinite(labels) & (labels == labels // 1)).all():
        raise ValueError(f"expected `{name}` to be whole numbers or text, with none missing")
    return labels.astype(np.int64)
