"""The settings of the family `dense`. All else is in the genome, and evolves."""

from typing import Any, Literal, Self

from pydantic import Field

from phylon_trainers.common.objective import Objective
from phylon_trainers.data.tables.settings import TableSettings

SMALLEST_CAP = 2000  # below it, node graphs do better


class DenseSettings(Objective, TableSettings):
    has_multi_label = True

    ensemble: int = Field(
        10, ge=1, le=25, description="Most individuals in the model. 1 gives a single network."
    )
    folds: int | None = Field(
        None,
        ge=1,
        le=20,
        description="Folds of the cross-validation. Unset: from 8 on small tables to 2 on very "
        "large ones, or 1 with validation data or a split in time.",
    )
    valid_fraction: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Share of the rest for validation. 0 cross-validates on the training rows or, "
        "with a split in time and no `folds`, stands for 0.15.",
    )
    sample_weight: str | None = Field(
        None, description="A column that says how much each row counts in the loss."
    )
    max_params: int | None = Field(
        None,
        ge=SMALLEST_CAP,
        description="Most weights in the whole model. Under 2,000, use the family `graph`.",
    )
    max_madds: int | None = Field(
        None, ge=SMALLEST_CAP, description="The same for the multiply-adds for one row."
    )
    device: Literal["auto", "cpu"] = Field("cpu", description="Tables train on the CPU.")

    @property
    def weight_column(self) -> str | None:
        return self.sample_weight

    def for_reading(self) -> Self:
        """In time, the latest rows say best how a model will do, so they alone validate it."""
        changes: dict[str, Any] = {"drop": (*self.drop, *filter(None, [self.sample_weight]))}
        if self.is_split_in_time and not self.folds and not self.valid_fraction:
            changes["valid_fraction"] = TableSettings.model_fields["valid_fraction"].default
        return self.model_copy(update=changes)
