"""A table that is now read and split otherwise is still read as a stored run read it.

read_by_0001.json is what the release with schema 0001 made of `table()`. Never change either.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import orders
from phylon.interfaces.data_source import History, Sources, Stored
from phylon_trainers.data.tables import dataset
from phylon_trainers.data.tables.settings import TableSettings

STORED = json.loads(Path(__file__).with_name("read_by_0001.json").read_text())


def table():
    count = np.arange(40)
    frame = orders(40).assign(
        share=[f"{n % 17}%" for n in count],
        region=np.resize(["NA", "EU", "-", "#N/A", "\u039f\u0394\u039f\u03a3"], 40),
        power=[f"{n % 3} hp" for n in count],
        depth=np.where(count % 9, count / 2, -9999),
        serial=count + 1001,
        code=np.resize(["007", "012"], 40),
    )
    return pd.concat([frame] * 3)


def sums(features, targets):
    """For each feature and target, a sum that depends on the order of the rows too."""
    return (np.arange(len(features)) @ np.hstack([features, targets]).astype(float)).tolist()


@pytest.mark.parametrize("then", STORED, ids=lambda then: then["settings"]["target"])
def test_the_features_and_splits_are_those_that_were_stored(then):
    table().to_csv("table.csv", index=False)
    settings, stored = TableSettings(**then["settings"]), Stored(then["split"], {}, then["basis"])
    now = dataset.read(Sources("table.csv", history=History(stored=stored)), settings)
    assert now.dataset.split == then["split"]
    for split, found in then["sums"].items():
        assert sums(*now.splits[split]) == pytest.approx(found, abs=1e-2)
    anew = dataset.read(Sources("table.csv"), TableSettings(**then["settings"], missing="#N/A"))
    assert anew.schema.feature_names != now.schema.feature_names
