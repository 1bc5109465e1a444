"""A trained node graph, with all that it needs to answer for a user's rows."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax

from phylon.engine.trainer import Row
from phylon.genomes.node_graph import LINK, Wiring
from phylon_trainers import weights_file
from phylon_trainers.graph import kernel
from phylon_trainers.graph.fitting import pack, spread
from phylon_trainers.graph.kernel import Examples, Floats
from phylon_trainers.tables.schema import Schema

log = logging.getLogger("phylon")

READINGS = {
    "linear": kernel.LINEAR,
    "relu": kernel.RELU,
    "sigmoid": kernel.SIGMOID,
    "binary": kernel.BINARY,
    "softmax": kernel.SOFTMAX,
}


@dataclass(frozen=True)
class GraphModel:
    schema: Schema
    wiring: Wiring
    output: str

    def to_bytes(self) -> bytes:
        links = self.wiring.active
        header = {"schema": self.schema.model_dump(mode="json"), "output": self.output}
        return weights_file.save({name: links[name] for name in ("innovation", "weight")}, header)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = weights_file.load(content)
        schema = Schema.model_validate(header["schema"])
        links = np.zeros(len(arrays["weight"]), LINK)
        links["innovation"], links["weight"] = arrays["innovation"], arrays["weight"]
        links["active"] = True
        wiring = Wiring(len(schema.feature_names), schema.outputs, links)
        return cls(schema, wiring, header["output"])

    def predict(self, source: Any) -> list[Row]:
        table = self.schema.read(source, labelled=False)
        answers, targets = self._answers(self.schema.features(table)), self.schema.targets
        columns: dict[str, list[Any]] = {"input": table.index.tolist()}
        if classes := self.schema.classes:
            columns["prediction"] = [classes[best] for best in answers.argmax(1)]
            names, found = [f"probability_{name}" for name in classes], np.exp(answers).round(6)
        else:
            names = [f"prediction_{t.name}" for t in targets] if targets[1:] else ["prediction"]
            found = self.schema.in_units(answers)
        columns |= dict(zip(names, found.T.tolist(), strict=True))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def score(self, source: Any) -> dict[str, float]:
        table = self.schema.read(source, labelled=True)
        log.info("Scoring %d rows.", len(table))
        features, targets = self.schema.features(table), self.schema.wanted(table)
        return self.metrics(Examples(features, targets, READINGS[self.output]))

    def metrics(self, data: Examples, most: int | None = None) -> dict[str, float]:
        """With several targets, each metric is the mean over them, and each has its own too."""
        rows = spread(len(data.features), most) if most else slice(None)
        answers, wanted = self._answers(data.features[rows]), data.targets[rows]
        if self.schema.classes:
            labels = wanted[:, 0].astype(int) if self.output == "binary" else wanted.argmax(1)
            hits, counts = answers.argmax(1) == labels, np.bincount(labels)
            return {
                "accuracy": float(hits.mean()),
                "balanced_accuracy": float(
                    (np.bincount(labels, hits)[counts > 0] / counts[counts > 0]).mean()
                ),
                "loss": float(-answers[np.arange(len(labels)), labels].mean()),
            }
        truth = self.schema.in_units(wanted)
        errors = self.schema.in_units(answers) - truth
        squared, variance = (errors**2).mean(0), truth.var(0)
        by_target = {
            "mae": np.abs(errors).mean(0),
            "rmse": np.sqrt(squared),
            "r2": np.where(variance > 0, 1 - squared / np.where(variance > 0, variance, 1), 0),
        }
        metrics = {name: float(values.mean()) for name, values in by_target.items()}
        metrics["loss"] = float(((answers - wanted) ** 2).mean())
        if len(self.schema.targets) > 1:
            for name, values in by_target.items():
                metrics |= {f"{name}_{index}": value for index, value in enumerate(values.tolist())}
        return metrics

    def save_for_mlflow(self, folder: Path) -> None:
        """A pt2 program that takes the encoded features, which the metadata describes."""
        from phylon_trainers import mlflow_model  # late: nothing else here needs torch
        from phylon_trainers.graph.module import Answering

        targets = self.schema.targets
        centre, scale = [t.centre for t in targets], [t.scale for t in targets]
        mlflow_model.save(
            Answering(self.wiring, self.output, centre, scale),
            np.zeros((2, self.wiring.inputs), np.float32),
            {"features": self.schema.feature_names, **self.schema.model_dump(mode="json")},
            folder,
        )

    def _answers(self, features: Floats) -> NDArray[np.float64]:
        """Log probabilities, or the targets on the scale on which they were trained."""
        raw = kernel.outputs(pack([self.wiring]), features, self.wiring.outputs)
        values: NDArray[np.float64] = raw.astype(np.float64)
        with np.errstate(invalid="ignore"):  # the engine stores NaN as a divergence
            if self.output == "binary":
                values = np.hstack([np.zeros_like(values), values])
            if self.schema.classes:
                values = log_softmax(values, axis=1)
            elif self.output != "linear":
                values = values.clip(0) if self.output == "relu" else expit(values)
        return values
