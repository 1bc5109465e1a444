"""A column with many categories enters the network as each category's mean effect on the target."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon_trainers.data.tables import copies
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.schema import Schema

Floats = NDArray[np.float64]

FOLDS, PASSES = 10, 3


def fitted(schema: Schema, train: pd.DataFrame) -> Schema:
    if not (wide := _wide(schema)):
        return schema
    rest, inputs = _residuals(schema, train), list(schema.inputs)
    for at in wide:
        places, count = inputs[at].positions(train[inputs[at].name]), len(inputs[at].levels)
        means = (_means(places, own, count) for own in rest.T)
        inputs[at] = inputs[at].updated(level_means=tuple(tuple(each.tolist()) for each in means))
    return schema.model_copy(update={"inputs": tuple(inputs)})


def training_features(schema: Schema, train: pd.DataFrame) -> NDArray[np.float32]:
    """A training row gets the means of other rows, since its own mean would leak its target."""
    features = schema.features(train)
    if not (wide := _wide(schema)):
        return features
    rest = _residuals(schema, train)
    ends, units = schema.feature_starts[1:], copies.Copies.among(train, schema.target_names).units
    folds = pd.util.hash_array(units) % np.uint64(FOLDS)  # so copies share one
    for at in wide:
        column = schema.inputs[at]
        places = column.positions(train[column.name])
        for fold in range(FOLDS):
            held = folds == fold
            for output, own in enumerate(rest.T):
                means = np.append(_means(places[~held], own[~held], len(column.levels)), 0)
                features[held, ends[at] - rest.shape[1] + output] = means[places[held]]
    return features


def _wide(schema: Schema) -> list[int]:
    return [at for at, column in enumerate(schema.inputs) if column.own_levels is not None]


def _residuals(schema: Schema, train: pd.DataFrame) -> Floats:
    """The outputs minus a linear fit on each other column, whose effect would blur the means."""
    rest = schema.wanted(train).astype(float)
    rest -= rest.mean(0)
    others = [column for column in schema.inputs if column.own_levels is None]
    # Plain sums and no matrix products, so that a resume on another machine gets the same bits.
    for column in others * PASSES:
        rest -= _explained(column, train[column.name], rest)
    return rest


def _explained(column: Column, parsed: pd.Series, rest: Floats) -> Floats:
    if column.kind == "category":
        places = column.positions(parsed) + 1
        counts = np.bincount(places)
        return np.stack([(np.bincount(places, own) / (counts + 10))[places] for own in rest.T], 1)
    line = column.encode(parsed)[:, :1]
    line = line - line.mean()
    return np.asarray(line * (line * rest).sum(0) / ((line * line).sum() + 10))


def _means(places: NDArray[np.intp], wanted: Floats, levels: int) -> Floats:
    """Each mean is shrunk towards 0: more so if its rows are few, or the means could be noise."""
    wanted, places = wanted[places >= 0], places[places >= 0]
    counts, sums = (np.bincount(places, each, levels) for each in (None, wanted))
    freedom = len(wanted) - np.count_nonzero(counts)
    if freedom < 1:
        return np.zeros(levels)
    total = (wanted**2).mean()
    within = max(((wanted**2).sum() - (sums**2 / counts.clip(1)).sum()) / freedom, 1e-12)
    between = max(total - within, total / 1000, 1e-12)
    return np.asarray((sums / (counts + within / between)).round(5))
