"""The settings for a table: what cannot be inferred, or was inferred wrongly."""

from typing import ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from phylon.interfaces.settings import Settings

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class FileSettings(Settings):
    """How to get from a file to its cells."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a position is a name too

    header: bool | None = Field(
        None, description="Whether the first row has names. Unset: inferred."
    )
    separator: str | None = Field(
        None, description="The character between cells, or `tab` or `space`. Unset: inferred."
    )
    encoding: str | None = Field(
        None, description="The file's encoding, if not UTF-8 or UTF-16. Unset: Windows-1252."
    )
    sheet: str | None = Field(
        None, description="A workbook's sheet, by name or by position from 0. Unset: the first."
    )

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = value and SEPARATOR_NAMES.get(value.lower(), value)
        if value is not None and (len(value) != 1 or value in '"\r\n'):
            raise ValueError("expected one character")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "ascii")
        except LookupError:
            raise ValueError("expected the name of an encoding, such as cp1251") from None
        return value


class TableSettings(FileSettings):
    has_multi_label: ClassVar[bool] = False  # whether its family can learn several yes/no targets

    target: tuple[str, ...] = Field(
        (), description="The column or columns to predict: names, or positions from 0, or `last`."
    )
    task: Literal["classification", "regression"] | None = Field(
        None, description="Unset: inferred from the target."
    )
    drop: tuple[str, ...] = Field((), description="More columns to leave out.")
    keep: tuple[str, ...] = Field(
        (),
        description="Columns to use though they look like ids or text; or a target whose extreme "
        "values are real.",
    )
    categorical: tuple[str, ...] = Field((), description="Columns whose numbers are only codes.")
    missing: tuple[str, ...] = Field(
        (), description="More codes for a missing value, such as -9999 or `unknown`."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark. Unset: inferred, or an error if it is ambiguous."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="Whether 01/02/03 has the day, month or year first. Unset: inferred."
    )
    scaling: Literal["standard", "unit"] = Field(
        "standard", description="Scale numbers to mean 0 and deviation 1, or to run from 0 to 1."
    )
    group_by: str | None = Field(None, description="A column whose groups must not be split up.")
    time_by: str | None = Field(
        None, description="A column of dates or numbers. The latest rows are held out."
    )
    split_by_order: bool = Field(False, description="Hold out the last rows of the table.")
    test_fraction: float = Field(0.2, ge=0, lt=1, description="Share of the rows for the test.")
    valid_fraction: float = Field(
        0.15, ge=0, lt=1, description="Share of the rest for validation. 0 uses the training rows."
    )
    split_seed: int = Field(0, ge=0, description="Seed of the split.")

    @property
    def is_split_in_time(self) -> bool:
        return bool(self.time_by or self.split_by_order)

    @property
    def weight_column(self) -> str | None:
        """The column of row weights, for a family that has them. It is not an input."""
        return None

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if bool(self.group_by) + bool(self.time_by) + self.split_by_order > 1:
            raise ValueError("give only one of group_by, time_by and split_by_order")
        return self
