"""Reading a table as an earlier run read its own, so that its weights keep their meaning."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from phylon.errors import InputError
from phylon_trainers.data.tables import values
from phylon_trainers.data.tables.columns import Column
from phylon_trainers.data.tables.kinds import Kinds
from phylon_trainers.data.tables.schema import Schema, layout_of
from phylon_trainers.data.tables.settings import TableSettings
from phylon_trainers.data.tables.table import Table


def of(schema: Schema, settings: TableSettings) -> dict[str, Any]:
    return {"schema": schema.model_dump(mode="json"), "scaling": settings.scaling}


def adopt(
    basis: Mapping[str, Any], table: Table, settings: TableSettings
) -> tuple[Schema, pd.DataFrame]:
    """The earlier columns, scales, categories and classes, and the table parsed by them."""
    schema = Schema.model_validate(basis["schema"])
    kinds = Kinds(table, settings, settings.decimal or schema.decimal)
    inputs, targets = (
        tuple(_with_missing_codes(column, kinds) for column in own)
        for own in (schema.inputs, schema.targets)
    )
    schema = schema.model_copy(
        update={"decimal": kinds.decimal, "inputs": inputs, "targets": targets}
    )
    try:
        table = schema.aligned(table)
        parsed = schema.parse(table, labelled=True)
        schema.wanted(parsed)
        if name := _conflicting_setting(schema, basis["scaling"], table, settings):
            raise InputError(f"The setting {name!r} would change them.")
    except InputError as error:
        raise InputError(
            f"The first run's networks depend on its columns, scales and classes. {error} "
            "Or evolve a new network."
        ) from None
    return schema.model_copy(update=layout_of(table, settings)), parsed


def _with_missing_codes(column: Column, kinds: Kinds) -> Column:
    """With this run's codes for a missing value added."""
    codes = kinds.codes if column.kind == "number" else ()
    return column.updated(
        missing=tuple(dict.fromkeys((*column.missing, *kinds.missing))),
        codes=tuple(dict.fromkeys((*column.codes, *codes))),
    )


def _conflicting_setting(
    schema: Schema, scaling: str, table: Table, settings: TableSettings
) -> str | None:
    def named(asked: tuple[str, ...]) -> set[str]:
        return set(map(values.key, table.columns(asked)))

    inputs, targets = ({values.key(c.name) for c in own} for own in (schema.inputs, schema.targets))
    numbers = {values.key(column.name) for column in schema.inputs if column.kind != "category"}
    differs = {
        "target": settings.target and named(settings.target) != targets,
        "task": settings.task
        and (settings.task == "classification") == (schema.output == "linear"),
        "drop": named(settings.drop) & inputs,
        "categorical": named(settings.categorical) & numbers,
        "keep": named(settings.keep) - inputs - targets - named(settings.drop),
        "scaling": settings.scaling != scaling,
    }
    return next((name for name, is_true in differs.items() if is_true), None)
