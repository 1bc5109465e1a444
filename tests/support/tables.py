"""A small table of houses, and reading tables as a run does."""

from pathlib import Path

import numpy as np
import pandas as pd

from phylon.interfaces.data_source import Sources
from phylon_trainers.data.tables import dataset
from phylon_trainers.data.tables.settings import TableSettings

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RNG.uniform(-5, 5000, 60).round(2),
        "town": RNG.choice(["Ely", "Saint Ives", "Rye"], 60),
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, 60), "D"),
        "garden": RNG.random(60) < 0.5,
        "rooms": np.where(RNG.random(60) < 0.2, np.nan, RNG.integers(1, 6, 60)),
        "price": RNG.uniform(1, 9, 60).round(3),
    }
)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def read(content=CLEAN, name="table.csv", test=None, **settings):
    if content is not None:
        Path(name).write_text(content, encoding="utf-8", newline="")
    given = Sources(str(name), test=test)
    return dataset.read(given, TableSettings(**{"target": "price"} | settings))


def same(first, second):
    return all(
        np.array_equal(ours, theirs)
        for split, pair in first.splits.items()
        for ours, theirs in zip(pair, second.splits[split], strict=True)
    )


def written(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def in_split(frame, data, split):
    """The rows of a frame that was written with a header."""
    if split != "train":
        return frame.iloc[[line - 2 for line in data.dataset.split[split]]]
    return frame.drop(frame.index[[n - 2 for lines in data.dataset.split.values() for n in lines]])


def column_of(cells, **settings):
    """How a column `x` with these cells, in turns, is judged; and its first values as read."""
    x = np.resize(np.array(cells, object), max(60, len(cells)))
    frame = pd.DataFrame({"x": x, "other": np.arange(len(x)) + 0.5, "price": np.arange(len(x))})
    schema = read(written(frame), **settings).schema
    return schema.inputs[0], schema.read("table.csv", labelled=False).x[: len(cells)].tolist()
