from pathlib import Path

import numpy as np
import pytest

from helpers import stripes
from phylon import InputError
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.images import dataset
from phylon_trainers.data.images.settings import ImageSettings

IMAGES, LABELS = stripes(30)
CLASSES = np.array(["ant", "bee", "cow"])
CLEAN = {"images": IMAGES, "labels": LABELS, "classes": CLASSES}
OPAQUE = np.full((30, 8, 8, 1), 255, np.uint8)


def read(**changes):
    np.savez("data.npz", **{k: v for k, v in (CLEAN | changes).items() if v is not None})
    return dataset.read(Sources("data.npz"), ImageSettings())


@pytest.mark.parametrize(
    "changes",
    [
        {"images": IMAGES / 255},
        {"images": (IMAGES / 255).astype(np.float16)},
        {"images": IMAGES.astype(np.float32)},
        {"images": IMAGES.astype(np.int64)},
        {"images": np.asfortranarray(IMAGES)},
        {"images": np.concatenate([IMAGES, OPAQUE], axis=3)},
        {"images": IMAGES[::-1], "labels": LABELS[::-1]},
        {"labels": LABELS[:, None].astype(np.uint8)},
        {"labels": LABELS.astype(float)},
        {"labels": CLASSES[LABELS], "classes": None},
        {"classes": CLASSES.astype("S")},
        {"classes": np.append(CLASSES, "unused")},
    ],
)
def test_other_ways_to_save_the_same_data_give_the_same_data(changes):
    assert read(**changes).summary().fingerprints == read().summary().fingerprints


def test_numbers_stay_numbers_and_grey_needs_no_channel_axis():
    data = read(images=IMAGES[..., 0], labels=LABELS * 5 - 1, classes=None)
    assert (data.shape, data.train.classes) == ((1, 8, 8), [-1, 4, 9])


def test_classes_keep_the_order_that_was_given():
    assert read(classes=CLASSES[::-1]).train.classes == ["cow", "bee", "ant"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": None, "x": IMAGES}, "named 'images', found labels, classes, x"),
        ({"images": IMAGES.transpose(0, 3, 1, 2)}, r"found 30 x 3 x 8 x 8\. Put channels last"),
        ({"images": IMAGES.reshape(30, -1)}, "found 30 x 192"),
        ({"images": IMAGES[:0]}, "found 0 x 8 x 8 x 3"),
        ({"images": IMAGES.astype(str)}, "expected numbers"),
        ({"images": IMAGES * np.nan}, "found nan"),
        ({"labels": LABELS[:9]}, "each of 30 images, found 9"),
        ({"labels": np.eye(3)[LABELS]}, "argmax"),
        ({"labels": LABELS / 2}, "whole numbers or text"),
        ({"labels": LABELS + 1}, "from 0 to 2.*found 1 to 3"),
        ({"labels": LABELS * 0}, "found only 'ant'"),
        ({"classes": CLASSES[[0, 1, 1]]}, "a name twice"),
        ({"classes": CLASSES.astype(object)}, "Python objects"),
    ],
)
def test_arrays_that_cannot_be_used_get_their_cause(changes, message):
    with pytest.raises(InputError, match=f"data.npz.*{message}"):
        read(**changes)


@pytest.mark.parametrize("length", [0, 10, 3000])
def test_a_cut_off_file_is_named(length):
    read()
    Path("data.npz").write_bytes(Path("data.npz").read_bytes()[:length])
    with pytest.raises(InputError, match=r"data\.npz cannot be read"):
        dataset.read(Sources("data.npz"), ImageSettings())
