"""A trained node graph, with all that it needs to answer for a user's rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax

from phylon.genomes.nodes.genome import LINK, Wiring
from phylon.interfaces.family import Row
from phylon.utils.logs import log
from phylon_trainers.common import saving
from phylon_trainers.common.metrics import Answers, of_amounts, of_classes
from phylon_trainers.data.tables import dates, numerals, parsing, portable
from phylon_trainers.data.tables import values as cell_values
from phylon_trainers.data.tables.schema import Schema
from phylon_trainers.export.bundle import Bundle
from phylon_trainers.export.model import ExportableModel
from phylon_trainers.export.portable import answer_rows
from phylon_trainers.graph import kernel
from phylon_trainers.graph import source as network_source
from phylon_trainers.graph.fitting import pack
from phylon_trainers.graph.kernel import Examples, Floats, Indices

Rows = Indices | slice
ALL = slice(None)

READINGS = {
    "linear": kernel.LINEAR,
    "relu": kernel.RELU,
    "sigmoid": kernel.SIGMOID,
    "binary": kernel.BINARY,
    "softmax": kernel.SOFTMAX,
}


@dataclass(frozen=True)
class GraphModel(ExportableModel):
    schema: Schema
    wiring: Wiring
    output: str

    def to_bytes(self) -> bytes:
        links = self.wiring.active
        header = {"schema": self.schema.model_dump(mode="json"), "output": self.output}
        header["activation"] = self.wiring.activation
        return saving.save({name: links[name] for name in ("innovation", "weight")}, header)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        schema = Schema.model_validate(header["schema"])
        links = np.zeros(len(arrays["weight"]), LINK)
        links["innovation"], links["weight"] = arrays["innovation"], arrays["weight"]
        links["active"] = True
        wiring = Wiring(len(schema.feature_names), schema.outputs, links, header["activation"])
        return cls(schema, wiring, header["output"])

    def predict(self, source: Any) -> list[Row]:
        table = self.schema.read(source, labelled=False)
        rows = answer_rows(self._outputs(self.schema.features(table)), self.schema.about())
        return [{"input": name} | row for name, row in zip(table.index.tolist(), rows, strict=True)]

    def outputs(self, source: Any) -> NDArray[np.float64]:
        return self._outputs(self.schema.features(self.schema.read(source, labelled=False)))

    def score(self, source: Any) -> dict[str, float]:
        table = self.schema.read(source, labelled=True)
        log.info("Scoring %d rows.", len(table))
        features, targets = self.schema.features(table), self.schema.wanted(table)
        return self.metrics(Examples(features, targets, READINGS[self.output]))

    def metrics(self, data: Examples, rows: Rows = ALL) -> dict[str, float]:
        answers, wanted = self._answers(data.features[rows]), data.targets[rows]
        if self.schema.classes:
            labels = labels_of(wanted)
            return of_classes(labels, answers.argmax(1), -answers[np.arange(len(labels)), labels])
        loss = float(((answers - wanted) ** 2).mean())
        return of_amounts(self.schema.in_units(wanted), self.schema.predictions(answers), loss)

    def answers(self, data: Examples, rows: Rows = ALL) -> Answers:
        wanted = data.targets[rows]
        actual = labels_of(wanted) if self.schema.classes else self.schema.in_units(wanted)
        return Answers(actual, self._outputs(data.features[rows]), self.schema.classes)

    def with_weights(self, weights: bytes) -> Self:
        return replace(self, wiring=self.wiring.with_links(np.frombuffer(weights, LINK)))

    def bundle(self) -> Bundle:
        return Bundle(
            *network_source.write(self.schema, self.wiring, self.output),
            example=np.zeros((2, len(self.schema.inputs))),
            about=self.schema.about(),
            readers=(cell_values, numerals, dates, parsing, portable),
            needs=("pandas", "pyarrow"),
        )

    def _outputs(self, features: Floats) -> NDArray[np.float64]:
        answers = self._answers(features)
        return np.exp(answers) if self.schema.classes else self.schema.predictions(answers)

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


def labels_of(wanted: Floats) -> NDArray[np.int64]:
    """Two classes share one output, and more have one each."""
    return np.asarray(wanted[:, 0] if wanted.shape[1] == 1 else wanted.argmax(1), np.int64)
