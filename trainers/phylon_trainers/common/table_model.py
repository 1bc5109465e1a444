"""What every model of a table does: it reads a user's rows, answers for them, and is scored.

`answers` are the log probabilities of the classes, the logits of several yes/no targets, or the
targets on the scale on which they were trained.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from phylon.interfaces.family import Row
from phylon.utils.logs import log
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.metrics import of_amounts, of_classes, of_labels
from phylon_trainers.common.table_source import Source
from phylon_trainers.data.tables import dates, numerals, parsing, portable
from phylon_trainers.data.tables import values as cell_values
from phylon_trainers.data.tables.schema import Schema
from phylon_trainers.export.bundle import Bundle
from phylon_trainers.export.model import ExportableModel
from phylon_trainers.export.portable import answer_rows

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class TableModel(ExportableModel):
    schema: Schema
    decision: Decision = field(default_factory=Decision, kw_only=True)

    @abstractmethod
    def answers_for(self, parsed: pd.DataFrame) -> Doubles: ...

    @abstractmethod
    def source(self) -> Source: ...

    def cheaper(self) -> Self:
        """A model that answers much like this one, for work that needs many answers."""
        return self

    def predict(self, source: Any) -> list[Row]:
        table = self.schema.read(source, labelled=False)
        outputs = self.decision.calibrated(outputs_of(self.schema, self.answers_for(table)))
        rows = answer_rows(outputs, self._about)
        return [{"input": name} | row for name, row in zip(table.index.tolist(), rows, strict=True)]

    def outputs(self, source: Any) -> Doubles:
        return self.decision.calibrated(self.network_outputs(source))

    def chosen(self, outputs: Doubles) -> NDArray[np.int64]:
        return self.decision.chosen(outputs)

    def network_outputs(self, source: Any) -> Doubles:
        return outputs_of(self.schema, self.answers_for(self.schema.read(source, labelled=False)))

    def score(self, source: Any) -> dict[str, float]:
        table = self.schema.read(source, labelled=True)
        log.info("Scoring %d rows.", len(table))
        found = self.schema, self.answers_for(table), self.schema.wanted(table)
        return metrics_of(*found) | labelled(*found).under(self.decision).metrics()

    def bundle(self) -> Bundle:
        network, weights, arguments = self.source()
        bundle = Bundle(
            network,
            weights,
            example=np.zeros((2, len(self.schema.inputs))),
            about=self._about,
            readers=(cell_values, numerals, dates, parsing, portable),
            needs=("pandas", "pyarrow"),
            numpy_arguments=arguments,
        )
        return bundle.calibrated(self.decision.factors)

    @property
    def _about(self) -> dict[str, Any]:
        return self.schema.about() | self.decision.about(self.schema.classes)


def metrics_of(schema: Schema, answers: Doubles, wanted: NDArray[Any]) -> dict[str, float]:
    if schema.classes:
        labels = labels_of(wanted)
        return of_classes(labels, answers.argmax(1), -answers[np.arange(len(labels)), labels])
    if schema.labels:
        return of_labels(wanted.astype(int), answers)
    loss = float(((answers - wanted) ** 2).mean())
    return of_amounts(schema.in_units(wanted), schema.predictions(answers), loss)


def labelled(schema: Schema, answers: Doubles, wanted: NDArray[Any]) -> Answers:
    outputs = outputs_of(schema, answers)
    return Answers(actual_of(schema, wanted), outputs, schema.classes, schema.labels)


def actual_of(schema: Schema, wanted: NDArray[Any]) -> NDArray[Any]:
    return labels_of(wanted) if schema.classes else schema.in_units(wanted)


def outputs_of(schema: Schema, answers: Doubles) -> Doubles:
    if schema.labels:
        return np.asarray(expit(answers))
    return np.exp(answers) if schema.classes else schema.predictions(answers)


def labels_of(wanted: NDArray[Any]) -> NDArray[np.int64]:
    """Two classes share one output, and more have one each."""
    return np.asarray(wanted[:, 0] if wanted.shape[1] == 1 else wanted.argmax(1), np.int64)
