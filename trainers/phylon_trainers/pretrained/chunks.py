"""Images in small groups. The cache has a file of features for each, named by its pixels."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.data.images.mapped import Images, remembered

CHUNK = 32  # the most images whose features a kill loses, on each core


@dataclass(frozen=True, eq=False)
class Chunks:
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
