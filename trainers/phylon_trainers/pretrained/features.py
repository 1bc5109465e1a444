"""What the backbones give for images. It is computed once, and kept in the workspace's cache."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from phylon.genomes.backbones.genome import Input
from phylon_trainers.common.hardware import Hardware
from phylon_trainers.data.cache import Cache
from phylon_trainers.pretrained import threads
from phylon_trainers.pretrained.backbones import VERSIONS, TimmBackbones
from phylon_trainers.pretrained.chunks import CHUNK, Chunks
from phylon_trainers.pretrained.network import Trunk
from phylon_trainers.pretrained.tuning import Tuner

Floats = NDArray[np.float32]

CPU_BATCH = 16  # with fewer, torch does not give pointwise convolutions to oneDNN
TIMED_BATCHES = 20


class Piece(NamedTuple):
    """One view of one chunk, through one network."""

    network: Input
    view: int
    chunks: Chunks
    at: int


@dataclass(eq=False)
class Extractor:
    backbones: TimmBackbones
    cache: Cache
    hardware: Hardware
    tuner: Tuner
    _trunks: dict[Input, Trunk] = field(default_factory=dict)
    _image_seconds: dict[Input, list[float]] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.hardware.lanes

    def in_float32(self) -> Self:
        """It computes as the saved model does."""
        if self.hardware.precision == "float32":
            return self
        hardware = replace(self.hardware, precision="float32")
        return replace(self, hardware=hardware, _image_seconds={})

    def trunk(self, each: Input) -> Trunk:
        if (network := _network(each)) not in self._trunks:
            trunk = self.tuner.trunk(each) if each.tuned else self.backbones.loaded(*each[:2])
            trunk.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._trunks[network] = trunk
        return self._trunks[network]

    def keep_only(self, inputs: Iterable[Input]) -> None:
        for network in self._trunks.keys() - map(_network, inputs):
            del self._trunks[network]

    def missing(
        self, inputs: Iterable[Input], chunks: Chunks, count: int | None = None
    ) -> list[Piece]:
        """What is not in the cache, for the first `count` chunks."""
        passes = dict.fromkeys((_network(e), view) for e in inputs for view in range(e.views))
        pieces = (Piece(*each, chunks, at) for each in passes for at in range(len(chunks))[:count])
        return [each for each in pieces if not self.cache.has(self._key(each))]

    def compute(self, pieces: Sequence[Piece], report: Callable[[float], None]) -> None:
        for each in pieces:
            self.trunk(each.network)
        with closing(threads.mapped(self.lanes, self._array, pieces)) as arrays:
            for done, _ in enumerate(arrays, 1):
                report(done / len(pieces))

    def seconds(self, pieces: Sequence[Piece]) -> float:
        """To compute these. A backbone that has not run at its size yet is timed on a few."""
        for frozen in dict.fromkeys(_frozen(each.network) for each in pieces):
            if frozen not in self._image_seconds:
                own = [each for each in pieces if _frozen(each.network) == frozen]
                self._time([each._replace(network=frozen) for each in own[: self.lanes]])
        pace = {frozen: statistics.median(own) for frozen, own in self._image_seconds.items()}
        left = (each for each in pieces if not self.cache.has(self._key(each)))
        return CHUNK * sum(pace[_frozen(each.network)] for each in left) / self.lanes

    def features(self, each: Input, tap: int, chunks: Chunks, rows: range | None = None) -> Floats:
        """For these chunks, by default all. They are averaged over the input's views."""
        found = []
        for at in range(len(chunks)) if rows is None else rows:
            pieces = (Piece(_network(each), view, chunks, at) for view in range(each.views))
            found.append(np.mean([self._array(piece)[str(tap)] for piece in pieces], 0))
        return np.concatenate(found)

    def _time(self, pieces: Sequence[Piece]) -> None:
        """They are computed even if the cache has them."""

        def stored(piece: Piece) -> None:
            found = self._computed(piece)
            self.cache.array(self._key(piece), lambda: found)

        self.trunk(pieces[0].network)
        list(threads.mapped(self.lanes, stored, pieces))

    def _key(self, piece: Piece) -> list[Any]:
        network, name = piece.network, piece.chunks.names[piece.at]
        weights = self.backbones.weights[network.backbone].sha256
        weights = self.tuner.key(network) if network.tuned else weights
        return [VERSIONS, self.hardware.identity(), self.backbones.image, *piece[:2], weights, name]

    def _array(self, piece: Piece) -> NDArray[Any]:
        return self.cache.array(self._key(piece), lambda: self._computed(piece))

    def _computed(self, piece: Piece) -> NDArray[Any]:
        """A field for each tap."""
        trunk, images = self.trunk(piece.network), torch.from_numpy(piece.chunks[piece.at])
        widths, batches = self.backbones.widths(piece.network.backbone), []
        device = self.hardware.device
        for batch in torch.split(images, CPU_BATCH if device == "cpu" else CHUNK):
            began = monotonic()
            with torch.inference_mode():
                resized = trunk.resized(batch.to(device), piece.view)
                with self.hardware.autocast():
                    batches.append([tap.cpu() for tap in trunk.features(resized)])
            timed = self._image_seconds.setdefault(_frozen(piece.network), [])
            timed[:] = [*timed[-TIMED_BATCHES:], (monotonic() - began) / len(batch)]
        fields = [(str(tap), "<f4", (width,)) for tap, width in widths.items()]
        found = np.zeros(len(images), fields)
        for tap, parts in zip(widths, zip(*batches, strict=True), strict=True):
            found[str(tap)] = torch.cat(parts)
        return found


def _frozen(each: Input) -> Input:
    return Input(each.backbone, each.size)


def _network(each: Input) -> Input:
    """Inputs that differ only in their views share a network, unless it was fine-tuned on those."""
    return each if each.tuned else _frozen(each)
