"""The settings for reading and splitting images."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, Field

from phylon.interfaces.settings import Settings
from phylon_trainers.data.images import lists


class ImageSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column's position is a name too

    image_size: int = Field(
        32,
        ge=1,
        le=1024,
        description="Images are shrunk until their longer side is at most this. Those over twice "
        "as long as wide keep half of it on their shorter side.",
    )
    target: tuple[str, ...] = Field(
        (), description="In a list of images, the column of labels. Unset: the only other one."
    )
    drop: tuple[str, ...] = Field(
        (), description="A list's columns to leave out. Without its paths, it is read as a table."
    )
    encoding: str | None = Field(
        None, description="A list's encoding, if not UTF-8 or UTF-16. Unset: Windows-1252."
    )
    test_fraction: float = Field(
        0.2, ge=0, lt=1, description="Share of each class for the test, if no split is given."
    )
    valid_fraction: float = Field(
        0.1, gt=0, lt=1, description="Share of the rest for validation, if no split is given."
    )
    split_seed: int = Field(
        0, ge=0, description="Seed of the split, so that runs with another `seed` can be compared."
    )

    @classmethod
    def rule_out(cls, source: str, given: Mapping[str, Any]) -> bool:
        """A list whose paths are dropped is a table, and so is a workbook with a chosen sheet."""
        if given.get("sheet") is not None:
            return lists.is_table_file(source)
        if not given.get("drop") or not lists.is_table_file(source):
            return False
        return not lists.is_list(source, cls.pick({"drop": given["drop"]}).drop)
