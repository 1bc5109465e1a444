"""A table's network in NumPy, so that its MLflow model is served without torch.

It computes from the weights of the Python export what that export's source does, step by step.
This file is copied into the model.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: x.clip(0),
    "silu": lambda x: x * sigmoid(x),
    "tanh": np.tanh,
    "gaussian": lambda x: np.exp(-np.square(x) / 2),
    "steep_sigmoid": lambda x: sigmoid(4.9 * x),
}


class Network:
    """`arguments` has the `output`, and a node graph's `activation` or an ensemble's `members`."""

    def __init__(self, weights: Mapping[str, Array], arguments: Mapping[str, Any]) -> None:
        self.weights, self.arguments = weights, arguments

    def __call__(self, rows: Array) -> Array:
        if "codes" in self.weights:  # such as -9999
            rows = np.where((rows[:, None] == self.weights["codes"]).any(1), np.nan, rows)
        parts = [part.astype(np.float32) for part in self._features(rows)]
        is_graph = "activation" in self.arguments
        return self._answers(self._graph(parts) if is_graph else self._ensemble(rows, parts))

    def _features(self, rows: Array) -> list[Array]:
        w, parts = self.weights, []
        if "number_columns" in w:
            numbers = rows[:, w["number_columns"]]
            numbers = np.where(np.isnan(numbers), w["fill"], numbers)
            parts.append((numbers.clip(w["low"], w["high"]) - w["centre"]) / w["scale"])
        if "cycle_numbers" in w:
            angles = 2 * np.pi * (numbers[:, w["cycle_numbers"]] / w["cycle_days"] % 1)
            parts += [np.sin(angles), np.cos(angles)]
        if "weekday_numbers" in w:
            parts.append(np.floor(numbers[:, w["weekday_numbers"]]) % 7 == w["weekdays"])
        if "gap_columns" in w:
            parts.append(np.isnan(rows[:, w["gap_columns"]]))
        if "level_columns" in w:
            parts.append(rows[:, w["level_columns"]] == w["levels"])
        if "mean_columns" in w:
            levels = rows[:, w["mean_columns"]]
            is_known = (levels >= 0) & (levels < w["mean_counts"])
            parts.append(w["means"][np.where(is_known, levels + w["mean_starts"], 0).astype(int)])
        return parts

    def _graph(self, parts: list[Array]) -> Array:
        w, x, depth = self.weights, np.hstack(parts), 0
        while f"hidden.{depth}.weight" in w:
            summed = x @ w[f"hidden.{depth}.weight"].T + w[f"hidden.{depth}.bias"]
            x, depth = np.hstack([x, ACTIVATIONS[self.arguments["activation"]](summed)]), depth + 1
        return np.asarray(x @ w["output.weight"].T + w["output.bias"])

    def _ensemble(self, rows: Array, parts: list[Array]) -> Array:
        w, inputs = self.weights, {}
        if "medians" in w:
            numbers = parts[0].astype(float)
            scaled = (numbers - w["medians"]) / w["spreads"]
            scaled /= np.sqrt(1 + np.square(scaled / self.arguments["soft_limit"]))
            columns = zip(numbers.T, self._keys("quantiles"), strict=True)
            found = [np.interp(own, keys, np.linspace(0, 1, len(keys))) for own, keys in columns]
            inputs["ranks"] = np.stack(found, axis=1).astype(np.float32)
            centred = self.arguments["rank_range"] * (inputs["ranks"] - w["median_ranks"])
            inputs["values"] = np.hstack([scaled.astype(np.float32), centred, *parts])
        if "coded_columns" in w:  # the code of an unknown level is 0
            codes = []
            for own, keys in zip(rows[:, w["coded_columns"]].T, self._keys("known"), strict=True):
                places = keys.searchsorted(own)  # the last key is NaN, which sorts last
                codes.append(np.where(keys[places] == own, places + 1, 0))
            inputs["codes"] = np.stack(codes, axis=1)
        members = range(len(self.arguments["members"]))
        return np.asarray(sum((self._member(at, inputs) for at in members), w["offsets"]))

    def _keys(self, name: str) -> list[Array]:
        return np.split(self.weights[f"{name}.keys"], self.weights[f"{name}.firsts"][1:])

    def _member(self, number: int, inputs: Mapping[str, Array]) -> Array:
        """The sum of its networks' outputs. The first axis of each array is the fold."""
        member, parts = self.arguments["members"][number], []
        w = {name: self.weights[f"members.{number}.{name}"] for name in member["shapes"]}
        if "plain_columns" in w:
            plain = inputs["values"][:, w["plain_columns"]]
            parts.append(np.broadcast_to(plain, (len(w["bias_0"]), *plain.shape)))
        if "numbers" in w:  # linear between the edges of each bin
            places = inputs["ranks"][:, w["number_columns"]] * member["bins"]
            low = np.floor(places).clip(max=member["bins"] - 1)
            edges, share = low.astype(int) + w["number_starts"], (places - low)[:, :, None]
            below, above = w["numbers"][:, edges], w["numbers"][:, edges + 1]
            parts.append(below + share * (above - below))
        if "levels" in w:
            parts.append(w["levels"][:, inputs["codes"][:, w["level_columns"]] + w["level_starts"]])
        x = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)
        for at, (activation, has_skip) in enumerate(member["layers"]):
            y = ACTIVATIONS[activation](x @ w[f"weight_{at}"] + w[f"bias_{at}"])
            x = x + y if has_skip else y
        x = x @ w[f"weight_{len(member['layers'])}"] + w[f"bias_{len(member['layers'])}"]
        if member["is_log"]:
            x = np.exp(x.clip(max=self.arguments["most_log"])) * w["factor"]
        return np.asarray(x.sum(0))

    def _answers(self, x: Array) -> Array:
        w, output, x = self.weights, self.arguments["output"], x.astype(float)
        if output == "labels":
            return sigmoid(x)
        if output in ("softmax", "binary"):
            x = np.hstack([np.zeros_like(x), x]) if output == "binary" else x
            scaled = np.exp(x - x.max(1, keepdims=True)) * w.get("class_factors", 1)
            return np.asarray(scaled / scaled.sum(1, keepdims=True))
        x = x if output == "linear" else x.clip(0) if output == "relu" else sigmoid(x)
        return np.asarray((x * w["target_scale"] + w["target_centre"]).clip(w.get("target_floor")))
