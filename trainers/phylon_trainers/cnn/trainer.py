"""The trainer for images: it reads them, and prepares the space and the runners."""

from joblib import cpu_count

from phylon.engine.trainer import Sources, Trainer
from phylon.genomes.block_space import BlockSpace
from phylon_trainers.cnn.hardware import Hardware, choose_device, device_name
from phylon_trainers.cnn.model import CnnModel, Inputs
from phylon_trainers.cnn.runners import CandidateRunner, FinalRunner, PaceRunner
from phylon_trainers.cnn.settings import CnnSettings
from phylon_trainers.images import dataset, sources
from phylon_trainers.images.pictures import ImageSet

# Each worker holds a context on the one card, and a few are enough to keep it fed.
GPU_WORKERS = 2
PACE_BATCHES = 20


class CnnTrainer(Trainer):
    settings_type = CnnSettings
    default_strategy = "sdag"
    reads = sources.READS
    reading_settings = (*dataset.ImageSettings.model_fields, "device")

    def __init__(self, given: Sources, settings: CnnSettings) -> None:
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

        inputs = Inputs.fit(data.train)
        self.candidates = CandidateRunner(
            space,
            inputs,
            settings.candidate_recipe(),
            Hardware(device, settings.threads, settings.deterministic),
            first(settings.candidate_images, settings.candidate_valid_images),
        )
        recipe = settings.final_recipe()
        hardware = Hardware(device, settings.final_threads or 1, settings.deterministic)
        train = data.train
        if settings.final_images:
            train = first(settings.final_images, 1)["train"]
        everything = {"train": train, "valid": data.valid, "test": data.test}
        self.final = FinalRunner(space, inputs, recipe, hardware, everything)
        sample = first(PACE_BATCHES * recipe.batch_size, 1)
        self.pace = PaceRunner(space, inputs, recipe, hardware, sample, len(train), len(data.valid))

    @classmethod
    def accepts(cls, source: str) -> bool:
        return sources.is_labelled_source(source)

    @classmethod
    def load_model(cls, artifact: bytes) -> CnnModel:
        return CnnModel.from_bytes(artifact)
