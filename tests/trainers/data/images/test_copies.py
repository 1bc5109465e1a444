"""Copies of an image never lie on both sides of a split that Phylon makes."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.datasets import load_digits

from photos import album, family_of, photo, put, seeds_of, splits_of


def shared(splits, pairs=None):
    pairs = pairs or combinations(splits, 2)
    return {s for a, b in pairs for s in seeds_of(splits[a].names) & seeds_of(splits[b].names)}


def test_copies_filed_under_different_classes_stay_together(caplog):
    rng = np.random.default_rng(0)
    for seed in range(40):
        for copy in range(4):
            put(f"data/{rng.choice(['a', 'b', 'c'])}/{seed}-{copy}.png", photo(seed, 16))
    splits = splits_of("data")
    assert not shared(splits)
    assert sum(map(len, splits.values())) == 160
    assert 24 <= len(splits["test"]) <= 40
    assert "copies of one in another class" in caplog.text


def test_a_class_whose_images_are_all_in_another_too_is_still_trained_on():
    album("data", range(20))
    put("data/c/0.png", photo(0))
    for split_seed in range(6):
        splits = splits_of("data", split_seed=split_seed)
        assert not shared(splits)
        assert set(splits["train"].labels) == {0, 1, 2}


@pytest.mark.parametrize(
    ("suffix", "side", "options"),
    [
        (".jpg", 48, {"quality": 40}),
        (".webp", 48, {}),
        (".gif", 48, {}),
        (".png", 24, {}),
        (".jpg", 300, {}),
    ],
)
def test_a_photo_that_was_saved_again_stays_with_its_original(suffix, side, options):
    album("data", range(40))
    for seed in range(40):
        again = photo(seed).resize((side, side))
        put(f"data/{'ab'[seed % 2]}/{seed}-again{suffix}", again, **options)
    splits = splits_of("data")
    assert not shared(splits)
    assert [len(each) for each in splits.values()] == [56, 8, 16]


@pytest.mark.parametrize(("given", "made"), [("test", "valid"), ("valid", "test")])
def test_a_copy_of_a_given_image_is_not_held_out_again(given, made, caplog):
    album("data", range(40))
    other = album("other", range(8, 60), ".jpg")
    splits = splits_of("data", **{given: str(other)})
    assert not shared(splits, [(given, made)])
    assert f"32 of 52 different {given} images are also train images" in caplog.text


def test_similar_images_are_not_taken_for_copies(caplog):
    caplog.set_level("INFO", "phylon")
    rng, digits = np.random.default_rng(0), load_digits()
    fixed_camera = np.asarray(photo(0, 32)) * 0.9 + rng.uniform(0, 9, (200, 32, 32, 3))
    for count, image in enumerate(fixed_camera[1::2]):
        image[3 * (count // 10) :, 3 * (count % 10) :][:3, :3] = 0
    small_classes = [np.asarray(photo(row % 4, 16)) * 0.9 for row in range(24)]
    small_classes += rng.uniform(0, 9, (24, 16, 16, 3))
    one_pattern = np.asarray(photo(0, 16)) * 0.2 + rng.uniform(0, 2, (60, 16, 16, 3))
    one_pattern += rng.uniform(0, 200, (60, 1, 1, 1))
    for images, labels in [
        (one_pattern, np.arange(60) % 2),
        (digits.images, digits.target),
        (fixed_camera, np.arange(200) % 2),
        (small_classes, np.arange(24) % 4),
    ]:
        splits_of((images.astype(np.uint8), labels))
    assert "copies" not in caplog.text


def test_a_few_different_images_are_split_one_by_one(caplog):
    kinds = np.arange(300) % 6
    images = np.stack([np.asarray(photo(kind, 8)) for kind in kinds])
    family = family_of((images, kinds % 2))
    splits = family.data.images.splits
    assert [len(each) for each in splits.values()] == [216, 24, 60]
    assert set(kinds[splits["test"].names]) == set(kinds[splits["train"].names[:40]]) == {*range(6)}
    assert "300 images are only 6 different ones" in caplog.text

    backwards = family_of((images[::-1], kinds[::-1] % 2))
    assert backwards.data.dataset.fingerprints == family.data.dataset.fingerprints


def test_images_that_exhaust_their_possible_values_are_split_one_by_one(caplog):
    images = np.random.default_rng(0).random((400, 3, 2)) < 0.5
    splits = splits_of((images, np.arange(400) % 2))
    assert [len(each) for each in splits.values()] == [288, 32, 80]
    assert "400 images are only 64 different ones" in caplog.text
