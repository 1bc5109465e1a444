"""The settings in the keys of image jobs: all of them, but for those that are named here."""

from typing import Any

from phylon.genomes.blocks.operators import BlockChoices
from phylon_trainers.cnn.settings import CnnSettings
from phylon_trainers.data.images.settings import ImageSettings

# These act through what a key has anyway.
INDIRECT = {
    *ImageSettings.model_fields,  # the data's fingerprints
    *BlockChoices.model_fields,  # the genome
    "layout",
    "threads",  # `Hardware.identity`, which leaves out how many lanes share the work
    "final_threads",
}
# Only a candidate that learns from scratch is trained by these.
CANDIDATE = {"candidate_images", "candidate_epochs", "batch_size", "learning_rate", "one_cycle"}


def of_candidates(settings: CnnSettings) -> dict[str, Any]:
    final = {name for name in CnnSettings.model_fields if name.startswith("final_")}
    return settings.model_dump(mode="json", exclude=INDIRECT | final)


def of_children(settings: CnnSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=INDIRECT | CANDIDATE)


def of_final(settings: CnnSettings) -> dict[str, Any]:
    unused = {*CANDIDATE, "candidate_valid_images"}
    return settings.model_dump(mode="json", exclude=INDIRECT | unused)
