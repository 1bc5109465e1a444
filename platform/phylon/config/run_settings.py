"""The settings that every run has, whatever its strategy and family."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from phylon.interfaces.settings import UNSET, Settings

NO_SEARCH = "retrain"  # what a run of `phylon train` stores in place of a strategy
EXPERIMENT = "phylon"
DEFAULT_FINAL_EPOCHS = 30
# Past this, a time budget is better spent on the search.
MOST_FINAL_EPOCHS = 100

_TAG = re.compile(r"(?!mlflow\.|phylon\.)\w[\w\- ]*([./][\w\- ]+)*")
_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(f"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s)?")


class Budget(Settings):
    """When the search stops. These are the only settings that a resume may change."""

    generations: int | None = Field(
        None,
        ge=1,
        description="Generations in all, counting generation 0. Unset: 10; for `greedy` 20 on "
        "dense networks, and on CNNs 4 that can give a champion; and 100 for `neat`. If another "
        "limit is given, or the method ends by itself, unset means no limit.",
    )
    time: float | None = Field(
        None,
        gt=0,
        description="Active time for the whole run, from reading the data to saving the model: "
        "90s, 10m, 1h30m, 2d, or seconds.",
    )
    patience: int | None = Field(
        None,
        ge=1,
        description="Stop after this many generations without a new champion. Only "
        "generations that can give a champion count.",
    )

    evaluations: int | None = Field(
        None,
        ge=1,
        description="Most distinct jobs in the search, with those found in the cache. Generation 0 "
        "always runs.",
    )
    compute: float | None = Field(
        None,
        gt=0,
        description="Limit on the search's total work, written like `time`: the seconds of all "
        "its jobs, cached ones included, plus the strategy's own.",
    )

    @field_validator("time", "compute", mode="before")
    @classmethod
    def _seconds(cls, value: Any) -> Any:
        if isinstance(value, str) and (
            match := _DURATION.fullmatch(value.lower().replace(" ", ""))
        ):
            parts = zip(match.groups("0"), (86400, 3600, 60, 1), strict=True)
            return sum(float(count) * seconds for count, seconds in parts)
        return value


class RunSettings(Budget):
    family: str | None = Field(
        None,
        description="The kind of network: `dense` or `graph` for tables, or `pretrained` or `cnn` "
        "for images. Unset: the best one for the data that has the strategy and the settings that "
        "you give.",
    )
    strategy: str | None = Field(
        None,
        description="The search method: a name, or your own as `file.py:Class`. Unset: `greedy`, "
        "or `nasbot` on NAS-Bench-201.",
    )
    preset: str | None = Field(
        None,
        description="A named group of settings, which yours override: `thesis`, `sdag`, `sdag-a` "
        "to `sdag-f`, `motifs`, `selu`, `conv-only`, `chain-only`, or several, as in "
        "`thesis,sdag-b`. On images, most need `--strategy sdag`.",
    )
    valid: str | None = Field(None, description="Validation data. Unset: the data's, or split off.")
    test: str | None = Field(None, description="Test data. Unset: the data's, or split off.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seed of the search and of all training.")
    final_epochs: int | None = Field(
        None,
        ge=0,
        description=f"Epochs of the champion's final training; 0 for none. Unset: "
        f"{DEFAULT_FINAL_EPOCHS}, or under `time` as many as fit. `pretrained` has at most 1.",
    )
    final_share: float = Field(
        0.35,
        gt=0,
        lt=1,
        description="Share of `time` kept for the final training, if `final_epochs` is unset. For "
        "`greedy` it is 0.75 on CNNs, 0.5 on pretrained and 0.04 on dense networks, and for the "
        "methods that grow a node graph 0.1.",
    )
    mlflow: bool = Field(True, description="Mirror the run as it goes. `phylon ui` does so later.")
    mlflow_experiment: str = Field(
        EXPERIMENT, min_length=1, max_length=200, description="The MLflow experiment for the run."
    )
    mlflow_tags: dict[str, str] | None = Field(
        None, description="Tags for the run in MLflow, as in `team:risk,ticket:42`."
    )
    mlflow_notes: str | None = Field(
        None, max_length=2000, description="Your own text for the run's description in MLflow."
    )
    report_pictures: bool = Field(
        True,
        description="Store small copies of the images that the model gets most wrong, for the "
        "report. They then go to the database and to MLflow.",
    )
    spare_weights: float = Field(
        16,
        ge=0,
        description="Megabytes of its latest candidates' weights that a run keeps besides those "
        "it needs, for export and for the cache. Of image strategies, only `greedy` has any.",
    )
    snapshot_seconds: float = Field(
        30, gt=0, le=60, description="How often a long job saves a snapshot to resume from."
    )
    hang_seconds: float = Field(
        1800,
        gt=0,
        description="A job in a worker that takes no training step for this long is stopped, and "
        "fails after three attempts.",
    )

    @field_validator("mlflow_tags", mode="before")
    @classmethod
    def _pairs(cls, value: Any) -> Any:
        if isinstance(value, str) and value.lower() not in UNSET:
            value = {name: text for name, _, text in (p.partition(":") for p in value.split(","))}
        if not isinstance(value, Mapping):
            return value
        tags = {str(name).strip(): str(text).strip() for name, text in value.items()}
        if not all(
            _TAG.fullmatch(n) and len(n) <= 250 and 0 < len(t) <= 2000 for n, t in tags.items()
        ):
            raise ValueError(
                "expected short values under names of letters, digits and `_-./`, which do not "
                "begin with `mlflow.` or `phylon.`"
            )
        return tags
