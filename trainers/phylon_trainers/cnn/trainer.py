"""The trainer for images: it reads them, and prepares the space and the runners.

Every trainer is asked whether it reads a user's data, so torch is imported only once this one does.
"""

from typing import Any

from joblib import cpu_count

from phylon.engine.trainer import Model, Sources, Trainer
from phylon.genomes.block_space import BlockSpace
from phylon_trainers.cnn.settings import CnnSettings
from phylon_trainers.images import dataset, memory, sources
from phylon_trainers.images.pictures import ImageSet
from phylon_trainers.objective import Judge

# Each worker holds a context on the one card, and a few are enough to keep it fed.
GPU_WORKERS = 2
PACE_BATCHES = 20


class CnnTrainer(Trainer):
    settings_type = CnnSettings
    default_strategy = "sdag"
    reads = sources.READS
    reading_settings = (*dataset.ImageSettings.model_fields, "device", "class_weight")

    def __init__(self, given: Sources, settings: CnnSettings) -> None:
        from phylon_trainers.cnn.hardware import Hardware, choose_device, device_name
        from phylon_trainers.cnn.model import Inputs
        from phylon_trainers.cnn.runners import CandidateRunner, FinalRunner, PaceRunner

        device, cores = choose_device(settings.device), cpu_count()
        data = dataset.read(given, settings)
        self.settings = settings = settings.resolved(data.shape, len(data.train), device, cores)
        self.dataset = data.summary()
        self.space = space = BlockSpace(
            settings, data.shape, len(data.train.classes), settings.caps()
        )
        self.hardware = {"device": device_name(device)}
        workers = max(1, cores // settings.threads)
        self.default_workers = workers if device == "cpu" else min(workers, GPU_WORKERS)

        def first(train: int, valid: int) -> dict[str, ImageSet]:
            return {
                "train": data.train.take(range(min(train, len(data.train)))),
                "valid": data.valid.take(range(min(valid, len(data.valid)))),
            }

        judge = Judge.of(settings, data.train.classes)
        judge.check_travels()
        self.objectives, common = judge.objectives, (space, Inputs.fit(data.train), judge)
        self.candidates = CandidateRunner(
            *common,
            settings.candidate_recipe(),
            Hardware(device, settings.threads, settings.deterministic),
            first(settings.candidate_images, settings.candidate_valid_images),
        )
        recipe = settings.final_recipe()
        hardware = Hardware(device, settings.final_threads or 1, settings.deterministic)
        train = data.train
        if settings.final_images:
            train = first(settings.final_images, 1)["train"]
        self.final = FinalRunner(*common, recipe, hardware, data.splits | {"train": train})
        sample = first(PACE_BATCHES * recipe.batch_size, 1)
        self.pace = PaceRunner(*common, recipe, hardware, sample, len(train), len(data.valid))

    @classmethod
    def accepts(cls, source: str) -> bool:
        return sources.is_labelled_source(source)

    @classmethod
    def to_file(cls, data: Any) -> tuple[bytes, str] | None:
        return memory.to_npz(data)

    @classmethod
    def load_model(cls, artifact: bytes) -> Model:
        from phylon_trainers.cnn.model import CnnModel

        return CnnModel.from_bytes(artifact)
