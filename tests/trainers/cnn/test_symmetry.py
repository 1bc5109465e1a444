"""Which images are mirrored in training."""

import numpy as np
import pytest

from helpers import SHARED_DATA, stripes
from phylon.config.plan import Plan


def flips(data, **settings):
    return Plan.make("cnn", str(data), {"device": "cpu"} | settings).values()["final_flip"]


def saved(images, labels):
    np.savez("set.npz", images=images, labels=labels)
    return "set.npz"


def test_digits_are_not_unless_that_is_asked_for():
    assert (flips("digits"), flips("digits", final_flip=True)) == (False, True)


def test_photos_are():
    if not (SHARED_DATA / "cifar10-small").exists():
        pytest.skip("the shared CIFAR-10 sample is not beside the checkout")
    assert flips(SHARED_DATA / "cifar10-small")


def test_one_class_that_points_one_way_forbids_it_for_all():
    images, labels = stripes(3000, classes=10)
    assert flips(saved(images, labels))
    images[labels == 4, :, :2] = 0
    assert not flips(saved(images, labels))


def test_too_few_images_to_tell_are_not():
    assert not flips(saved(*stripes(100)))
