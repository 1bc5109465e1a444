"""The settings for reading and splitting images."""

from pydantic import ConfigDict, Field

from phylon.interfaces.settings import Settings

CLASSES_ONLY = "one class"  # as the task, for a family that takes no other targets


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
        (), description="In a list of images, the columns to predict. Unset: the only other one."
    )
    drop: tuple[str, ...] = Field(
        (), description="A list's columns to leave out. Without its paths, it is read as a table."
    )
    group_by: str | None = Field(
        None, description="A list's column whose groups, such as patients, must not be split up."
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

    @property
    def list_task(self) -> str | None:
        return CLASSES_ONLY
