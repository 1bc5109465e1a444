"""What the backbones give for images. It is computed once, and kept in the workspace's cache."""

import hashlib
import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
import timm
import torch
from numpy.typing import NDArray

from phylon.genomes.backbones.genome import Input
from phylon_trainers.common.hardware import Hardware
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images.mapped import Images, remembered
from phylon_trainers.pretrained import threads
from phylon_trainers.pretrained.backbones import TimmBackbones
from phylon_trainers.pretrained.network import Trunk

Floats = NDArray[np.float32]

# Part of every key. Raise it with any change that alters a feature or a head.
VERSION = 1
VERSIONS = {"trainer": VERSION, "torch": str(torch.__version__), "timm": timm.__version__}
CHUNK = 32  # images in one file of the cache, which is the most that a kill loses on each core
CPU_BATCH = 16  # with fewer, torch does not give pointwise convolutions to oneDNN
TIMED_BATCHES = 20


@dataclass(frozen=True, eq=False)
class Chunks:
    """Images in groups, each of which is named by its pixels."""

    images: Images

    def __len__(self) -> int:
        return -(-len(self.images) // CHUNK)

    def __getitem__(self, at: int) -> NDArray[Any]:
        return np.array(self.images[at * CHUNK : (at + 1) * CHUNK], order="C")

    @cached_property
    def names(self) -> list[str]:
        def hashed() -> NDArray[np.str_]:
            return np.array([hashlib.sha256(self[at].data).hexdigest() for at in range(len(self))])

        names: list[str] = remembered(self.images, ["chunks", CHUNK], hashed).tolist()
        return names


class Piece(NamedTuple):
    """One view of one chunk, through one backbone."""

    backbone: str
    size: int
    view: int
    chunks: Chunks
    at: int


@dataclass(eq=False)
class Extractor:
    backbones: TimmBackbones
    cache: Cache
    hardware: Hardware
    _trunks: dict[tuple[str, int], Trunk] = field(default_factory=dict)
    _image_seconds: dict[tuple[str, int], list[float]] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.hardware.lanes

    def in_float32(self) -> Self:
        """It computes as the saved model does."""
        if self.hardware.precision == "float32":
            return self
        return replace(
            self, hardware=replace(self.hardware, precision="float32"), _image_seconds={}
        )

    def trunk(self, backbone: str, size: int) -> Trunk:
        if (backbone, size) not in self._trunks:
            trunk = self.backbones.loaded(backbone, size)
            self._trunks[backbone, size] = trunk.to(
                self.hardware.device, memory_format=torch.channels_last
            )  # type: ignore[call-overload]
        return self._trunks[backbone, size]

    def missing(
        self, inputs: Iterable[Input], chunks: Chunks, count: int | None = None
    ) -> list[Piece]:
        """What is not in the cache, for the first `count` chunks."""
        passes = dict.fromkeys((n, size, v) for n, size, views in inputs for v in range(views))
        pieces = (Piece(*each, chunks, at) for each in passes for at in range(len(chunks))[:count])
        return [each for each in pieces if not self.cache.has(self._key(each))]

    def compute(self, pieces: Sequence[Piece], report: Callable[[float], None]) -> None:
        for each in pieces:
            self.trunk(each.backbone, each.size)
        with closing(threads.mapped(self.lanes, self._array, pieces)) as arrays:
            for done, _ in enumerate(arrays, 1):
                report(done / len(pieces))

    def seconds(self, pieces: Sequence[Piece]) -> float:
        """To compute these. A backbone that has not run at its size yet is timed on a few."""
        for key in dict.fromkeys(each[:2] for each in pieces):
            if key not in self._image_seconds:
                self.compute([p for p in pieces if p[:2] == key][: self.lanes], lambda _: None)
        pace = {key: statistics.median(own) for key, own in self._image_seconds.items()}
        left = (each for each in pieces if not self.cache.has(self._key(each)))
        return CHUNK * sum(pace[each[:2]] for each in left) / self.lanes

    def features(self, each: Input, tap: int, chunks: Chunks, rows: range | None = None) -> Floats:
        """For these chunks, by default all. They are averaged over the input's views."""
        found = []
        for at in range(len(chunks)) if rows is None else rows:
            pieces = (Piece(*each[:2], view, chunks, at) for view in range(each.views))
            found.append(np.mean([self._array(piece)[str(tap)] for piece in pieces], 0))
        return np.concatenate(found)

    def _key(self, piece: Piece) -> list[Any]:
        weights, name = self.backbones.weights[piece.backbone].sha256, piece.chunks.names[piece.at]
        return [VERSIONS, self.hardware.identity(), self.backbones.image, *piece[:3], weights, name]

    def _array(self, piece: Piece) -> NDArray[Any]:
        return self.cache.array(self._key(piece), lambda: self._computed(piece))

    def _computed(self, piece: Piece) -> NDArray[Any]:
        """A field for each tap."""
        trunk, images = self.trunk(*piece[:2]), torch.from_numpy(piece.chunks[piece.at])
        widths, batches = self.backbones.widths(piece.backbone), []
        device = self.hardware.device
        for batch in torch.split(images, CPU_BATCH if device == "cpu" else CHUNK):
            began = monotonic()
            with torch.inference_mode():
                resized = trunk.resized(batch.to(device), piece.view)
                with self.hardware.autocast():
                    batches.append([tap.cpu() for tap in trunk.features(resized)])
            timed = self._image_seconds.setdefault(piece[:2], [])
            timed[:] = [*timed[-TIMED_BATCHES:], (monotonic() - began) / len(batch)]
        found = np.zeros(
            len(images), [(str(tap), "<f4", (width,)) for tap, width in widths.items()]
        )
        for tap, parts in zip(widths, zip(*batches, strict=True), strict=True):
            found[str(tap)] = torch.cat(parts)
        return found
