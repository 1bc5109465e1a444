"""Fitting a genome's head on its backbones' features. `network.Head` is the result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phylon.genomes.backbones.genome import BackboneSet, Input
from phylon_trainers.common.loss import Calibration, Doubles, Loss
from phylon_trainers.pretrained.chunks import CHUNK
from phylon_trainers.pretrained.examples import Examples
from phylon_trainers.pretrained.features import Extractor, Floats
from phylon_trainers.pretrained.ridge import Ridge

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
CHUNKS_AT_ONCE = 64


class Tap(NamedTuple):
    """Its features are standardised, and then each image's have a length of 1."""

    centre: Floats
    scale: Floats
    landmarks: Floats

    @classmethod
    def of(cls, features: Floats) -> "Tap":
        variance = features.var(0, dtype=float)
        # A feature that hardly varies must not become as loud as the others.
        scale = np.sqrt(variance + np.median(variance) / 4 + variance.mean() / 1000 + 1e-12)
        tap = cls(features.mean(0, dtype=float).astype("f"), scale.astype("f"), features)
        return tap._replace(landmarks=tap.normalised(features))

    def normalised(self, features: Floats) -> Floats:
        scaled = (features - self.centre) / self.scale
        return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(1e-12))


@dataclass(frozen=True)
class FittedHead:
    genome: BackboneSet
    taps: list[Tap]
    coefficients: Doubles
    intercept: Doubles
    outputs: Doubles  # the held-out ones, as the ridge regression gives them
    calibration: Calibration
    examples: Examples

    @cached_property
    def logits(self) -> Doubles:
        return self._finished(self.outputs)

    def arguments(self) -> dict[str, Any]:
        """Of its `Head`."""
        (landmarks, outputs), widths = self.coefficients.shape, [len(t.centre) for t in self.taps]
        return {
            "widths": widths,
            "landmarks": landmarks,
            "outputs": outputs,
            "gamma": self.genome.gamma,
        }

    def weights(self) -> dict[str, Floats]:
        centre, scale, landmarks = (np.hstack(each) for each in zip(*self.taps, strict=True))
        bias = self._finished(self.intercept)
        weight = self._finished(self.coefficients + self.intercept) - bias  # that step is affine
        found = {"centre": centre, "scale": scale, "bias": bias}
        if gamma := self.genome.gamma:
            found |= {"landmarks": landmarks, "weight": weight / np.expm1(gamma)}
        else:
            found["weight"] = landmarks.T @ weight / len(self.taps)
        return {name: each.astype(np.float32) for name, each in found.items()}

    def _finished(self, outputs: Doubles) -> Doubles:
        return self.examples.in_units(self.calibration(self.examples.for_loss(outputs)))


class HeadFitter:
    """It keeps what candidates share: each tap's products between the images."""

    def __init__(self, extractor: Extractor, examples: Examples) -> None:
        self._extractor, self._examples = extractor, examples
        self._known: dict[tuple[Input, int], tuple[Tap, Floats]] = {}

    def prepare(self, source: tuple[Input, int]) -> None:
        if source not in self._known:
            valid = self._examples.valid
            tap = Tap.of(self._extractor.features(*source, self._examples.sample))
            rows = [tap.normalised(self._extractor.features(*source, valid))] if valid else []
            self._known[source] = tap, np.vstack([tap.landmarks, *rows]) @ tap.landmarks.T

    def keep_only(self, inputs: set[Input]) -> None:
        self._known = {source: each for source, each in self._known.items() if source[0] in inputs}

    def fit(
        self, genome: BackboneSet, more: int, calibrate: Callable[[Loss, Doubles], Calibration]
    ) -> FittedHead | None:
        """On the sample, and on `more` chunks of the rest. None if a feature is not finite."""
        examples, count = self._examples, len(self._examples.sample.images)
        taps, products = zip(*(self._known[source] for source in genome.taps), strict=True)
        known = _kernel(sum(products) / len(taps), genome.gamma)
        rows = count + min(more * CHUNK, len(examples.rest.images))
        kernel = np.empty((rows, count), np.float32)
        kernel[:count] = known[:count]
        for start in range(0, more, CHUNKS_AT_ONCE):
            block = self._more(genome, taps, range(start, min(start + CHUNKS_AT_ONCE, more)))
            kernel[count + start * CHUNK :][: len(block)] = block
        if not (np.isfinite(kernel.sum()) and np.isfinite(known.sum())):
            return None
        # The 1 is an intercept, which each fold fits for itself. Without it, a held-out image would
        # give its label away: the features are centred, so it is minus the sum of all the others.
        kernel += 1
        prior = examples.wanted[:rows].mean(0, dtype=float)
        ridge = Ridge.of(kernel, examples.wanted[:rows] - prior)
        if examples.valid:
            options = np.array(
                [(known[count:] + 1) @ ridge.coefficients(each) for each in PENALTIES]
            )
        else:
            options = ridge.held_out(examples.groups[:rows], PENALTIES)
        options += prior
        best = np.argmin(
            [examples.loss.at_best_scale(each).sum() for each in examples.for_loss(options)]
        )
        coefficients, outputs = ridge.coefficients(PENALTIES[best]), options[best]
        calibration = calibrate(examples.loss, examples.for_loss(outputs))
        intercept = prior + coefficients.sum(0)
        return FittedHead(
            genome, list(taps), coefficients, intercept, outputs, calibration, examples
        )

    def _more(self, genome: BackboneSet, taps: tuple[Tap, ...], chunks: range) -> Floats:
        features = (self._extractor.features(*s, self._examples.rest, chunks) for s in genome.taps)
        products = (t.normalised(f) @ t.landmarks.T for t, f in zip(taps, features, strict=True))
        return _kernel(sum(products) / len(taps), genome.gamma)


def _kernel(cosines: Any, gamma: float) -> Floats:
    """The Gaussian kernel less a constant, with 1 on its diagonal. At 0 it becomes linear."""
    return np.asarray(np.expm1(gamma * cosines) / np.float32(np.expm1(gamma)) if gamma else cosines)
