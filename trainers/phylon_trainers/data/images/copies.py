"""Finding the images that are copies of one another, even after resizing or recompression.

Near copies are found by their thumbnails. A few thumbnails are copies if they differ little from
one another and all others lie several times as far away. The second test keeps similar images
apart, such as digits or views from a fixed camera, which have many neighbours equally far away.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from phylon_trainers.data.images.depth import as_deep
from phylon_trainers.data.images.mapped import remembered
from phylon_trainers.data.images.pictures import ImageSet, hashes

Signatures = NDArray[np.void]
Groups = NDArray[np.int64]  # a number for each image, equal for copies

SIDE, COLOUR_SIDE = 8, 2
LUMA = (0.299, 0.587, 0.114)
# What identifies an image. Runs store these for their descendants, so the layout must not change.
SIGNATURE = np.dtype(
    [
        ("original", "<u8"),  # a hash of the file or array
        ("pixels", "<u8"),  # a hash of the image at the run's size
        ("mean", "<f8"),  # the thumbnail is mean + step * shape, and the mean is for grey only
        ("step", "<f4"),
        ("shape", "i1", SIDE**2 + 2 * COLOUR_SIDE**2),
    ]
)
MAX_DIFFERENCE = 0.3  # between copies, as a fraction of the thumbnail's contrast
MIN_GAP = 3.0  # how many times as far as its copies the next thumbnail must be
MAX_VERSIONS = 12
SEARCH_DIMENSIONS, CHUNK = 8, 2000


def signatures_of(images: ImageSet, full_range: dict[str, float]) -> Signatures:
    """`full_range` brings deep images and 8-bit ones to the same units."""
    key = ["signatures", full_range]
    return remembered(images.images, key, lambda: _signatures(images, full_range))


def _signatures(images: ImageSet, full_range: dict[str, float]) -> Signatures:
    signatures = np.zeros(len(images), SIGNATURE)
    signatures["original"] = images.originals
    signatures["pixels"] = hashes(map(content, images.images))
    black, white = as_deep(np.array([0, 255]), full_range)
    size = 1 + 2**22 // images.images[0].size
    for start in range(0, len(images), size):
        rows = slice(start, start + size)
        chunk, deep = images.images[rows].astype(np.float64), ~images.is_eight_bit[rows]
        chunk[deep] = (chunk[deep] - black) * (255 / (white - black))
        grey, colour = _thumbnails(chunk)
        mean = grey.mean(axis=1)
        shape = np.hstack([grey - mean[:, None], colour])
        step = np.abs(shape).max(axis=1).clip(1e-30) / 127
        signatures["mean"][rows], signatures["step"][rows] = mean, step
        signatures["shape"][rows] = np.rint(shape / step[:, None])
    return signatures


def content(image: NDArray[Any]) -> bytes:
    return (image if image.dtype == np.uint8 else image.astype("<f8")).tobytes()


def groups_of(signatures: Signatures, labels: NDArray[np.int64]) -> Groups:
    """`labels` belong to the first signatures, which are those of the images to be split."""
    links = [_equal(signatures["original"]), _equal(signatures["pixels"])]
    _, distinct = np.unique(signatures["pixels"], return_index=True)
    near = distinct[_near_pairs(signatures[distinct])]
    groups = _components(len(signatures), np.concatenate([*links, near]))
    # A small class of very similar images is also far from all others, yet they are not copies.
    kept = ~np.isin(groups[near[:, 0]], _dominant_groups(groups, signatures["pixels"], labels))
    return _components(len(signatures), np.concatenate([*links, near[kept]]))


def joined(groups: Groups, names: NDArray[np.str_]) -> Groups:
    """Rows with one name are in one group too. The names are those of the first rows."""
    named = np.flatnonzero(names != "")
    return _components(len(groups), np.concatenate([_equal(groups), named[_equal(names[named])]]))


def _thumbnails(images: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Brightness, and more coarsely colour, which JPEG preserves less well."""
    count, height, width, channels = images.shape

    def shrunk(side: int) -> NDArray[np.float64]:
        rows = _resize_matrix(height, side) @ images.reshape(count, height, -1)
        return _resize_matrix(width, side) @ rows.reshape(count, side, width, channels)

    if channels == 1:
        return shrunk(SIDE).reshape(count, -1), np.zeros((count, 2 * COLOUR_SIDE**2))
    coarse = shrunk(COLOUR_SIDE)
    colour = np.moveaxis(coarse, -1, 1)[:, ::2] - (coarse @ LUMA)[:, None]
    return (shrunk(SIDE) @ LUMA).reshape(count, -1), colour.reshape(count, -1)


@cache
def _resize_matrix(length: int, side: int) -> NDArray[np.float64]:
    """The matrix that resizes one axis."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    weights = np.asarray(identity.resize((length, side), Image.Resampling.BILINEAR), np.float64)
    normalised: NDArray[np.float64] = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def _near_pairs(signatures: Signatures) -> NDArray[np.intp]:
    # Without the mean: one pattern at many brightnesses would have close pairs by chance.
    points = signatures["shape"] * signatures["step"][:, None].astype(np.float64)
    contrast = np.linalg.norm(points[:, : SIDE**2], axis=1)
    # A tree is slow among many equal points, and that many are not versions of one photo.
    _, kinds, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[kinds] <= MAX_VERSIONS)
    if len(rows) < 3:
        return np.empty((0, 2), np.intp)
    points, means = points[rows] - np.median(points[rows], axis=0), signatures["mean"][rows]
    tolerance = MAX_DIFFERENCE * contrast[rows]
    # A tree is fast only in few dimensions, so it proposes neighbours by principal components.
    directions = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-30)
    projected = points @ np.linalg.eigh(directions.T @ directions)[1][:, -SEARCH_DIMENSIONS:]
    tree, pairs = KDTree(projected), []
    for start in range(0, len(points), CHUNK):
        own = np.arange(start, min(start + CHUNK, len(points)))
        _, others = tree.query(projected[own], k=min(len(points), 2 * MAX_VERSIONS), eps=1.5)
        distances = np.linalg.norm(points[others] - points[own, None], axis=2)
        order = distances.argsort(axis=1, kind="stable")[:, : MAX_VERSIONS + 1]
        others, distances = (np.take_along_axis(each, order, 1) for each in (others, distances))
        is_close = distances[:, :-1] < tolerance[own, None]
        is_last_copy = is_close & (distances[:, 1:] > MIN_GAP * distances[:, :-1])
        is_copy = np.logical_or.accumulate(is_last_copy[:, ::-1], axis=1)[:, ::-1]
        is_copy &= SIDE * np.abs(means[others[:, :-1]] - means[own, None]) < tolerance[own, None]
        image, neighbour = np.nonzero(is_copy)
        pairs.append(np.column_stack([own[image], others[image, neighbour]]))
    found: NDArray[np.intp] = rows[np.concatenate(pairs)]
    return found


def _equal(keys: NDArray[Any]) -> NDArray[np.intp]:
    """Pairs each row with the first that has its key."""
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(keys)), first[kinds]])


def _components(count: int, pairs: NDArray[np.intp]) -> Groups:
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    groups: Groups = connected_components(graph, directed=False)[1].astype(np.int64)
    return groups


def _dominant_groups(
    groups: Groups, pixels: NDArray[np.uint64], labels: NDArray[np.int64]
) -> Groups:
    """The groups of three or more different images that are most of their class."""
    count = len(labels)
    rows = np.unique(
        np.column_stack([labels, groups[:count], pixels[:count].view(np.int64)]), axis=0
    )
    pairs, sizes = np.unique(rows[:, :2], axis=0, return_counts=True)
    filling: Groups = pairs[(sizes >= 3) & (2 * sizes > np.bincount(rows[:, 0])[pairs[:, 0]]), 1]
    return filling
