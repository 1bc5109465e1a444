"""The family `graph`: it prepares the space of node graphs for a table, and the runners."""

from typing import Literal, Self

from pydantic import Field, model_validator

from phylon.errors import InputError
from phylon.genomes.nodes.space import NodeChoices, NodeSpace
from phylon.interfaces.assessment import Assessment
from phylon.interfaces.data_source import Sources
from phylon.interfaces.family import Family
from phylon_trainers.assessment import assess
from phylon_trainers.assessment.tables import assess_table
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.objective import FitnessScorer, Objective
from phylon_trainers.common.table_model import labels_of
from phylon_trainers.data.tables.dataset import TableSource
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.graph.fitting import DECAY, DECAY_ROWS, Recipe
from phylon_trainers.graph.kernel import Examples
from phylon_trainers.graph.model import READINGS, GraphModel
from phylon_trainers.graph.runners import FinalRunner, TestRunner
from phylon_trainers.graph.search_runner import SearchRunner

DENSE_NODES, MOST_ADDED = 48, 5000
# From here on a final training is long enough to be worth a worker, which may be on a cluster.
WORKER_ROWS = 50_000

# Every other setting is in the key of every job.
NOT_IN_KEYS = {
    *TableSettings.model_fields,  # they act through the schema and the data's fingerprints
    # These act through the genome and the weights that a job is given.
    *("node_mutation", "node_inputs", "node_growth", "connection_growth", "connection_deviation"),
    *("prune_fraction", "prune_among"),
    "device",  # it is always the CPU
}


class GraphSettings(Objective, Recipe, NodeChoices, TableSettings):
    presets = {
        "thesis": {
            "node_mutation": "split",
            "node_growth": 0.008,
            "connection_growth": 0.1,
            "connection_deviation": 0.5,
            "prune_among": 1,
            "optimiser": "sgd",
            "learning_rate": 0.1,
            "weight_decay": 0,
            "anneal": False,
            "sample_rows": 100,
            "scaling": "unit",
        }
    }

    max_madds: int | None = Field(
        None, ge=1, description="Most multiply-adds a row. A connection is one, so it caps those."
    )
    output: Literal["linear", "relu", "sigmoid"] = Field(
        "linear", description="A regression's output nodes. The last two need `scaling = unit`."
    )
    device: Literal["auto", "cpu"] = Field("cpu", description="Tables train on the CPU.")

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.output != "linear" and self.scaling != "unit":
            raise ValueError(f"a {self.output} output cannot go below 0, so it needs scaling=unit")
        return self


class GraphFamily(Family):
    settings_type = GraphSettings
    default_strategy = "greedy"
    data_source = TableSource
    space_type = NodeSpace
    priority = 1
    assessment_seconds = assess.SECONDS
    reading_settings = (
        *TableSettings.model_fields,
        *("max_params", "max_madds", "class_weight", "decision_threshold", "positive_class"),
    )

    def __init__(self, given: Sources, settings: GraphSettings) -> None:
        first = given.history.basis
        if first and (before := first["activation"]) != settings.activation:
            raise InputError(
                f"The first run's networks have {before} nodes, and this one has activation = "
                f"{settings.activation}. Set activation={before}, or evolve a new network."
            )
        self.data = source = TableSource(given, settings)
        table, schema = source.table, source.table.schema
        inputs, outputs = len(schema.feature_names), schema.outputs
        perceptron = (inputs + 1) * outputs
        dense = DENSE_NODES * (inputs + 1 + outputs)
        most = settings.max_params or min(max(dense, 2 * perceptron), perceptron + MOST_ADDED)
        most = min(most, settings.max_madds or most)
        if perceptron > most:
            cap = "max_madds" if most == settings.max_madds else "max_params"
            raise InputError(
                f"The first perceptron has {perceptron:,} connections, over {cap} = {most:,}."
            )
        decay = settings.weight_decay
        if decay is None:
            rows = len(table.splits["train"][0])
            decay = max(DECAY, round(DECAY_ROWS / rows, 3)) if schema.classes else DECAY
        resolved = {"max_params": most, "weight_decay": decay}
        self.settings = settings = settings.model_copy(update=resolved)

        output = schema.output if schema.classes else settings.output
        labels = labels_of(table.splits["train"][1])
        scorer, data = FitnessScorer.of(settings, schema.classes, labels), {}
        for split, (features, wanted) in table.splits.items():
            data[split] = Examples(features, wanted, READINGS[output])
            if schema.classes and (shares := scorer.weights(labels_of(wanted))) is not None:
                data[split] = data[split]._replace(shares=shares)
        self.basis = source.basis | {"activation": settings.activation}
        self.objectives = scorer.objectives
        # A ReLU output that starts below zero would never learn.
        self.space = space = NodeSpace(settings, inputs, outputs, 0.5 if output == "relu" else 0.0)

        in_keys = settings.model_dump(mode="json", exclude=NOT_IN_KEYS)
        common = (space, schema, Recipe.pick(settings.model_dump()), output, scorer, in_keys)
        learning = {split: data[split] for split in ("train", "valid")}
        rows, tested = len(data["train"].features), "test" if "test" in data else "valid"
        self.candidates = SearchRunner(*common, learning)
        self.final = FinalRunner(*common, learning, rows < WORKER_ROWS)
        self.test = TestRunner(*common, {tested: data[tested]})
        self.test_epochs = (len(data["valid"].features) + len(data[tested].features)) / rows
        if not self.final.in_process:
            scorer.check_travels()
        self._table, self._rule = table, settings.rule

    def assess(self, answers: Answers, model: bytes, parent: bytes | None) -> Assessment:
        lines = self._table.rows.get("valid", self._table.rows["train"]).index.tolist()
        models = self.load_model(model), self.load_model(parent) if parent else None
        return assess_table(self._table, answers, lines, models, self._rule)

    @classmethod
    def load_model(cls, artifact: bytes) -> GraphModel:
        return GraphModel.from_bytes(artifact)
