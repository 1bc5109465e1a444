"""What a user can say about a table, where it cannot be found out or was found out wrongly."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from phylon.settings import Settings


class TableSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a position is a name too

    target: tuple[str, ...] = Field(
        (), description="The column or columns to predict: names, or positions from 0, or `last`."
    )
    task: Literal["classification", "regression"] | None = Field(
        None, description="Unset: judged from the target."
    )
    drop: tuple[str, ...] = Field((), description="More columns to leave out.")
    keep: tuple[str, ...] = Field(
        (), description="Columns to use though they look like ids or text."
    )
    categorical: tuple[str, ...] = Field((), description="Columns whose numbers are only codes.")
    header: bool | None = Field(None, description="Whether the first row has names. Unset: judged.")
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark. Unset: judged, and asked for if it cannot be."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        None, description="Whether 01/02/2024 has the day or the month first. Unset: likewise."
    )
    scaling: Literal["standard", "unit"] = Field(
        "standard", description="Scale numbers to mean 0 and deviation 1, or to run from 0 to 1."
    )
    group_by: str | None = Field(None, description="A column whose groups must not be split up.")
    time_by: str | None = Field(
        None, description="A column of dates or numbers. The latest rows are held out."
    )
    test_fraction: float = Field(0.2, ge=0, lt=1, description="Share of the rows for the test.")
    valid_fraction: float = Field(
        0.15, ge=0, lt=1, description="Share of the rest for validation. 0 uses the training rows."
    )
    split_seed: int = Field(0, ge=0, description="Seed of the split.")

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.group_by and self.time_by:
            raise ValueError("give group_by or time_by, and not both")
        return self
