"""The family `pretrained`: it prepares the images, the backbones and the runners.

Every family is loaded to see whether it suits a user's data, so torch is imported only later.
"""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from phylon.errors import InputError
from phylon.genomes.backbones.space import BackboneSpace
from phylon.interfaces.assessment import Assessment
from phylon.interfaces.data_source import Sources
from phylon.interfaces.family import Family, Model
from phylon.utils.hashing import digest
from phylon_trainers.assessment import assess
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.data.images import preview
from phylon_trainers.data.images.dataset import ImageSource
from phylon_trainers.data.images.settings import ImageSettings
from phylon_trainers.pretrained.settings import PretrainedSettings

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
    assessment_seconds = assess.SECONDS
    reading_settings = (
        *ImageSettings.model_fields,
        *("backbones", "max_params", "max_madds", "device", "precision", "class_weight"),
        *("decision_threshold", "positive_class"),
    )

    def __init__(self, given: Sources, settings: PretrainedSettings) -> None:
        from phylon_trainers.common import hardware
        from phylon_trainers.common.image_model import Inputs
        from phylon_trainers.pretrained import hub, runners
        from phylon_trainers.pretrained.backbones import TimmBackbones
        from phylon_trainers.pretrained.chunks import Chunks
        from phylon_trainers.pretrained.examples import Examples
        from phylon_trainers.pretrained.features import Extractor
        from phylon_trainers.pretrained.head import HeadFitter
        from phylon_trainers.pretrained.tuning import Tuner

        machine = hardware.choose_machine(settings.device, operator.call)  # jobs stay on this one
        weights = hub.chosen(settings.backbones)
        precision = hardware.choose_precision(settings.precision, machine)
        entries = tuple(each.entry for each in weights)
        chosen = {"device": machine.device, "precision": precision, "backbones": entries}
        self.settings, self.hardware = settings.model_copy(update=chosen), {"device": machine.name}
        self.data = source = ImageSource(given, settings)
        data = source.images

        inputs = Inputs.fit(data.train.take(range(len(data.train))[:DESCRIBED_IMAGES]))
        classes = () if inputs.targets else inputs.classes
        if len(classes) > settings.candidate_images:
            raise InputError(
                f"{given.data}: found {len(classes):,} classes, and the search uses only "
                f"{settings.candidate_images:,} images. Set candidate_images to several for each."
            )
        has_labels = inputs.output == "binary"
        scorer = FitnessScorer.of(settings, classes, data.train.labels, is_multi_label=has_labels)
        examples = Examples.of(data, inputs.output, scorer, settings.candidate_images)
        if inputs.output == "linear":
            scales = {"target_scales": examples.scales.tolist()}
            inputs = replace(inputs, reading={**inputs.reading, **scales})
        if not examples.valid and len(np.unique(examples.groups)) < 2:
            raise InputError(
                f"{given.data}: the training images are all copies, or all in one group, so none "
                "can be held out to judge a network. Add others, or name some with --valid."
            )

        backbones, landmarks = TimmBackbones(weights, data.shape), len(examples.sample.images)
        tuning_images, outputs = examples.tuning_wanted.shape
        self.space = space = BackboneSpace(
            backbones, outputs, landmarks, settings.max_params, settings.max_madds, tuning_images
        )
        if space.first is None:
            raise InputError(
                "No part of a pretrained network is within the size caps. Raise them, or use "
                "--family cnn."
            )
        seen = {split: own for split, own in source.dataset.fingerprints.items() if split != "test"}
        decisive = {
            "settings": self.settings.model_dump(mode="json", exclude=NOT_IN_KEYS),
            "data": [seen, inputs.spec(), digest(examples.groups.tolist())],
        }
        own = hardware.Hardware(machine.device, lanes=machine.cores, precision=precision)
        tuner = Tuner(
            backbones, source.cache, own, examples.tuning, examples.tuning_wanted, inputs.output
        )
        extractor = Extractor(backbones, source.cache, own, tuner)
        fitter, self.objectives = HeadFitter(extractor, examples), scorer.objectives
        common = (fitter, examples, inputs, scorer, decisive)
        self.candidates = runners.SearchRunner(space, extractor, *common)
        self.final = runners.FinalRunner(space, extractor, *common)
        test = (Chunks(data.test.images), data.test.actual) if data.test else None
        self.test = runners.TestRunner(space, extractor.in_float32(), *common, test)
        self._images, self._judged, self._rule = data, examples.judged, settings.rule

    def assess(self, answers: Answers, model: bytes, parent: bytes | None) -> Assessment:
        from phylon_trainers.assessment.images import assess_images
        from phylon_trainers.pretrained.model import PretrainedModel

        earlier = PretrainedModel.from_bytes(parent) if parent else None
        return assess_images(self._images, answers, self._judged, earlier, self._rule)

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
