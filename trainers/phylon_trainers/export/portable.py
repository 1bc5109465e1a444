"""From a network's outputs to a user's answers. It is copied into exports."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def chosen_classes(probabilities: Any, about: Mapping[str, Any]) -> Any:
    """For each row, the position of the class that is predicted."""
    if "threshold" in about:
        positive = about["classes"].index(about["positive_class"])
        return np.where(probabilities[:, positive] >= about["threshold"], positive, 1 - positive)
    return (probabilities * np.asarray(about.get("class_weights", 1))).argmax(1)


def answer_rows(outputs: Any, about: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A row for each input, with its `prediction` and the probability of each class."""
    values = np.asarray(outputs.detach().cpu() if hasattr(outputs, "detach") else outputs)
    if classes := about.get("classes"):
        names = [f"probability_{name}" for name in classes]
        rounded = values.astype(float).round(6).tolist()
        pairs = zip(chosen_classes(values, about), rounded, strict=True)
        return [
            {"prediction": classes[best], **dict(zip(names, row, strict=True))}
            for best, row in pairs
        ]
    targets = about["targets"]
    names = [f"prediction_{name}" for name in targets] if targets[1:] else ["prediction"]
    if labels := about.get("labels"):
        names += [f"probability_{name}" for name in targets]
        chances = values.astype(float).round(6).tolist()
        chosen = [[own[p > 0.5] for own, p in zip(labels, row, strict=True)] for row in chances]
        return [dict(zip(names, a + b, strict=True)) for a, b in zip(chosen, chances, strict=True)]
    return [dict(zip(names, row, strict=True)) for row in values.tolist()]
