"""From a user's data and settings to all that a run needs, before anything is stored."""

import os
import platform
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Self

import psutil

from phylon import plugins
from phylon.engine.protocols import Strategy
from phylon.engine.run_settings import RunSettings
from phylon.engine.trainer import Sources, Trainer
from phylon.errors import InputError, unknown
from phylon.genomes.base import digest
from phylon.settings import Settings, expand

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Plan:
    settings: RunSettings
    strategy: Strategy[Any]
    trainer: Trainer

    @classmethod
    def make(cls, trainer_name: str, data: str, given: Mapping[str, Any]) -> Self:
        """Check every setting, and only then read the data, which may be slow."""
        trainer_type = plugins.trainer_named(trainer_name)
        asked = given.get("strategy")
        strategy_name = trainer_type.default_strategy if asked is None else str(asked)
        strategy_type = plugins.strategy_named(strategy_name)
        groups: list[type[Settings]] = [RunSettings, strategy_type, trainer_type.settings_type]
        for name in given:
            if not any(name in group.model_fields for group in groups):
                raise _unknown_setting(name, strategy_name, groups)
        values = expand(given, groups)
        values["strategy"] = strategy_name
        for split in ("valid", "test"):
            if isinstance(values.get(split), str | os.PathLike):
                values[split] = locate(values[split])
        settings = RunSettings.pick(values)
        strategy = strategy_type.pick(values)
        sources = Sources(data, settings.valid, settings.test)
        trainer = trainer_type(sources, trainer_type.settings_type.pick(values))
        return cls(settings, strategy, trainer)

    def values(self) -> dict[str, Any]:
        """Every setting as resolved, from which `make` gives the same plan again."""
        groups = (self.settings, self.strategy, self.trainer.settings)
        return {k: v for group in groups for k, v in group.model_dump(mode="json").items()}

    def environment(self) -> dict[str, Any]:
        """`jobs` changes with anything that would change the keys of the search's jobs."""
        return {
            "python": platform.python_version(),
            "system": platform.platform(),
            "processor": platform.processor() or platform.machine(),
            "cores": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
            **self.trainer.hardware,
            "jobs": digest(self.trainer.candidates.identity()),
            "packages": dict(sorted((str(d.name), d.version) for d in distributions())),
        }


def _unknown_setting(name: str, strategy: str, groups: Sequence[type[Settings]]) -> InputError:
    for other, other_type in plugins.strategies().items():
        if name in other_type.model_fields:
            return InputError(
                f"{name!r} is a setting of {other}, and the strategy is {strategy}. Leave it out, "
                f"or use --strategy {other}."
            )
    return unknown("setting", name, {field for group in groups for field in group.model_fields})


def locate(source: PathLike) -> str:
    """An existing path is made absolute, so that a run resumes from anywhere. Others are names."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a name or a path for the data, found {type(source).__name__}.")
    path = Path(source).expanduser()
    return str(path.resolve()) if os.fspath(source) and path.exists() else os.fspath(source)


def read_config(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: expected a TOML file of settings, in UTF-8. {error}.") from None
