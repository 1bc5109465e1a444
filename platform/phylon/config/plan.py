"""From a user's data and settings to all that a run needs, before anything is stored."""

import hashlib
import os
import platform
import tomllib
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Self

import psutil

from phylon.config import plugins
from phylon.config.run_settings import RunSettings
from phylon.errors import InputError, unknown
from phylon.interfaces.data_source import History, Sources
from phylon.interfaces.executor import Ask, ask_here
from phylon.interfaces.family import Family
from phylon.interfaces.settings import Settings, expand
from phylon.interfaces.strategy import Strategy
from phylon.store.files import write_whole
from phylon.store.models import RunRow
from phylon.store.store import Store
from phylon.utils import user_code
from phylon.utils.hashing import digest

PathLike = str | os.PathLike[str]
Values = Mapping[str, Any]

NOTHING: Values = {}
NO_HISTORY = History()
RESERVED = ("data", "name", "workspace", "workers", "cluster", "config", "progress", "callbacks")
RENAMED = {"metric": "fitness", "scoring": "fitness"}  # what other tools call them


@dataclass(frozen=True)
class Plan:
    settings: RunSettings
    strategy: Strategy[Any]
    family: Family
    family_name: str
    data: str
    given: Sequence[str]  # the settings that were not left to their defaults

    @classmethod
    def make(
        cls,
        family_name: str,
        data: str,
        given: Values,
        inherited: Values = NOTHING,
        history: History = NO_HISTORY,
        ask: Ask = ask_here,
    ) -> Self:
        """Check every setting, and only then read the data, which may be slow."""
        settings, strategy, family_settings = check(family_name, given, inherited)
        sources = Sources(data, settings.valid, settings.test, history, ask)
        family = plugins.family_named(family_name)(sources, family_settings)
        if not isinstance(family.space, strategy.space_type):
            fitting = [
                name
                for name, other in plugins.strategies(family_name).items()
                if isinstance(family.space, other.space_type) and other.command == "evolve"
            ]
            raise InputError(
                f"The strategy {settings.strategy} does not work on this kind of data. "
                f"Expected one of: {', '.join(fitting)}."
            )
        names = {*expand(given, [type(strategy), type(family_settings)]), *inherited}
        if strategy.command == "evolve":  # its networks need its size caps in a later run too
            names |= strategy.implies.keys() & type(family_settings).model_fields.keys()
        return cls(settings, strategy, family, family_name, data, sorted(names))

    def values(self) -> dict[str, Any]:
        """Every setting as resolved, and `make` gives the same plan if it inherits them."""
        groups = (self.settings, self.strategy, self.family.settings)
        return {k: v for group in groups for k, v in group.model_dump(mode="json").items()}

    def code(self) -> dict[str, str | None]:
        """A fingerprint for each setting that names the user's own code."""
        return {
            name: user_code.fingerprint(value)
            for name, value in self.values().items()
            if name in user_code.SETTINGS and user_code.is_reference(value)
        }

    def environment(self) -> dict[str, Any]:
        """`jobs` changes with anything that would change the keys of the search's jobs."""
        identity = self.family.runner_for(self.strategy).identity()
        return {
            "python": platform.python_version(),
            "system": platform.platform(),
            "processor": platform.processor() or platform.machine(),
            "cores": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
            **self.family.hardware,
            "jobs": digest(identity),
            "versions": identity.get("versions", {}),
            "code": self.code(),
            "packages": _packages(),
        }


def stored_plan(store: Store, run: RunRow, ask: Ask, **changes: Any) -> Plan:
    """With the run's own settings, and its data read and split as it stored them."""
    values, history = store.inputs_of(run) | changes, History(stored=store.stored_reading(run))
    store.fetch_data(values)
    return Plan.make(run.family, values.pop("data"), {}, values, history, ask)


def check(
    family_name: str, given: Values, inherited: Values = NOTHING
) -> tuple[RunSettings, Strategy[Any], Settings]:
    """The settings of the run, the strategy and the trainer. No data is read."""
    family_type = plugins.family_named(family_name)
    asked = given.get("strategy", inherited.get("strategy"))
    strategy_name = family_type.default_strategy if asked is None else str(asked)
    strategy_type = plugins.strategy_named(strategy_name, family_name)
    groups: list[type[Settings]] = [RunSettings, strategy_type, family_type.settings_type]
    taken = {*RESERVED, *RunSettings.model_fields, *groups[-1].model_fields}
    if strategy_type.command == "evolve" and (both := taken & strategy_type.model_fields.keys()):
        raise InputError(
            f"The strategy {strategy_name} has a field {min(both)!r}, and Phylon has a setting or "
            "an argument of that name. Rename the field."
        )
    for name in given:
        if not any(name in group.model_fields for group in groups):
            _refuse_foreign(name, "setting", strategy_name, family_name, lambda s: s.model_fields)
            raise _unknown_setting(name, groups)
    preset = str(given.get("preset"))
    if "preset" in given and not any(preset in group.presets for group in groups):
        _refuse_foreign(preset, "preset", strategy_name, family_name, lambda each: each.presets)
    expanded = expand(given, groups)
    if unused := family_type.unused_by(strategy_type) & expanded.keys():
        name = min(unused, key=lambda each: (each not in given, each))
        what = repr(name) if name in given else f"The preset {given['preset']!r}"
        raise InputError(
            f"{what} is for strategies that train each candidate from scratch, and the strategy "
            f"is {strategy_name}. Leave it out, or use --strategy sdag."
        )
    fixed = family_type.fixed_epochs
    implied = {**strategy_type.implies, **({"final_epochs": fixed} if fixed else {})}
    values = {**implied, **inherited, **expanded, "strategy": strategy_name}
    checked = RunSettings.pick(values), strategy_type.pick(values), groups[-1].pick(values)
    if fixed and checked[0].final_epochs not in (0, fixed):
        raise InputError(f"On this data a final training has {fixed} epochs, or 0 to skip it.")
    family_type.check(*checked[1:])
    return checked


def given_settings(
    config: PathLike | None, settings: Mapping[str, Any], workspace: Path
) -> dict[str, Any]:
    given = (read_toml(config, "settings") if config else {}) | dict(settings)
    given |= {n: user_code.reference_to(given[n]) for n in user_code.SETTINGS if n in given}
    held_out = [split for split in ("valid", "test") if given.get(split) is not None]
    return given | {split: on_disk(given[split], workspace) for split in held_out}


def _refuse_foreign(
    name: str,
    kind: str,
    strategy: str,
    family_name: str,
    names_of: Callable[[type[Settings]], Container[str]],
) -> None:
    """Say which strategies have a setting or preset that this one lacks, if any do."""
    others = plugins.strategies(family_name).items()
    if owners := [n for n, each in others if each.command == "evolve" and name in names_of(each)]:
        advice = f"use --strategy {owners[0]}" if len(owners) == 1 else "change --strategy"
        raise InputError(
            f"{name!r} is a {kind} of {', '.join(owners)}, and the strategy is {strategy}. Leave "
            f"it out, or {advice}."
        )


def _unknown_setting(name: str, groups: Sequence[type[Settings]]) -> InputError:
    if name in RENAMED:
        return InputError(f"Unknown setting {name!r}. Did you mean {RENAMED[name]!r}?")
    families = plugins.families().values()
    if kinds := [each.reads for each in families if name in each.settings_type.model_fields]:
        return InputError(
            f"{name!r} is a setting only for {'; or for '.join(kinds)}. Leave it out."
        )
    return unknown("setting", name, {field for group in groups for field in group.model_fields})


def on_disk(data: Any, workspace: Path) -> str:
    """Data in memory is copied into the workspace, so that its run can resume."""
    if isinstance(data, str | os.PathLike):
        return locate(data)
    for family in plugins.families().values():
        if file := family.to_file(data):
            content, suffix = file
            path = workspace / "data" / hashlib.sha256(content).hexdigest()[:32] / f"data{suffix}"
            write_whole(path, content)
            return str(path)
    raise InputError(
        "Expected a name, a path, a DataFrame, a pair (X, y) or a torch Dataset, found "
        f"{type(data).__name__}."
    )


def locate(source: PathLike) -> str:
    """An existing path is made absolute, so that a run resumes from anywhere. Others are names."""
    path = Path(source).expanduser()
    return str(path.resolve()) if os.fspath(source) and path.exists() else os.fspath(source)


def read_toml(path: PathLike, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: expected a TOML file of {what}, in UTF-8. {error}.") from None


@cache
def _packages() -> dict[str, str]:
    found = (each.metadata for each in distributions())  # each reading parses a whole README
    return dict(sorted((str(each["Name"]), each["Version"]) for each in found))
