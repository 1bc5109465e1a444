"""What every model of a table does: it reads a user's rows, answers for them, and is scored.

`answers` are the log probabilities of the classes, the logits of several yes/no targets, or the
targets on the scale on which they were trained.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from phylon.interfaces.family import Row
from phylon.utils.logs import log
from phylon_trainers.common.metrics import Answers, of_amounts, of_classes, of_labels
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

    @abstractmethod
    def answers_for(self, parsed: pd.DataFrame) -> Doubles: ...

    @abstractmethod
    def source(self) -> tuple[str, dict[str, NDArray[Any]]]:
        """A PyTorch class `Network`, and the weights that it loads."""

    def predict(self, source: Any) -> list[Row]:
        table = self.schema.read(source, labelled=False)
        rows = answer_rows(outputs_of(self.schema, self.answers_for(table)), self.schema.about())
        return [{"input": name} | row for name, row in zip(table.index.tolist(), rows, strict=True)]

    def outputs(self, source: Any) -> Doubles:
        return outputs_of(self.schema, self.answers_for(self.schema.read(source, labelled=False)))

    def score(self, source: Any) -> dict[str, float]:
        table = self.schema.read(source, labelled=True)
        log.info("Scoring %d rows.", len(table))
        return metrics_of(self.schema, self.answers_for(table), self.schema.wanted(table))

    def bundle(self) -> Bundle:
        return Bundle(
            *self.source(),
            example=np.zeros((2, len(self.schema.inputs))),
            about=self.schema.about(),
            readers=(cell_values, numerals, dates, parsing, portable),
            needs=("pandas", "pyarrow"),
        )


def metrics_of(schema: Schema, answers: Doubles, wanted: NDArray[Any]) -> dict[str, float]:
    if schema.classes:
        labels = labels_of(wanted)
        return of_classes(labels, answers.argmax(1), -answers[np.arange(len(labels)), labels])
    if schema.labels:
        return of_labels(wanted.astype(int), answers)
    loss = float(((answers - wanted) ** 2).mean())
    return of_amounts(schema.in_units(wanted), schema.predictions(answers), loss)


def labelled(schema: Schema, answers: Doubles, wanted: NDArray[Any]) -> Answers:
    actual = labels_of(wanted) if schema.classes else schema.in_units(wanted)
    return Answers(actual, outputs_of(schema, answers), schema.classes)


def outputs_of(schema: Schema, answers: Doubles) -> Doubles:
    if schema.labels:
        return np.asarray(expit(answers))
    return np.exp(answers) if schema.classes else schema.predictions(answers)


def labels_of(wanted: NDArray[Any]) -> NDArray[np.int64]:
    """Two classes share one output, and more have one each."""
    return np.asarray(wanted[:, 0] if wanted.shape[1] == 1 else wanted.argmax(1), np.int64)
