"""Phylon as scikit-learn estimators. A fit is an ordinary run, with no test split held back."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from phylon.api.evolve import evolve
from phylon.config import plugins
from phylon.config.plan import PathLike
from phylon.errors import InputError
from phylon.interfaces.family import Model

SETTINGS = ("strategy", "population", "generations", "time", "fitness", "max_params", "max_madds")
MIN_ROWS_TO_SPLIT = 30  # a smaller table has no validation split
TARGET, WEIGHT = "phylon target", "phylon weight"
# Weights that are whole numbers are counts. Their rows are repeated, if that gives at most so many.
MOST_REPEATED = 1000


# scikit-learn reads the parameters from the signature of `__init__`, and has its own `__repr__`.
@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    strategy: Any = None
    population: int | None = None
    generations: int | None = None
    time: float | str | None = None
    fitness: Any = None
    max_params: int | None = None
    max_madds: int | None = None
    settings: Mapping[str, Any] | None = None
    workspace: PathLike | None = None
    random_state: Any = None

    _has_types = False  # whether it was fitted on a DataFrame, with its columns' types as given
    _has_weights = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.time is not None
        return tags

    def _fit(self, X: Any, targets: NDArray[Any], weights: Any, **fixed: Any) -> Self:
        check_consistent_length(X, targets)
        self._has_weights = weights is not None
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        values: dict[str, Any] = {
            "seed": int(seed),
            "test_fraction": 0,
            "mlflow": self.workspace is not None,
        }
        if X.ndim > 2:
            if weights is not None:
                raise InputError("sample_weight is for tables, and these are images.")
            data = X, targets
        else:
            names = [f"{TARGET} {count}" for count in range(targets.size // len(X))]
            data = pd.concat([_frame(X), pd.DataFrame(targets, columns=names)], axis=1)
            values["target"] = names
            if weights is not None:
                data[WEIGHT], values["sample_weight"] = weights, WEIGHT
            # An array's columns are all features, even those that look like ids.
            if list(X.columns) == list(range(X.shape[1])) and _is_numeric(X):
                values["keep"] = [str(position) for position in range(X.shape[1])]
            if len(X) < MIN_ROWS_TO_SPLIT:
                values["valid_fraction"] = 0
        values |= {
            name: getattr(self, name) for name in SETTINGS if getattr(self, name) is not None
        }
        values |= {**(self.settings or {}), **fixed}
        with nullcontext(self.workspace) if self.workspace else TemporaryDirectory() as folder:
            run = evolve(data, workspace=folder, **values)
            self.summary_ = run.summary()
            self._model = run._stored_model()  # bytes, so that the estimator can be pickled
        self.run_name_ = run.name if self.workspace else None
        return self

    def _checked(self, X: Any, reset: bool) -> Any:
        """A DataFrame keeps its types and values, which Phylon reads itself."""
        is_frame = isinstance(X, pd.DataFrame)
        if reset:
            self._has_types = is_frame
        if is_frame and not _is_numeric(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        options = {"ensure_all_finite": "allow-nan", "allow_nd": isinstance(self, ClassifierMixin)}
        checked = validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **options)
        if checked.ndim > 2:
            return checked
        # A model that was fitted on an array, which has one dtype, also predicts from an array.
        table = X if is_frame and self._has_types else pd.DataFrame(checked)
        return table.set_axis(getattr(self, "feature_names_in_", range(table.shape[1])), axis=1)

    def _loaded(self) -> Model:
        check_is_fitted(self)
        return plugins.family_named(self._model[0]).load_model(self._model[1])

    def _outputs(self, model: Model, X: Any) -> NDArray[np.float64]:
        X = self._checked(X, reset=False)
        if X.ndim > 2:
            return model.outputs(X)
        # Columns without names must be those of the table that it was fitted on.
        return model.outputs(_frame(X).assign(**{WEIGHT: 1.0} if self._has_weights else {}))


@dataclass(kw_only=True, repr=False, eq=False)
class PhylonClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Evolves a classifier for a table, or for images shaped N x H x W or N x H x W x C.

    The arguments are Phylon's settings of those names, and `settings` takes any other. With a
    `workspace`, each fit stays there as a run, named `run_name_`.
    """

    class_weight: str | Mapping[Any, float] | None = None

    _is_multi_label = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._checked(X, reset=True), _targets(self, y, None)
        X, y, weights = _weighted(X, y, sample_weight)
        check_classification_targets(y)
        self._is_multi_label = type_of_target(y) == "multilabel-indicator" and X.ndim == 2
        if self._is_multi_label:
            self.classes_ = np.arange(y.shape[1])
            own = {"task": "classification", "class_weight": self.class_weight}
            return self._fit(X, y.astype(int), weights, **own)
        y = column_or_1d(y, warn=True)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"Expected at least two classes, and found one class: {y[0]!r}.")
        labels, weight = self._labels(), self.class_weight
        if isinstance(weight, Mapping):
            label_of = dict(zip(self.classes_.tolist(), labels.tolist(), strict=True))
            weight = {label_of.get(name, name): each for name, each in weight.items()}
        fixed: dict[str, Any] = {} if weight is None else {"class_weight": weight}
        if X.ndim == 2 and labels.dtype.kind == "U":  # each spelling is a class
            others = (self.settings or {}).get("categorical", ())
            others = [others] if isinstance(others, str) else others
            fixed["categorical"] = [*others, f"{TARGET} 0"]
        return self._fit(X, labels[codes], weights, task="classification", **fixed)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """For a `y` with several columns of 0 and 1, the probability of a 1 in each."""
        return self._outputs(self._loaded(), X)[:, np.argsort(np.argsort(self._labels()))]

    def predict(self, X: Any) -> NDArray[Any]:
        """By the model's threshold or class weights, if it has any."""
        if self._is_multi_label:
            return (self.predict_proba(X) > 0.5).astype(int)
        chosen = (model := self._loaded()).chosen(self._outputs(model, X))
        return np.asarray(self.classes_[np.argsort(self._labels())[chosen]])

    def _labels(self) -> NDArray[Any]:
        """The labels that the run gets. Its reader strips spaces, which could merge two classes."""
        if self.classes_.dtype.kind in "biuf":
            return np.asarray(self.classes_)
        names = [str(each) for each in self.classes_]
        is_clean = all(name and name == name.strip() for name in names)
        return np.array(names if is_clean else [*map(repr, names)])


class PhylonRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Evolves a regressor for a table, with one target or several. See `PhylonClassifier`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._checked(X, reset=True), _targets(self, y, np.float64)
        self._is_flat = y.ndim == 1
        return self._fit(*_weighted(X, y, sample_weight), task="regression")

    def predict(self, X: Any) -> NDArray[np.float64]:
        outputs = self._outputs(self._loaded(), X)
        return outputs[:, 0] if self._is_flat else outputs


def _targets(estimator: _Estimator, y: Any, dtype: Any) -> NDArray[Any]:
    if y is None:
        name = type(estimator).__name__
        raise InputError(f"{name} requires y to be passed, but the target y is None.")
    return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"))


def _weighted(X: Any, y: NDArray[Any], given: Any) -> tuple[Any, NDArray[Any], Any]:
    """Without the rows that have no weight, and with the weights of the rest if they differ."""
    if given is None:
        return X, y, None
    check_consistent_length(X, y)
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(y),) or weights.min() < 0 or not weights.any():
        raise InputError(
            f"Bad sample_weight: expected {len(y)} weights of 0 or more, which are not all zero."
        )
    are_counts = not (weights % 1).any() and weights.sum() <= MOST_REPEATED
    rows = np.repeat(np.arange(len(y)), weights.astype(int) if are_counts else weights > 0)
    is_plain = are_counts or np.ptp(weights[rows]) == 0
    return X.take(rows, axis=0), y[rows], None if is_plain else weights[rows]


def _is_numeric(X: pd.DataFrame) -> bool:
    return all(map(pd.api.types.is_numeric_dtype, X.dtypes))


def _frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(X).reset_index(drop=True)
