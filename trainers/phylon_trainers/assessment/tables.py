"""Assessing a model of a table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from phylon.interfaces.assessment import Assessment
from phylon_trainers.assessment import baselines
from phylon_trainers.assessment.assess import HeldOut, assess
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.metrics import Doubles
from phylon_trainers.common.table_model import TableModel, actual_of, metrics_of, outputs_of
from phylon_trainers.common.thresholds import Rule
from phylon_trainers.data.tables.dataset import TableData

# For the importances, the model answers for about so many rows, with one column shuffled in each.
SHUFFLED_ROWS, MOST_ROWS, MOST_COLUMNS = 20_000, 2000, 200


def assess_table(
    table: TableData,
    answers: Answers,
    valid_lines: Sequence[int],
    models: tuple[TableModel, TableModel | None],
    rule: Rule | None,
    weights: Mapping[str, Doubles] | None = None,
) -> Assessment:
    """`models` are the run's, and the one that it was trained from.

    Without a test split, the answers are for the rows on `valid_lines`. `weights` are those of
    each split's rows.
    """
    (model, parent), schema = models, table.schema
    if (test := table.rows.get("test")) is None:
        return assess(HeldOut(answers, "valid", valid_lines, schema.target_names), rule)[0]
    features, wanted = table.splits["train"]
    shares = weights["train"] / weights["train"].mean() if weights else np.ones(len(wanted))
    train = baselines.Training(features, actual_of(schema, wanted), shares)
    sample = train.take(baselines.sample(shares, features.shape[1], answers))
    others = {
        "linear": baselines.linear(answers, sample, table.splits["test"][0]),
        "trivial": baselines.trivial(answers, train.actual, shares),
    }
    if parent:
        outputs = outputs_of(parent.schema, parent.answers_for(test))
        others["parent"] = baselines.earlier(answers, outputs, parent.decision)
    held_out = HeldOut(
        answers,
        "test",
        test.index.tolist(),
        schema.target_names,
        groups=table.test_groups,
        weights=weights["test"] if weights else None,
        baselines=others,
        importances=_importances(model.cheaper(), test),
    )
    return assess(held_out, rule)[0]


def _importances(model: TableModel, test: pd.DataFrame) -> dict[str, float]:
    """The rise in the loss when a column's values are shuffled among the rows (Breiman 2001)."""
    schema, rng = model.schema, np.random.default_rng(0)
    names = [column.name for column in schema.inputs]
    if len(names) > MOST_COLUMNS or len(test) < 2:
        return {}
    # A small test split is used several times over, with other shuffles.
    count = min(MOST_ROWS, SHUFFLED_ROWS // len(names), 5 * len(test))
    rows = np.resize(rng.permutation(len(test)), count)
    blocks, columns = np.tile(rows, (len(names) + 1, 1)), {}
    for at, name in enumerate(names):
        blocks[at] = rng.permutation(rows)
        columns[name] = test[name].take(blocks.ravel()).reset_index(drop=True)
        blocks[at] = rows
    found = np.split(model.answers_for(pd.DataFrame(columns)), len(blocks))
    wanted = schema.wanted(test)[rows]
    *shuffled, usual = (metrics_of(schema, each, wanted)["loss"] for each in found)
    rises = {name: loss - usual for name, loss in zip(names, shuffled, strict=True)}
    return rises if np.isfinite([*rises.values()]).all() else {}
