"""What a search optimises: the loss, a named metric or a user's function, with class weights."""

import math
import pickle
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import cloudpickle
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, field_validator

from phylon.errors import InfrastructureError, InputError, PhylonError, unknown
from phylon.interfaces.candidate import Candidate
from phylon.interfaces.family import LOWER_IS_BETTER
from phylon.interfaces.settings import UNSET, Settings
from phylon.utils import user_code

# Each says whether higher is better.
FOR_CLASSES = {"accuracy": True, "balanced_accuracy": True, "loss": False}
FOR_AMOUNTS = {"rmse": False, "mae": False, "r2": True}
ON_REQUEST = {"f1": True, "auc": True}
OWN, WEIGHTED = "fitness", "weighted_loss"


class Objective(Settings):
    fitness: str = Field(
        "loss",
        description="What ranks candidates: `loss`; for classes `accuracy`, `balanced_accuracy`, "
        "`f1` or `auc`; for regression `rmse`, `mae` or `r2`; or your own `file.py:function`.",
    )
    class_weight: Literal["balanced"] | dict[str, NonNegativeFloat] | None = Field(
        None,
        description="How much each class counts in the loss: `balanced`, or weights such as "
        "`yes:5,no:1`. A class that is not named has 1.",
    )

    @field_validator("class_weight", mode="before")
    @classmethod
    def _pairs(cls, value: Any) -> Any:
        if isinstance(value, str) and value.lower() not in ("balanced", *UNSET):
            pairs = [part.rpartition(":") for part in value.strip("{}").split(",")]
            value = {name.strip(" '\""): weight for name, _, weight in pairs}
        if not isinstance(value, Mapping):
            return value.lower() if isinstance(value, str) else value
        try:
            weights = {str(name): float(weight) for name, weight in value.items()}
        except (TypeError, ValueError):
            weights = {}
        if not weights or "" in weights or not all(0 <= w < math.inf for w in weights.values()):
            raise ValueError("expected `balanced`, or classes with weights of 0 or more")
        return weights


@dataclass(frozen=True)
class FitnessScorer:
    """Turns a network's answers into its fitness. It travels to the workers."""

    fitness: str
    classes: Sequence[Any]
    weighting: Literal["balanced"] | tuple[float, ...] | None
    has_row_weights: bool = False  # then the runner gives `weighted_loss`
    is_multi_label: bool = False
    shipped: bytes | None = None  # a script's or notebook's function, which no worker can import
    sent_code: str | None = None  # in a worker: the fingerprint of the function where it came from

    @classmethod
    def of(cls, settings: Objective, classes: Sequence[Any], **traits: Any) -> "FitnessScorer":
        scorer = cls(
            settings.fitness, classes, _weighting(settings.class_weight, classes), **traits
        )
        known = {"loss": False, **scorer._usual, **(ON_REQUEST if classes else {})}
        if not scorer.is_own and scorer.fitness not in known:
            task = "classification" if classes else "regression"
            task = "multi-label classification" if scorer.is_multi_label else task
            raise unknown(f"fitness for {task}:", scorer.fitness, known)
        if scorer.is_own and not callable(scorer._function):
            raise InputError(f"{scorer.fitness}: expected a function of a candidate.")
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        is_in_main = self.fitness.startswith(f"{user_code.MAIN}:")
        shipped = cloudpickle.dumps(self._function) if is_in_main else None
        code = (user_code.fingerprint(self.fitness) or "") if self.is_own else None
        return FitnessScorer, astuple(replace(self, shipped=shipped, sent_code=code))

    def check_travels(self) -> None:
        try:
            pickle.dumps(self)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"{self.fitness} must be sent to the workers, with the globals that it uses: "
                f"{error}. Move it to a file of its own, which they can import."
            ) from None

    @property
    def is_own(self) -> bool:
        return user_code.is_reference(self.fitness)

    @property
    def metric(self) -> str:
        if self.fitness == "loss" and (self.weighting or self.has_row_weights):
            return WEIGHTED
        return OWN if self.is_own else self.fitness

    @property
    def objectives(self) -> dict[str, bool]:
        """For a sweep, the chosen one first. A regression's loss changes with `scaling`."""
        if self.fitness == "loss":
            return self._usual
        return {self.metric: self._sign > 0} | self._usual

    @property
    def _usual(self) -> dict[str, bool]:
        return FOR_CLASSES if self.classes or self.is_multi_label else FOR_AMOUNTS

    def weights(self, labels: NDArray[Any]) -> NDArray[np.float32] | None:
        """One for each of these examples, with a mean of 1."""
        if self.weighting is None:
            return None
        counts = np.bincount(labels)[labels]
        own = 1 / counts if self.weighting == "balanced" else np.array(self.weighting)[labels]
        return np.asarray(own / (own.mean() or 1), np.float32)

    def completed(
        self, metrics: Mapping[str, float], candidate: Callable[[], Candidate]
    ) -> dict[str, float]:
        """The metrics with the chosen one among them. A network that diverged is left as it is."""
        if self.metric in metrics or not all(map(math.isfinite, metrics.values())):
            return dict(metrics)
        value = self._function(candidate())
        try:
            return {**metrics, self.metric: float(value)}
        except (TypeError, ValueError):
            found = reprlib.repr(value)
            raise PhylonError(f"{self.fitness} must return a number, and gave {found}.") from None

    def reported(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """For the test split, on which a user's function may have no value without any harm."""
        return {name: each for name, each in metrics.items() if name != OWN or math.isfinite(each)}

    def rank(self, metrics: Mapping[str, float]) -> float:
        return self._sign * metrics.get(self.metric, math.nan)

    @property
    def _sign(self) -> int:
        return -1 if self.metric in LOWER_IS_BETTER else 1

    @cached_property
    def _function(self) -> Any:
        if self.is_own:
            return pickle.loads(self.shipped) if self.shipped else self._load()
        return {"f1": _f1, "auc": _auc, WEIGHTED: self._weighted_loss}[self.metric]

    def _load(self) -> Any:
        if self.sent_code is None:
            return user_code.load(self.fitness)
        try:
            is_same = (user_code.fingerprint(self.fitness) or "") == self.sent_code
        except InputError as error:
            raise InfrastructureError(f"A worker cannot load {self.fitness}. {error}") from None
        if not is_same:
            raise InfrastructureError(
                f"A worker has other code for {self.fitness} than this run has."
            )
        return user_code.load(self.fitness)

    def _weighted_loss(self, candidate: Candidate) -> float:
        assert candidate.probabilities is not None
        rows, labels = _is_class(candidate).nonzero()
        losses = -np.log(candidate.probabilities[rows, labels].clip(1e-300))
        return float(np.mean(losses * self.weights(labels)))


def _weighting(given: Any, classes: Sequence[Any]) -> Any:
    if given is not None and not classes:
        raise InputError("class_weight is for classification of one target, and not for this task.")
    if not isinstance(given, Mapping):
        return given
    names, weights = [str(each) for each in classes], [1.0] * len(classes)
    by_key = {name.casefold(): name for name in names} | {name: name for name in names}
    for name, weight in given.items():
        spellings = (name, name.casefold(), name.removesuffix(".0"))
        if (found := next((by_key[s] for s in spellings if s in by_key), None)) is None:
            raise unknown("class in class_weight:", name, names)
        weights[names.index(found)] = weight
    if not any(weights):
        raise InputError("class_weight gives every class 0. Expected at least one above that.")
    return tuple(weights)


def _is_class(candidate: Candidate) -> NDArray[np.bool_]:
    return np.asarray(candidate.actual[:, None] == np.asarray(candidate.classes))


def _f1(candidate: Candidate) -> float:
    from sklearn.metrics import f1_score  # slow to import, and rarely needed

    assert candidate.probabilities is not None
    labels, chosen = _is_class(candidate).argmax(1), candidate.probabilities.argmax(1)
    return float(f1_score(labels, chosen, average="macro"))


def _auc(candidate: Candidate) -> float:
    """The mean over the classes that are present, each against the rest."""
    from sklearn.metrics import roc_auc_score

    assert candidate.probabilities is not None
    pairs = zip(_is_class(candidate).T, candidate.probabilities.T, strict=True)
    areas = [roc_auc_score(own, scores) for own, scores in pairs if 0 < own.sum() < len(own)]
    return float(np.mean(areas)) if areas else 0.5
