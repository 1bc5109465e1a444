"""Images keep their detail whatever their bit depth, shape or size."""

import base64
import io
import itertools
import runpy
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

import phylon
from helpers import TINY
from photos import album, family_of, photo, put, splits_of
from phylon import InputError
from phylon.config import plugins

COUNT = 20
LABELS = np.arange(COUNT) % 2
LEVELS = np.random.default_rng(0).integers(0, 200, (COUNT, 8, 8, 3))


def pillow(path, values):
    Image.fromarray(values).save(path)


def png(path, values):
    Path(path).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def ppm(path, values):
    Path(path).write_bytes(b"P6 8 8 4095\n" + values.astype(">u2").tobytes())


def tiff(path, values):
    tifffile.imwrite(path, values, photometric="rgb" if values.ndim == 3 else "minisblack")


def planar_tiff(path, values):
    planes = np.moveaxis(values, -1, 0)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", compression="lzw")


def turned_tiff(path, values):
    tifffile.imwrite(path, np.rot90(values), extratags=[(274, "H", 1, 6)], byteorder=">")


def opaque_png(path, values):
    png(path, np.dstack([values, np.full((8, 8), 65535, np.uint16)]))


def save(images, write, suffix, folder="data"):
    for row, image in enumerate(images):
        Path(folder, "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        write(f"{folder}/{'ab'[row % 2]}/{row}{suffix}", image)
    return folder


def assert_detail_is_kept(train, levels):
    rows = [name if isinstance(name, int) else int(Path(name).stem) for name in train.names]
    assert len(rows) == 14
    assert np.corrcoef(train.images.ravel(), levels[rows].ravel())[0, 1] > 0.999
    assert train.images.std() > 50


GREY = LEVELS[..., 0]
DEEP = {
    "narrow": (GREY + 29_000).astype(np.uint16),
    "dim": GREY.astype(np.uint16),
    "12-bit": (GREY + 2000).astype(np.uint16),
    "signed": (GREY - 1000).astype(np.int16),
    "32-bit": (GREY + 4_000_000_000).astype(np.uint32),
    "float": (0.5 + GREY * 1e-5).astype(np.float32),
    "tiny": GREY * 1e-12,
    "colour": (LEVELS + 2000).astype(np.uint16),
    "float colour": (LEVELS * 1e3 - 5e4).astype(np.float32),
}


@pytest.mark.parametrize(
    ("kind", "write", "suffix"),
    [
        *((kind, tiff, ".tif") for kind in DEEP),
        ("narrow", pillow, ".png"),
        ("12-bit", pillow, ".pgm"),
        ("narrow", turned_tiff, ".tif"),
        ("colour", png, ".png"),
        ("colour", opaque_png, ".png"),
        ("colour", ppm, ".ppm"),
        ("colour", planar_tiff, ".tif"),
    ],
)
def test_files_of_any_depth_keep_their_detail(kind, write, suffix):
    train = splits_of(save(DEEP[kind], write, suffix))["train"]
    assert_detail_is_kept(train, LEVELS if "colour" in kind else GREY)


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("form", [np.array, list])
def test_arrays_of_any_depth_keep_their_detail(kind, form):
    train = splits_of((form(DEEP[kind]), LABELS))["train"]
    assert_detail_is_kept(train, LEVELS if "colour" in kind else GREY)


def test_shrinking_keeps_small_differences_between_large_values():
    enlarged = DEEP["32-bit"].repeat(40, axis=1).repeat(40, axis=2)
    train = splits_of((enlarged, LABELS), image_size=8)["train"]
    assert np.corrcoef(train.images.ravel(), GREY[train.names].ravel())[0, 1] > 0.97


@pytest.mark.parametrize(("kind", "odd"), [("narrow", 0), ("12-bit", 65535), ("float", -3.4e38)])
def test_a_border_or_hot_pixels_do_not_flatten_the_rest(kind, odd):
    images = DEEP[kind].copy()
    images[:, 0] = odd
    train = splits_of(save(images, tiff, ".tif"))["train"]
    assert train.images[:, 1:].std() > 50


def test_eight_and_sixteen_bits_together_have_one_scale():
    def write(path, levels):
        is_deep = int(Path(path).stem) % 3
        pillow(path, (levels * 257).astype(np.uint16) if is_deep else levels.astype(np.uint8))

    assert_detail_is_kept(splits_of(save(GREY, write, ".png"))["train"], GREY)


def test_held_out_images_have_no_part_in_the_scaling():
    family = family_of((DEEP["narrow"], LABELS))
    splits = family.data.images.splits
    own = DEEP["narrow"][splits["train"].names], LABELS[splits["train"].names]
    np.savez("far.npz", images=DEEP["dim"], labels=LABELS)
    alone = family_of(own, valid=str(Path("far.npz").resolve()), test_fraction=0)
    assert alone.data.dataset.fingerprints["train"] == family.data.dataset.fingerprints["train"]


def test_a_deep_model_reads_alike_in_predict_score_and_every_export(caplog):
    import mlflow.pyfunc
    import onnxruntime

    images = np.random.default_rng(0).integers(29_000, 29_040, (100, 8, 8), dtype=np.uint16)
    images[1::2] += 40  # all are still within one of 256 levels
    options = TINY | {"population": 3, "generations": 1, "final_epochs": 30, "mlflow": False}
    run = phylon.evolve(save(images, pillow, ".png"), workers=1, **options)
    assert run.summary()["test"]["accuracy"] == 1
    assert run.score((images, np.array(["a", "b"] * 50)))["accuracy"] == 1

    paths = [Path(f"data/{'ab'[row % 2]}/{row}.png") for row in range(4)]
    wanted = [run.predict(path)[0]["probability_a"] for path in paths]
    assert len(set(wanted)) == 4

    def assert_alike(rows):
        assert [row["probability_a"] for row in rows] == pytest.approx(wanted, abs=1e-5)

    for name in ("model.py", "model.pt2", "model.onnx"):
        run.export(Path("out", name))
    reader, session = (
        runpy.run_path("out/model_io.py"),
        onnxruntime.InferenceSession("out/model.onnx"),
    )
    networks = [
        runpy.run_path("out/model.py")["load"](),
        torch.export.load("out/model.pt2").module(),
    ]
    opened = [Image.open(io.BytesIO(path.read_bytes())) for path in paths]
    for raw in (images[:4], images[:4].astype(int), opened):
        assert_alike(run.predict(raw))
    for raw in (paths, images[:4], opened):
        inputs = reader["prepare"](raw)
        assert_alike(reader["answers"](session.run(None, {"input": inputs})[0]))
        for network in networks:
            assert_alike(reader["answers"](network(torch.from_numpy(inputs))))

    family, content = run._stored_model()
    plugins.family_named(family).load_model(content).save_for_mlflow(Path("served"))
    encoded = pd.DataFrame({"image": [base64.b64encode(p.read_bytes()).decode() for p in paths]})
    assert_alike(mlflow.pyfunc.load_model("served").predict(encoded).to_dict("records"))

    assert "different scales" not in caplog.text
    run.predict(images[:4] - np.array([0, 0, 20_000, 0])[:, None, None])
    assert "those of '2' lie far outside" in caplog.text


@pytest.mark.parametrize(
    ("sides", "kept"), [((48, 900), (16, 128)), ((200, 50), (64, 16)), ((1, 500), (1, 500))]
)
def test_thin_images_keep_a_usable_size(sides, kept):
    bits = np.random.default_rng(0).random((6, *sides)) < 0.5
    assert splits_of(save(bits, pillow, ".png"))["train"].images.shape[1:3] == kept


def test_a_200_megapixel_photo_is_read_and_pillows_limit_stays(recwarn):
    album("data", range(6))
    put("data/c/phone.jpg", Image.new("L", (16320, 12240), 90))
    train = splits_of("data")["train"]
    assert (train.images[train.names.index("c/phone.jpg")] == 90).all()
    assert not [each for each in recwarn if each.category is Image.DecompressionBombWarning]
    with pytest.raises(Image.DecompressionBombError):
        Image.open("data/c/phone.jpg")


def test_an_image_over_the_limit_is_refused_by_its_header(caplog):
    album("data", range(6))
    content = Path("data/a/0.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 15_000) + content[24:29]
    patched = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    Path("data/a/huge.png").write_bytes(patched)
    splits_of("data")
    assert "huge.png: it has 300 megapixels, over the limit of 250" in caplog.text


def test_a_deep_test_split_for_eight_bit_training_images_gets_its_cause():
    np.savez("test.npz", images=DEEP["narrow"], labels=LABELS)
    with pytest.raises(InputError, match=r"test\.npz: expected .* as in the training images"):
        family_of((GREY, LABELS), test=str(Path("test.npz").resolve()))


def test_a_long_read_shows_progress(monkeypatch, caplog):
    caplog.set_level("INFO", "phylon")
    monkeypatch.setattr("phylon_trainers.data.progress.monotonic", itertools.count(step=2).__next__)
    splits_of(album("data", range(10)))
    splits_of(([photo(seed) for seed in range(10)], np.arange(10) % 2))
    assert f"Reading {Path('data').resolve()}: 5 of 10 images." in caplog.text
    assert "Reading the data: 5 images." in caplog.text
