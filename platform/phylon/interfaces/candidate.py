"""What a fitness function is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Candidate:
    """A trained network, and its answers for the examples on which it is being scored."""

    actual: NDArray[Any]  # the labels, or the targets in their own units
    predicted: NDArray[Any]  # of the same shape
    probabilities: NDArray[Any] | None  # a column for each of `classes`; None for a regression
    classes: Sequence[Any]
    metrics: Mapping[str, float]
    params: int
    madds: int
    outputs: Callable[[Any], NDArray[Any]]  # its probabilities or targets for inputs of your own
