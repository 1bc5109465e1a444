"""Made-up images, and how a run would read them."""

from pathlib import Path

import numpy as np
from PIL import Image

from phylon.config.checking import family_for
from phylon.config.plan import Plan, on_disk

QUICK = {"device": "cpu", "precision": "float32", "final_flip": False}


def photo(seed, side=48):
    """Smooth patches of colour."""
    patches = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize((side, side))


def put(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def album(folder, seeds, suffix=".png", side=48):
    """The photo of each seed, named by it, in the classes `a` and `b` by turns."""
    for seed in seeds:
        put(f"{folder}/{'ab'[seed % 2]}/{seed}{suffix}", photo(seed).resize((side, side)))
    return Path(folder).resolve()


def seeds_of(names):
    return {int(Path(name).stem.split("-")[0]) for name in names}


def family_of(data, **settings):
    source = on_disk(data, Path.cwd())
    assert family_for(source) == "cnn"
    return Plan.make("cnn", source, QUICK | settings).family


def splits_of(data, **settings):
    """The images of each split, as the final training gets them."""
    return family_of(data, **settings).data.images.splits
