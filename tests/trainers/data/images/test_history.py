"""What a run's ancestors, and its own stored split, decide of how its images are read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import phylon
from helpers import TINY_GREEDY, query
from photos import album, photo, put, seeds_of


def split_of(run):
    sql = "SELECT split FROM datasets JOIN runs ON dataset = fingerprint WHERE name = ?"
    return json.loads(query(run.workspace, sql, run.name)[0][0])


def interrupt(progress):
    raise KeyboardInterrupt


def begun(first, name, **arguments):
    """A descendant that has read its data and no more, and that can be resumed."""
    with pytest.raises(KeyboardInterrupt):
        phylon.train(first, name=name, progress=interrupt, workers=1, **arguments)
    run = phylon.Workspace(first.workspace).run(name)
    with pytest.raises(KeyboardInterrupt):
        phylon.resume(run, progress=interrupt, workers=1)
    return run


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    options = TINY_GREEDY | {"generations": 1, "final_epochs": 1, "image_size": 8, "mlflow": False}
    data = album(folder / "data", range(60))
    return phylon.evolve(data, name="first", workspace=folder, workers=1, **options)


@pytest.fixture(scope="module")
def before(first):
    test, valid = (seeds_of(split_of(first)[split]) for split in ("test", "valid"))
    return {"train": set(range(60)) - test - valid, "valid": valid, "test": test}


@pytest.mark.parametrize(
    ("name", "saved", "settings"),
    [
        ("reseeded", {}, {"split_seed": 1}),
        ("resized", {}, {"image_size": 20}),
        ("converted", {"suffix": ".jpg", "side": 100}, {}),
    ],
)
def test_an_ancestors_images_are_not_held_out(first, before, name, saved, settings):
    run = begun(first, name, data=album("more", range(80), **saved), **settings)
    test, valid = (seeds_of(split_of(run)[split]) for split in ("test", "valid"))
    assert not test & (before["train"] | before["valid"])
    assert not valid & before["train"]
    assert (len(test), len(valid), run.summary()["overlap"]) == (16, 6, 48)


def test_unchanged_data_keeps_its_split_and_new_data_has_no_overlap(first, caplog):
    assert split_of(begun(first, "same")) == split_of(first)
    assert begun(first, "new", data=album("new", range(100, 130))).summary()["overlap"] == 0
    assert "ancestor" not in caplog.text


def test_a_given_test_split_loses_what_an_ancestor_learnt_from(first, before, caplog):
    data, test = album("new", range(100, 130)), album("test", range(70))
    run = begun(first, "given", data=data, test=test)
    assert seeds_of(split_of(run)["test"]) == before["test"] | set(range(60, 70))
    assert "Left out 48 of the 70 given test images" in caplog.text


@pytest.mark.parametrize("name", ["made", "named"])
def test_without_unseen_images_there_is_no_test_split(first, before, name, caplog):
    old = album("old", before["train"])
    given = {"data": old} if name == "made" else {"test": old}
    assert "test" not in split_of(begun(first, name, **given))
    assert "this run has no test split" in caplog.text
    assert ("validation score will be too optimistic" in caplog.text) == (name == "made")


def deep():
    images = np.random.default_rng(0).integers(29_000, 31_000, (20, 8, 8), dtype=np.uint16)
    for row, image in enumerate(images):
        put(f"data/{'ab'[row % 2]}/{row}.{'png' if row else 'pgm'}", Image.fromarray(image))


def thin():
    for seed in range(20):
        put(f"data/{'ab'[seed % 2]}/{seed}.png", photo(seed).resize((200, 20)))


def misfiled():
    album("data", range(30), side=8)
    for seed in range(0, 30, 2):
        shutil.copy(f"data/a/{seed}.png", "data/b")


# The fingerprints of the training, validation and test splits that Phylon 0.1.0 made of these.
RELEASED = {
    deep: "106a667bd3ec351cb72f99a4a2df3e9d ce390be7f3d135bb68eb1db0a9cfb935 "
    "10dbacaaf30681b0eb64cf7c9845d7e2",
    thin: "d749336c1dcb410f7be7b1f37dd316ac d1f0345093d1312ebcbc2e233afe982d "
    "e23cb545213164efd5d7b4978b64fdb0",
    misfiled: "e0fcf44329010f766289c1a5da202f74 b1542458221a74b15450cee7106ed953 "
    "ca128fc9ad9d3d2e8ad0a8e2304eb5b5",
}


@pytest.mark.parametrize("make", RELEASED)
def test_the_first_versions_runs_resume_and_hand_on_weights(make):
    from phylon.interfaces.data_source import History, Sources, Stored
    from phylon_trainers.data.images import dataset
    from phylon_trainers.data.images.settings import ImageSettings

    def read(**history):
        given = Sources("data", history=History(**history))
        return dataset.read(given, ImageSettings()).summary()

    make()
    released = dict(zip(("train", "valid", "test"), RELEASED[make].split(), strict=True))
    assert read().fingerprints != released
    resumed = read(stored=Stored({"valid": [], "test": []}, released, None))
    assert resumed.fingerprints == released

    child = read(seen=[resumed.seen])
    assert child.fingerprints["train"] == released["train"]
    assert read(stored=Stored(child.split, child.fingerprints, None)).split == child.split
    held_out = child.split["valid"] + child.split["test"]
    names = {path.relative_to("data").as_posix() for path in Path("data").glob("*/*.png")}
    assert not seeds_of(held_out) & seeds_of(names - {*held_out, *child.split.get("unused", ())})


def test_a_run_resumes_after_its_files_are_renamed():
    data = album("data", range(20))
    put("data/b/0.jpg", photo(0))
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve(data, progress=interrupt, workers=1, mlflow=False)
    for path in list(data.glob("*/*")):
        path.rename(path.with_stem(f"new {path.stem}"))
    with pytest.raises(KeyboardInterrupt):
        phylon.resume(progress=interrupt, workers=1)


def test_plain_images_have_the_inputs_that_are_in_released_job_keys():
    from phylon.config.plan import Plan

    plan = Plan.make("cnn", "digits", {}, {})
    inputs = plan.runner.identity()["inputs"]
    assert set(inputs) == {"channels", "height", "width", "classes", "mean", "std", "brightest"}
