"""The family `pretrained`: it prepares the images, the backbones and the runners.

Every family is loaded to see whether it suits a user's data, so torch is imported only later.
"""

import operator
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.genomes.backbones.space import BackboneSpace
from phylon.interfaces.data_source import Sources
from phylon.interfaces.family import Family, Model
from phylon.utils.hashing import digest
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images import copies, preview, splitting
from phylon_trainers.data.images.dataset import ImageData, ImageSource
from phylon_trainers.data.images.settings import ImageSettings
from phylon_trainers.pretrained.settings import PretrainedSettings

if TYPE_CHECKING:
    from phylon_trainers.pretrained.head import Examples

# Below these, too little of a pretrained network can be used, and `cnn` is the default.
SMALLEST = {"image_size": 64, "max_params": 200_000, "max_madds": 20_000_000}
DESCRIBED_IMAGES = 100

# Every other setting is in the key of every job.
NOT_IN_KEYS = {
    *ImageSettings.model_fields,  # they act through the data's fingerprints
    "backbones",  # through the genome, and the hashes of the weights
}


class PretrainedFamily(Family):
    settings_type = PretrainedSettings
    default_strategy = "greedy"
    data_source = ImageSource
    space_type = BackboneSpace
    priority = 2
    is_one_pass = True
    reading_settings = (
        *ImageSettings.model_fields,
        *("backbones", "max_params", "max_madds", "device", "class_weight"),
    )

    def __init__(self, given: Sources, settings: PretrainedSettings) -> None:
        from phylon_trainers.common import hardware
        from phylon_trainers.common.image_model import Inputs
        from phylon_trainers.pretrained import hub, runners
        from phylon_trainers.pretrained.backbones import TimmBackbones
        from phylon_trainers.pretrained.features import Chunks, Extractor
        from phylon_trainers.pretrained.head import HeadFitter

        machine, weights = (
            hardware.choose_machine(settings.device, operator.call),
            hub.chosen(settings.backbones),
        )
        chosen = {"device": machine.device, "backbones": tuple(each.entry for each in weights)}
        self.settings, self.hardware = settings.model_copy(update=chosen), {"device": machine.name}
        self._scratch = None if given.cache else TemporaryDirectory(ignore_cleanup_errors=True)
        cache = Cache(Path(self._scratch.name) if self._scratch else Path(str(given.cache)))
        self.data = source = ImageSource(given, settings, cache)
        data, classes = source.images, source.images.train.classes
        scorer = FitnessScorer.of(settings, classes)
        self.objectives, examples = (
            scorer.objectives,
            _examples(data, scorer, settings.candidate_images),
        )

        backbones, caps = (
            TimmBackbones(weights, data.shape),
            (settings.max_params, settings.max_madds),
        )
        self.space = space = BackboneSpace(
            backbones, len(classes), len(examples.sample.images), *caps
        )
        if space.first is None:
            raise InputError(
                "No part of a pretrained network is within the size caps. Raise them, or use "
                "--family cnn."
            )
        extractor = Extractor(backbones, cache, machine.device, machine.cores)
        inputs = Inputs.fit(data.train.take(range(min(len(data.train), DESCRIBED_IMAGES))))
        fingerprints = {s: each for s, each in source.dataset.fingerprints.items() if s != "test"}
        decisive = {
            "settings": self.settings.model_dump(mode="json", exclude=NOT_IN_KEYS),
            "data": [fingerprints, inputs.spec(), digest(examples.groups.tolist())],
        }
        common = (
            space,
            extractor,
            HeadFitter(extractor, examples),
            examples,
            inputs,
            scorer,
            decisive,
        )
        self.candidates, self.final = runners.SearchRunner(*common), runners.FinalRunner(*common)
        test = (Chunks(data.test.images), data.test.labels) if data.test else None
        self.test = runners.TestRunner(*common, test)

    @classmethod
    def suits(cls, source: str, given: Mapping[str, Any]) -> bool:
        """Photos, under `greedy`. Whoever names another method wants it to design a network."""
        from phylon_trainers.pretrained import hub

        settings = PretrainedSettings.pick(given)
        if settings.backbones:
            return True
        is_small = any(
            (getattr(settings, name) or least) < least for name, least in SMALLEST.items()
        )
        if is_small or given.get("strategy") not in (None, cls.default_strategy):
            return False
        return preview.typical_side(source) >= SMALLEST["image_size"] and bool(hub.available())

    @classmethod
    def load_model(cls, artifact: bytes) -> Model:
        from phylon_trainers.pretrained.model import PretrainedModel

        return PretrainedModel.from_bytes(artifact)


def _examples(data: ImageData, scorer: FitnessScorer, most: int) -> "Examples":
    from phylon_trainers.common.loss import Loss
    from phylon_trainers.pretrained.features import Chunks
    from phylon_trainers.pretrained.head import Examples

    assert data.seen
    train, order = data.train, _proportional(data.train.labels)
    groups = copies.groups_of(splitting.stored_signatures(data.seen.train), train.labels)[order]
    valid = data.valid and data.valid.take(_proportional(data.valid.labels)[:most].tolist())
    judged = valid.labels if valid else train.labels[order[:most]]
    shares, classes = scorer.weights(judged), np.arange(len(train.classes))
    loss = Loss(
        judged[:, None] == classes, np.ones(len(judged)) if shares is None else shares, "softmax"
    )
    return Examples(
        Chunks(train.images[order[:most]]),
        Chunks(train.images[order[most:]]),
        (train.labels[order, None] == classes).astype(np.float32),
        groups,
        Chunks(valid.images) if valid else None,
        loss,
    )


def _proportional(labels: NDArray[np.int64]) -> NDArray[np.intp]:
    """An order that begins with one of each class, and then keeps the classes in their shares."""
    by_class, counts = labels.argsort(kind="stable"), np.bincount(labels)
    ranks = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[by_class]]
    return by_class[(ranks / counts[labels[by_class]]).argsort(kind="stable")]
