import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from helpers import stripes
from phylon import InputError
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.images import dataset, pixels, sources
from phylon_trainers.data.images.settings import ImageSettings

UPRIGHT = np.arange(72, dtype=np.uint8).reshape(4, 6, 3) * 3


def save(folder, counts, seed=0):
    for offset, (name, count) in enumerate(counts.items()):
        Path(folder, name).mkdir(parents=True)
        for index, image in enumerate(stripes(count, seed=100 * seed + offset)[0]):
            Image.fromarray(image).save(Path(folder, name, f"{index}.png"))
    return Path(folder).resolve()


def read(folder, valid=None, test=None, **settings):
    given = Sources(str(folder), valid and str(valid), test and str(test))
    return dataset.read(given, ImageSettings(**settings))


def counts(images):
    return np.bincount(images.labels).tolist()


def decoded(image, name="image.png", sides=(4, 6), **options):
    image.save(name, **options)
    return pixels.read_file(Path(name), sides)


def test_a_rotated_photo_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.fromarray(np.rot90(UPRIGHT))
    assert (decoded(sideways, exif=exif) == UPRIGHT).all()
    assert pixels.file_sides(Path("image.png")) == (4, 6)
    jpeg = decoded(sideways, "photo.JPG", exif=exif, quality=100, subsampling=0)
    assert np.abs(jpeg.astype(int) - UPRIGHT).max() <= 4


@pytest.mark.parametrize(
    ("convert", "name"),
    [
        (lambda image: image.convert("RGBA"), "a.png"),
        (lambda image: image.quantize(256), "a.png"),
        (lambda image: image.quantize(256), "a.gif"),
        (lambda image: image.convert("CMYK"), "a.tiff"),
        (lambda image: image, "a.bmp"),
    ],
)
def test_colour_modes_give_the_same_pixels(convert, name):
    assert (decoded(convert(Image.fromarray(UPRIGHT)), name) == UPRIGHT).all()


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (UPRIGHT[..., 0], "a.png"),
        (UPRIGHT[..., 0].astype(np.uint16) * 257, "a.png"),
        (UPRIGHT[..., 0].astype(np.uint16) * 257, "a.tiff"),
        (UPRIGHT[..., 0].astype(np.float32) / 255, "a.tiff"),
    ],
)
def test_grey_depths_give_the_same_pixels(values, name):
    assert (decoded(Image.fromarray(values), name) == UPRIGHT[..., :1]).all()


def test_transparency_is_white_whatever_lies_under_it():
    assert (decoded(Image.new("RGBA", (6, 4), (9, 9, 9, 0))) == 255).all()
    assert (decoded(Image.new("P", (6, 4), 0), transparency=0) == 255).all()


def test_litter_names_and_nesting_do_not_change_the_data(caplog):
    clean = save("clean", {"cat": 20, "dog": 10})
    messy = Path(shutil.copytree(clean, "messy")).resolve()
    (messy / "cat" / "more").mkdir()
    (messy / "cat" / "3.png").rename(messy / "cat" / "more" / "ZZ top.PNG")
    (messy / "cat" / "loop").symlink_to(messy)
    (messy / "empty").mkdir()
    for name in ("README.txt", ".DS_Store", "cat/Thumbs.db", "cat/._1.png", "dog/notes.csv"):
        (messy / name).write_text("litter")
    for name in ("__MACOSX/cat", ".ipynb_checkpoints"):
        shutil.copytree(clean / "cat", messy / name)
    (messy / "dog" / "cut.png").write_bytes((clean / "dog" / "0.png").read_bytes()[:90])
    (messy / "dog" / "page.jpg").write_text("<html>")
    (messy / "dog" / "phone.HEIC").write_bytes(b"")

    assert read(messy).summary().fingerprints == read(clean).summary().fingerprints
    skipped = [Path(r.args[0]).name for r in caplog.records if r.msg.startswith("Skipped")]
    assert skipped == ["cut.png", "page.jpg", "phone.HEIC"]
    assert "empty: it contains no images" in caplog.text
    assert "Left out 2 file(s)" in caplog.text


def test_mixed_sizes_are_brought_to_the_typical_shape_within_the_limit():
    folder = save("photos", {"a": 1, "b": 1})
    for index, size in enumerate([(400, 300), (410, 300), (400, 310), (90, 700), (400, 300)] * 2):
        Image.new("L", size, index * 20).save(folder / "ab"[index % 2] / f"big{index}.jpg")
    assert read(folder).shape == (3, 24, 32)
    assert read(folder, image_size=1000).shape == (3, 300, 400)


def test_grey_saved_as_colour_is_grey():
    for index in range(8):
        Path("ab"[index % 2]).mkdir(exist_ok=True)
        Image.new("RGB" if index > 2 else "L", (4, 4), f"#{index}{index}{index}").save(
            f"{'ab'[index % 2]}/{index}.png"
        )
    assert read(Path.cwd()).shape == (1, 4, 4)


def test_unbalanced_classes_are_split_each_in_proportion(caplog):
    data = read(save("data", {"common": 100, "rare": 4, "single": 1}))
    assert (counts(data.train), counts(data.valid), counts(data.test)) == (
        [72, 2, 1],
        [8, 1],
        [20, 1],
    )
    assert data.train.labels[:6].tolist() == [0, 1, 2, 0, 1, 0]
    assert "Too few images of 'single'" in caplog.text


def test_copies_of_an_image_stay_on_one_side_and_only_the_split_seed_moves_them():
    folder = save("data", {"a": 20, "b": 20})
    for path in list(folder.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    data = read(folder)
    train, valid, test = (
        {i.tobytes() for i in s.images} for s in (data.train, data.valid, data.test)
    )
    assert len(train) + len(valid) + len(test) == len(train | valid | test) == 40
    assert read(folder, split_seed=1).summary().split != data.summary().split


@pytest.mark.parametrize(
    ("train", "valid", "test"), [("train", "val", "test"), ("Training", "Validation", "TEST")]
)
def test_given_splits_are_kept_and_classes_are_matched_by_name(train, valid, test):
    save(f"data/{train}", {"a": 5, "b": 5, "caf\u00e9": 5})
    save(f"data/{valid}", {"a": 1, "b": 2, "cafe\u0301": 3}, seed=1)
    save(f"data/{test}", {"b": 4}, seed=2)
    data = read("data")
    assert (counts(data.train), counts(data.valid), counts(data.test)) == (
        [5, 5, 5],
        [1, 2, 3],
        [0, 4],
    )


def test_named_splits_take_the_place_of_the_datas_own():
    save("data/train", {"a": 10, "b": 10})
    save("data/test", {"a": 1, "b": 1}, seed=1)
    data = read("data", test=save("other", {"a": 3, "b": 2}, seed=2))
    assert (counts(data.valid), counts(data.test)) == ([1, 1], [3, 2])


@pytest.mark.parametrize("place", ["test", "test/test", "test/unknown"])
def test_a_test_folder_without_labels_is_left_out(caplog, place):
    save("data/train", {"a": 10, "b": 10})
    save("data", {place: 3})
    assert counts(read("data").test) == [2, 2]
    assert "no class folders" in caplog.text


def test_a_split_given_twice_is_refused_and_a_few_repeats_are_counted(caplog):
    train, test = save("data/train", {"a": 10, "b": 10}), save("data/test", {"a": 4}, seed=1)
    with pytest.raises(InputError, match="4 of 4 different test images are also valid images"):
        read("data", valid=test)
    shutil.copy(train / "b" / "0.png", test / "a" / "again.png")
    read("data", valid=save("more", {"a": 2}, seed=2))
    assert "1 of 5 different test images are also train images" in caplog.text


def test_a_class_may_be_called_train():
    assert len(read(save("lab", {"strain_a/day1": 5, "strain_b/day1": 5})).train.classes) == 2
    assert read(save("data", {"bus": 5, "train": 5})).train.classes == ["bus", "train"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, "found it empty"),
        ({"only": 5}, "at least two classes, found only 'only'"),
        ({"": 5}, "found 5 images outside any"),
        ({"a": 0, "b": 0}, "found no images"),
        ({"a": 1, "b": 1}, "too few images to split off a test set"),
        ({"train": 5, "test": 5}, "expected a folder for each class"),
        ({"train/a": 5, "train/b": 5, "test/c": 1}, r"\('a', 'b'\), found 'c'"),
        ({"train/a": 5, "val/a": 1, "valid/a": 1}, "val and valid are both valid"),
        ({"train/a": 5, "train/b": 5, "holdout/a": 1}, "is `train` a split, or a class"),
        (
            {"seg_train/a": 5, "seg_train/b": 5, "seg_test/a": 2, "seg_test/b": 2},
            "seg_test looks like a split",
        ),
        ({"a": 5, "b": 5, "test/a": 2, "test/b": 2}, "test looks like a split"),
        ({"pets/a": 5, "pets/b": 5, "pets_val/a": 2}, "pets_val looks like a split"),
    ],
)
def test_a_folder_that_cannot_be_used_gets_its_cause(layout, message):
    folder = save("data", layout)
    folder.mkdir(exist_ok=True)
    with pytest.raises(InputError, match=message):
        read(folder)


def test_too_many_pixels_are_refused_before_any_is_decoded(monkeypatch):
    pictures = sources.unlabelled(str(save("data", {"a": 3})))
    monkeypatch.delattr(pixels, "read_file")
    with pytest.raises(InputError, match="over the limit of 8 GiB"):
        pictures.load((40_000, 40_000))
