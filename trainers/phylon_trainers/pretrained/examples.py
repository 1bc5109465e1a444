"""The images that a head learns from and is judged on, with what it should give for them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from phylon.genomes.backbones.genome import BATCH
from phylon_trainers.common.image_model import Output
from phylon_trainers.common.loss import Doubles, Loss
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.data.images import copies, splitting
from phylon_trainers.data.images.dataset import ImageData
from phylon_trainers.data.images.pictures import ImageSet
from phylon_trainers.pretrained.chunks import Chunks
from phylon_trainers.pretrained.features import Floats

LOGIT_SCALE = 8  # brings outputs from 0 to 1 into the range that the calibration searches


@dataclass(frozen=True)
class Examples:
    sample: Chunks  # the training images of the search, which are the landmarks too
    rest: Chunks
    wanted: Floats  # for both: a column for each class, label or standardised target
    groups: NDArray[np.int64]  # equal for copies, and within a user's group
    valid: Chunks | None
    judged: ImageSet  # the images of `valid` or, without that, of the sample
    loss: Loss  # of outputs for those
    centres: Doubles  # of a regression's targets
    scales: Doubles
    tuning: Chunks  # for fine-tuning. There are none if there would be too few
    tuning_wanted: Floats

    @classmethod
    def of(cls, data: ImageData, output: Output, scorer: FitnessScorer, most: int) -> Self:
        assert data.seen
        train, order = data.train, _proportional(data.train.labels)
        groups = copies.groups_of(splitting.stored_signatures(data.seen.train), train.labels)
        if train.groups is not None:
            groups = copies.joined(groups, train.groups)
        centres, scales = np.zeros(1), np.ones(1)
        if output == "linear":
            centres, scales = train.actual.mean(0), train.actual.std(0)
            scales[np.ptp(train.actual, 0) == 0] = 1

        def wanted(images: ImageSet) -> Floats:
            if images.targets is not None:
                return ((images.targets - centres) / scales).astype(np.float32)
            return np.asarray(images.labels[:, None] == np.arange(len(train.classes)), np.float32)

        sample, rest = train.take(order[:most]), train.take(order[most:])
        judged = data.valid.take(_proportional(data.valid.labels)[:most]) if data.valid else sample
        shares = scorer.weights(judged.labels)
        # A backbone that had seen the judged images, or their groups, would score too well on them.
        unseen = [*order] if data.valid else _outside(groups, order[:most])
        tuning = train.take(unseen if len(unseen) >= max(BATCH, len(sample) // 2) else [])
        return cls(
            sample=Chunks(sample.images),
            rest=Chunks(rest.images),
            wanted=wanted(train)[order],
            groups=groups[order],
            valid=Chunks(judged.images) if data.valid else None,
            judged=judged,
            loss=Loss(wanted(judged), np.ones(len(judged)) if shares is None else shares, output),
            centres=centres,
            scales=scales,
            tuning=Chunks(tuning.images),
            tuning_wanted=wanted(tuning),
        )

    def for_loss(self, outputs: Doubles) -> Doubles:
        """From fits of `wanted` to rough logits, unless it is a regression."""
        return outputs if self.loss.output == "linear" else LOGIT_SCALE * (outputs - 0.5)

    def in_units(self, outputs: Doubles) -> Doubles:
        return outputs * self.scales + self.centres


def _outside(groups: NDArray[np.int64], rows: list[int]) -> list[int]:
    """The rows that share no group with these."""
    found: list[int] = np.flatnonzero(~np.isin(groups, groups[rows])).tolist()
    return found


def _proportional(labels: NDArray[np.int64]) -> list[int]:
    """An order that begins with one of each class, and then keeps the classes in their shares."""
    by_class, counts = labels.argsort(kind="stable"), np.bincount(labels)
    ranks = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[by_class]]
    order: list[int] = by_class[(ranks / counts[labels[by_class]]).argsort(kind="stable")].tolist()
    return order
