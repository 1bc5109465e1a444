"""The reference of settings, made from their declarations."""

import json
from collections.abc import Mapping
from typing import Any

from phylon.config import plugins
from phylon.config.run_settings import RunSettings
from phylon.interfaces.family import Row
from phylon.interfaces.settings import Settings

BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


def describe_settings() -> list[Row]:
    """A row for each setting of a run and of every installed strategy and trainer."""
    groups: dict[str, type[Settings]] = {"run": RunSettings}
    groups |= plugins.every_strategy()
    groups |= {name: family.settings_type for name, family in plugins.families().items()}
    return [
        {
            "of": owner,
            "setting": name,
            "default": "" if field.get("default") is None else json.dumps(field["default"]),
            "values": _values(field),
            "meaning": field.get("description", ""),
        }
        for owner, group in groups.items()
        for name, field in group.model_json_schema()["properties"].items()
    ]


def _values(field: Mapping[str, Any]) -> str:
    if "anyOf" in field:  # the other choice is to leave it unset
        return _values(field["anyOf"][0])
    if "items" in field:
        return f"list of {_values(field['items'])}"
    if "enum" in field:
        return ", ".join(field["enum"])
    bounds = ", ".join(f"{sign} {field[key]}" for key, sign in BOUNDS.items() if key in field)
    return f"{field.get('type', '')} {bounds}".strip()
