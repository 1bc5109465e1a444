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
    """A row for each setting of a run and of every installed strategy and family."""
    groups: dict[str, type[Settings]] = {"run": RunSettings}
    groups |= plugins.every_strategy() | plugins.studies()
    groups |= {name: family.settings_type for name, family in plugins.families().items()}
    return [
        {
            "of": owner,
            "setting": name,
            "default": _default(owner, name, field.get("default")),
            "values": _values(field),
            "meaning": field.get("description", ""),
        }
        for owner, group in groups.items()
        for name, field in group.model_json_schema()["properties"].items()
    ]


def _default(owner: str, name: str, declared: Any) -> str:
    """For a family, the value under its default strategy, and in brackets those that differ."""
    if (family := plugins.families().get(owner)) is None:
        return "" if declared is None else json.dumps(declared)
    usual, values = plugins.strategy_named(family.default_strategy, owner), {}
    for key, each in plugins.strategies(owner).items():
        if issubclass(family.space_type, each.space_type):
            value = each.implies.get(name, declared)
            label = "" if each is usual else key if name in each.implies else "other strategies"
            values[label] = "unset" if value is None else json.dumps(value)
    first = "not used" if name in family.unused_by(usual) else values[""]
    rest = ", ".join(f"{k}: {value}" for k, value in sorted(values.items()) if k and value != first)
    return f"{first} ({rest})" if rest else "" if first == "unset" else first


def _values(field: Mapping[str, Any]) -> str:
    if "anyOf" in field:  # the other choice is to leave it unset
        return _values(field["anyOf"][0])
    if "items" in field:
        return f"list of {_values(field['items'])}"
    if "enum" in field:
        return ", ".join(field["enum"])
    bounds = ", ".join(f"{sign} {field[key]}" for key, sign in BOUNDS.items() if key in field)
    return f"{field.get('type', '')} {bounds}".strip()
