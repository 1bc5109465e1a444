"""The settings of the family `pretrained`."""

from typing import Literal

from pydantic import Field

from phylon_trainers.common.objective import Objective
from phylon_trainers.data.images.settings import ImageSettings


class PretrainedSettings(Objective, ImageSettings):
    task: Literal["classification", "regression"] | None = Field(
        None, description="Unset: classification, unless a list's target is an amount."
    )
    image_size: int = Field(
        288,
        ge=32,
        le=1024,
        description="Images are stored with their longer side at most this. Each backbone's input "
        "is resized from that.",
    )
    valid_fraction: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Share of the rest for validation, if no split is given. 0 cross-validates.",
    )
    backbones: tuple[str, ...] = Field(
        (),
        description="timm models to try, with the cheapest first. `name=file.safetensors` takes "
        "the weights from a file. Unset: a MobileNetV3, a DINOv2 and a ConvNeXt.",
    )
    candidate_images: int = Field(
        1500,
        ge=10,
        le=10_000,
        description="Most training images, and most validation images, for a candidate.",
    )
    max_params: int | None = Field(None, ge=1, description="Most weights in the whole model.")
    max_madds: int | None = Field(
        None, ge=1, description="The same for the multiply-adds for one image."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where the backbones run. `auto` takes CUDA if torch can use a card."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="Of the backbones' arithmetic on training and validation images. `auto` takes "
        "bfloat16 where the card or CPU has it.",
    )

    @property
    def list_task(self) -> str | None:
        return self.task
