"""The family `dense`: it prepares a table's folds, its space of networks, and the runners."""

from dataclasses import replace

import numpy as np
import pandas as pd

from phylon.errors import InputError
from phylon.genomes.layers.size import Column
from phylon.genomes.layers.space import LayerSpace
from phylon.interfaces.assessment import Assessment
from phylon.interfaces.data_source import Sources
from phylon.interfaces.family import Family
from phylon.utils.logs import log
from phylon_trainers.assessment import assess
from phylon_trainers.assessment.tables import assess_table
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.common.table_model import labels_of
from phylon_trainers.data.tables import row_weights
from phylon_trainers.data.tables.dataset import TableSource
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.data.tables.table import listed
from phylon_trainers.dense.data import Labelled, TrainingData
from phylon_trainers.dense.encoding import Encoding
from phylon_trainers.dense.folds import folds
from phylon_trainers.dense.model import DenseModel
from phylon_trainers.dense.runners import FinalRunner, SearchRunner, TestRunner
from phylon_trainers.dense.settings import DenseSettings

POOL = 64
SCORING_SHARE = 0.5  # of the work of training on a row, for a network's answer to it

# Every other setting is in the key of every job.
NOT_IN_KEYS = {
    *TableSettings.model_fields,  # they act through the schema and the data's fingerprint
    *("folds", "sample_weight"),  # so do these
    "device",  # it is always the CPU
}


class DenseFamily(Family):
    settings_type = DenseSettings
    default_strategy = "greedy"
    data_source = TableSource
    space_type = LayerSpace
    priority = 2
    assessment_seconds = assess.SECONDS
    reading_settings = (
        *TableSettings.model_fields,
        *("max_params", "max_madds", "class_weight", "sample_weight", "folds"),
        *("decision_threshold", "positive_class"),
    )

    def __init__(self, given: Sources, settings: DenseSettings) -> None:
        column = settings.sample_weight
        self.data = source = TableSource(given, settings.for_reading())
        table, schema = source.table, source.table.schema
        names = {"columns": [each.name for each in schema.inputs]}
        source.dataset = replace(source.dataset, terminals={**source.dataset.terminals, **names})
        encoding = Encoding.fit(schema, table.rows["train"])
        scorer = FitnessScorer.of(
            settings,
            schema.classes,
            labels_of(table.splits["train"][1]),
            has_row_weights=bool(column),
            is_multi_label=bool(schema.labels),
        )

        self._weights = {s: row_weights.read(table, s, column, given) for s in table.rows if column}

        def labelled(*splits: str) -> Labelled:
            present = [split for split in splits if split in table.rows]
            rows = pd.concat([table.rows[split] for split in present])
            wanted, shares = schema.wanted(rows), np.ones(len(rows))
            if column:
                shares = np.concatenate([self._weights[split] for split in present])
            if schema.classes and (by_class := scorer.weights(labels_of(wanted))) is not None:
                shares *= by_class
            shares /= shares.mean() or 1
            return Labelled(encoding.encode(rows), wanted, shares.astype(np.float32))

        data = TrainingData(encoding, labelled("train", "valid"), folds(table, settings.folds))
        test = labelled("test") if "test" in table.rows else None
        self.settings, self.objectives = settings, scorer.objectives
        self.space = space = _space(data, settings)
        if excess := space.excess(space.first):
            raise InputError(f"The smallest network for this table has {excess}. Raise that cap.")

        pairs = zip(schema.inputs, space.first.columns, strict=True)
        if unused := [repr(each.name) for each, treatment in pairs if treatment == "unused"]:
            log.warning(
                "The size cap has no room for %s, so the first network does without. Raise the "
                "cap, or use --family graph, which needs few weights for many categories.",
                listed(unused),
            )

        # Under a cap, more individuals or one larger network are worth more than more folds.
        # In time, the networks of the earlier folds would not know what is recent.
        is_small = settings.ensemble == 1 or settings.max_params or settings.max_madds
        networks = 1 if is_small or settings.is_split_in_time else len(data.folds)
        common = (space, data, scorer, networks)
        in_keys = settings.model_dump(mode="json", exclude=NOT_IN_KEYS)
        searching = {name: each for name, each in in_keys.items() if name != "ensemble"}
        self.candidates = SearchRunner(*common, searching | {"networks": networks})
        self.final = FinalRunner(*common, in_keys)
        self.test = TestRunner(*common, in_keys, test)
        self.pool = POOL if settings.ensemble > 1 else 0
        tested = len(test.wanted) if test else len(data.folds[0].held_out)
        self.test_epochs = SCORING_SHARE * settings.ensemble * tested / space.rows
        self._table, self._held_out, self._rule = table, data.held_out, settings.rule

    def assess(self, answers: Answers, model: bytes, parent: bytes | None) -> Assessment:
        rows = self._table.rows
        lines = np.concatenate([rows[split].index for split in ("train", "valid") if split in rows])
        models = self.load_model(model), self.load_model(parent) if parent else None
        valid_lines = lines[self._held_out[: len(answers)]].tolist()
        return assess_table(self._table, answers, valid_lines, models, self._rule, self._weights)

    @classmethod
    def load_model(cls, artifact: bytes) -> DenseModel:
        return DenseModel.from_bytes(artifact)


def _space(data: TrainingData, settings: DenseSettings) -> LayerSpace:
    encoding, schema = data.encoding, data.encoding.schema
    quantiles = dict(zip(encoding.numbers, encoding.quantiles, strict=True))
    columns = tuple(
        Column(each.name, len(each.feature_names), len(quantiles[at]), len(levels))
        if at in quantiles
        else Column(each.name, 0, 0, len(levels))
        for at, (each, levels) in enumerate(zip(schema.inputs, encoding.levels, strict=True))
    )
    may_be_log = schema.output == "linear" and all(
        t.is_never_negative and t.fill for t in schema.targets
    )
    rows, caps = len(data.folds[0].train), (settings.max_params, settings.max_madds)
    return LayerSpace(columns, schema.outputs, rows, may_be_log, *caps)
