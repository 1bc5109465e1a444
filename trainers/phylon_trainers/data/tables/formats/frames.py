"""Tables whose columns have types: data in memory, and the built-in sets."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from phylon.errors import InputError
from phylon_trainers.data import memory
from phylon_trainers.data.tables import limits, values
from phylon_trainers.data.tables.table import Table, checked_names

SKLEARN = ("iris", "wine", "diabetes")
CURVES = ("piecewise", "rectified-sine", "sine-cosine")


def table_of(where: str, frame: pd.DataFrame, declared: Container[str] | None = None) -> Table:
    """`declared` names the categorical columns, if the frame's own types do not say which."""
    limits.check_size(where, *frame.shape)
    index = values.index_columns(frame)
    own = frame.reset_index(drop=True).infer_objects().items()
    columns = [*index.items(), *((str(name), cells) for name, cells in own)]
    if frame.empty:
        raise InputError(f"{where}: expected rows of data, found none.")
    if declared is None:
        declared = {name for name, cells in columns if isinstance(cells.dtype, pd.CategoricalDtype)}
    names = checked_names(where, [name for name, _ in columns])
    cells = {name: values.typed(each) for name, (_, each) in zip(names, columns, strict=True)}
    categorical = {name for name, (old, _) in zip(names, columns, strict=True) if old in declared}
    if any(map(values.is_numeric, cells.values())):
        categorical |= {name for name, each in cells.items() if _are_codes(each)}
    return Table(where, pd.DataFrame(cells), True, None, frozenset(categorical), len(index))


def as_frame(data: Any) -> pd.DataFrame:
    """A frame, an array, or the pair (features, targets), whose targets get the name `target`."""
    try:
        data = _unpacked(data) if memory.is_dataset(data) else data
        if not isinstance(data, tuple):
            return values.as_frame(memory.as_array(data))
        features, targets = (pd.DataFrame(memory.as_array(part)) for part in data)
    except ValueError as error:
        raise InputError(f"Expected a DataFrame, a 2-D array or a pair (X, y): {error}.") from None
    if len(features) != len(targets):
        raise InputError(
            f"Expected a target for each of {len(features)} rows, found {len(targets)}."
        )
    names = [f"target_{index}" for index in range(targets.shape[1])]
    targets = targets.set_axis(names if names[1:] else ["target"], axis=1)
    both = pd.concat([each.reset_index(drop=True) for each in (features, targets)], axis=1)
    return both.set_axis(features.index)


def built_in(name: str) -> pd.DataFrame:
    if name in SKLEARN:
        import sklearn.datasets  # slow to import, and rarely needed

        data = getattr(sklearn.datasets, f"load_{name}")(as_frame=True)
        target = data.target_names[data.target] if "target_names" in data else data.target
        return pd.DataFrame(data.data).assign(target=target)
    x = np.arange(100) / 100
    if name == "piecewise":
        y = np.select([x < 0.25, x < 0.5], [x, 2 * x], 3 - 3 * x)
    elif name == "rectified-sine":
        x, y = np.pi * x, np.abs(np.sin(np.pi * x))
    else:
        y = 0.7 - 0.25 * np.sin(3 * np.pi * x) - 0.25 * np.cos(6 * np.pi * x)
    return pd.DataFrame({"x": x, "target": y})


def _are_codes(cells: pd.Series) -> bool:
    """Digits that recur, and are typed as text where other columns are typed as numbers."""
    if values.is_numeric(cells):
        return False
    texts = values.distinct(cells)[1]
    return len(texts) <= len(cells) / 2 and "".join(texts.to_pylist()).isdecimal()


def _unpacked(dataset: Any) -> Any:
    """A torch Dataset as a pair of arrays, or as one if it has no labels."""
    rows, labels = [], []
    for row, label in memory.examples(dataset):
        rows.append(np.atleast_1d(memory.as_array(row)))
        labels.append(label)
        limits.check_size("the data", len(rows), rows[0].size)
    features = np.array(rows)
    return features if all(label is None for label in labels) else (features, np.array(labels))
