"""A trained node graph, with all that it needs to answer for a user's rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, log_softmax

from phylon.genomes.nodes.genome import LINK, Wiring
from phylon_trainers.common import saving
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.table_model import TableModel, labelled, metrics_of
from phylon_trainers.common.table_source import Source
from phylon_trainers.data.tables.schema import Schema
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
class GraphModel(TableModel):
    wiring: Wiring
    output: str

    def to_bytes(self) -> bytes:
        links = self.wiring.active
        header = {"schema": self.schema.model_dump(mode="json"), "output": self.output}
        header |= {"activation": self.wiring.activation, **self.decision.header()}
        return saving.save({name: links[name] for name in ("innovation", "weight")}, header)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays, header = saving.load(content)
        schema = Schema.model_validate(header["schema"])
        links = np.zeros(len(arrays["weight"]), LINK)
        links["innovation"], links["weight"] = arrays["innovation"], arrays["weight"]
        links["active"] = True
        wiring = Wiring(len(schema.feature_names), schema.outputs, links, header["activation"])
        return cls(schema, wiring, header["output"], decision=Decision.from_header(header))

    def answers_for(self, parsed: pd.DataFrame) -> NDArray[np.float64]:
        return self._answers(self.schema.features(parsed))

    def metrics(self, data: Examples, rows: Rows = ALL) -> dict[str, float]:
        return metrics_of(self.schema, self._answers(data.features[rows]), data.targets[rows])

    def answers(self, data: Examples, rows: Rows = ALL) -> Answers:
        return labelled(self.schema, self._answers(data.features[rows]), data.targets[rows])

    def with_weights(self, weights: bytes) -> Self:
        wiring = self.wiring.with_links(np.frombuffer(weights, LINK))
        return replace(self, wiring=wiring, decision=Decision())

    def source(self) -> Source:
        return network_source.write(self.schema, self.wiring, self.output)

    def _answers(self, features: Floats) -> NDArray[np.float64]:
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
