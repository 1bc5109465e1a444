from functools import cache

import numpy as np
import pytest

from helpers import orders
from phylon.config.plan import Plan

TASKS = {
    "softmax": {"target": "band", "drop": "cost"},
    "binary": {"target": "cheap", "drop": "cost,band", "class_weight": "balanced"},
    "labels": {"target": "cheap,gift", "drop": "cost,band"},
    "amounts": {"target": "cost,rooms", "drop": "band"},
    "only text": {"target": "cost", "drop": "Weight (g),stamp,sent,gift,rooms,cheap"},
    "only numbers": {"target": "band", "drop": "shop,rooms,cheap", "ensemble": 1},
}


@pytest.fixture(scope="session")
def family_for(tmp_path_factory):
    """The family for a table that has every kind of column."""
    frame, path = orders(200), tmp_path_factory.mktemp("orders") / "orders.csv"
    frame.assign(rooms=np.arange(200) ** 2 % 7, cheap=frame.cost < 20).to_csv(path, index=False)
    return cache(lambda task: Plan.make("dense", str(path), TASKS[task] | {"folds": 2}).family)


@pytest.fixture(params=TASKS)
def family(request, family_for):
    return family_for(request.param)
