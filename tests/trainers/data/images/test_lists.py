"""Images that are listed in a table of paths and labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import phylon
from helpers import TINY
from photos import family_of, photo, put, splits_of
from phylon import InputError
from phylon.config.checking import family_for
from phylon.config.plan import Plan
from phylon_trainers.data.tables import sources

LABELS = ["007", "1.50", "NA"]


@pytest.fixture
def rows():
    """Its list belongs in `data`, and the same images are in class folders under that."""
    names = [f"images/{LABELS[seed % 3]}/é {seed}.png" for seed in range(15)]
    for seed, name in enumerate(names):
        put(f"data/{name}", photo(seed, 8))
    return pd.DataFrame({"image": names, "age": range(20, 35), "label": LABELS * 5})


def csv(rows, name="data/labels.csv", **options):
    rows.to_csv(name, index=False, **options)
    return str(Path(name).resolve())


@pytest.mark.parametrize(
    "change",
    [
        lambda name: name,
        lambda name: ".\\" + name.replace("/", "\\"),
        lambda name: str(Path("data", name).resolve()),
        lambda name: f"../data/{name} ",
        lambda name: name.removeprefix("images/"),
        lambda name: name.replace("é", "e\u0301"),
    ],
)
def test_a_list_gives_what_its_images_give_in_folders(rows, change, caplog):
    listed = family_of(csv(rows.assign(image=rows.image.map(change))), target="label").data.dataset
    assert listed.fingerprints == family_of("data/images").data.dataset.fingerprints
    assert listed.terminals["outputs"] == LABELS
    assert "are unused: 'age'" in caplog.text


def test_other_tables_list_images_too(rows):
    pairs = rows[["label", "image"]]
    pairs.to_excel("data/labels.xlsx", index=False)
    pairs.to_parquet("data/labels.parquet")
    csv(pairs, "data/labels.tsv", sep="\t")
    csv(pairs, "data/labels.txt", sep=";", header=False)
    wanted = family_of("data/images").data.dataset.fingerprints
    for path in Path("data").glob("labels.*"):
        assert family_of(path).data.dataset.fingerprints == wanted, path


def test_a_first_row_with_a_label_of_its_own_is_not_a_header(rows):
    rows.loc[0, "label"] = "single"
    splits = splits_of(csv(rows[["image", "label"]].replace(LABELS, [*"xyz"]), header=False))
    assert sum(map(len, splits.values())) == 15


def test_missing_files_and_labels_are_named(rows, caplog):
    rows.loc[0, "image"], rows.loc[1, "label"] = "images/gone.png", ""
    assert sum(map(len, splits_of(csv(rows), target="label").values())) == 13
    assert "do not exist, and are skipped: 'images/gone.png'" in caplog.text
    assert "no 'label': 'images/1.50/é 1.png'" in caplog.text


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {}, "Name the column of labels with --target. .* image, age, label"),
        ({}, {"target": "lable"}, "Did you mean 'label'"),
        ({}, {"target": "image"}, "one column of labels, found 'image'"),
        ({"mask": lambda rows: rows.image}, {"target": "label"}, "found 'image', 'mask'.* --drop"),
        (
            {"image": lambda rows: rows.image.where(rows.age < 25, "gone.png")},
            {"target": "label"},
            "10 of the 15 files .* do not exist: 'gone.png'",
        ),
    ],
)
def test_a_list_that_cannot_be_used_gets_its_cause(rows, change, settings, message):
    with pytest.raises(InputError, match=message):
        family_of(csv(rows.assign(**change)), **settings)


def test_a_table_is_a_list_only_if_its_files_exist_and_are_not_dropped(rows):
    assert family_for(csv(rows)) == "cnn"
    assert family_for(csv(rows, "data/images/007/elsewhere.csv")) == "dense"
    assert family_for(csv(rows), {"drop": "age"}) == "cnn"
    assert family_for(csv(rows), {"drop": ["age,Image"]}) == "dense"


def test_a_table_says_that_it_does_not_use_images_that_were_not_found(rows, caplog):
    name = csv(rows.assign(image="elsewhere/" + rows.image))
    assert Plan.make(family_for(name), name, {"target": "label"})
    assert "Column 'image' names image files" in caplog.text


def test_a_large_table_is_not_read_to_choose_the_trainer(rows, monkeypatch):
    many = pd.concat([rows] * 4000)
    assert family_for(csv(many)) == "cnn"
    monkeypatch.delattr(sources, "read")
    many.drop(columns="image").to_parquet("data/plain.parquet")
    for source in (csv(many, "data/images/007/elsewhere.csv"), "data/plain.parquet"):
        assert family_for(source) == "dense"


def test_lists_serve_for_evolve_valid_test_predict_and_score(command):
    rng, rows = np.random.default_rng(0), []
    for row in range(90):
        pixels = rng.integers(0, 40, (8, 8), dtype=np.uint8) + 100 * (row % 3)
        put(f"data/images/{row}.png", Image.fromarray(pixels))
        rows.append({"image": f"images/{row}.png", "age": 20 + row % 7, "label": LABELS[row % 3]})
    frame = pd.DataFrame(rows)
    train, valid = csv(frame[:60]), csv(frame[60:75].iloc[:, ::-1], "data/valid.csv")
    test = csv(frame[75:].drop(columns="age"), "data/test.csv")
    options = TINY | {"population": 3, "generations": 1, "final_epochs": 30, "mlflow": False}
    run = phylon.evolve(train, target="label", valid=valid, test=test, workers=1, **options)
    assert run.summary()["test"]["accuracy"] == run.score(valid)["accuracy"] == 1

    new = csv(frame[75:78][["image"]], "data/new.csv")
    answers = [(row["input"], row["prediction"]) for row in run.predict(new)]
    assert answers == [(f"images/{75 + row}.png", LABELS[row]) for row in range(3)]
    assert run.score(frame.assign(image="data/" + frame.image))["accuracy"] == 1
    printed = command("predict", run.name, new).stdout
    assert [line.split(",")[1] for line in printed.splitlines()[1:]] == LABELS
