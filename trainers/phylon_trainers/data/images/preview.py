"""The size of a source's images, judged by a few of them. It reports nothing, and is quick."""

import math
import os
import statistics
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from numpy.lib import format as npy

from phylon_trainers.data.images import folders, lists, pixels

SAMPLE, FROM_A_FOLDER = 15, 5


def typical_side(source: str) -> float:
    """Of a square with a typical image's area. 0 for the built-in sets, which are all small."""
    sides = []
    for path in islice(_files(Path(source)), SAMPLE):
        with suppress(Exception):  # the reader names the files that cannot be read
            height, width = _array_sides(path) if folders.is_npz(path) else pixels.file_sides(path)
            sides.append(math.sqrt(height * width))
    return statistics.median(sides or [0])


def _files(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield from [source] if folders.is_npz(source) else lists.first_files(str(source))
    for folder, inner, names in os.walk(source, followlinks=True):
        inner[:] = sorted(name for name in inner if folders.is_visible(name))
        paths = (Path(folder, name) for name in sorted(names) if folders.is_visible(name))
        is_wanted = folders.is_npz if folder == str(source) else folders.is_image
        yield from islice(filter(is_wanted, paths), FROM_A_FOLDER)


def _array_sides(path: Path) -> tuple[int, ...]:
    with zipfile.ZipFile(path) as archive, archive.open("images.npy") as file:
        npy.read_magic(file)
        return npy.read_array_header_1_0(file)[0][1:3]
