"""Made-up images, and how a run would read them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from phylon.config import plugins
from phylon.config.plan import Plan, on_disk

QUICK = {"device": "cpu", "precision": "float32", "final_flip": False}
BACKBONE = "mobilenetv3_small_050.lamb_in1k"  # 6 MB, from the Hugging Face hub
SHAPES = ("disc", "bars", "cross")


def photo(seed, side=48):
    """Smooth patches of colour."""
    patches = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize((side, side))


def drawing(seed, shape, radius=20):
    """One of `SHAPES` on a photo, at a place that the seed decides."""
    image = photo(seed).resize((96, 72)).point(lambda value: value // 2)
    draw, (x, y) = ImageDraw.Draw(image), np.random.default_rng(seed).integers(28, 46, 2).tolist()
    if shape == "disc":
        draw.circle((x, y), radius, "white")
    for step in {"bars": (-12, 0, 12), "cross": (0,)}.get(shape, ()):
        draw.line((x - radius, y + step, x + radius, y + step), "white", 4)
    if shape == "cross":
        draw.line((x, y - radius, x, y + radius), "white", 4)
    return image


def drawings(folder, seeds):
    for seed in seeds:
        put(f"{folder}/{SHAPES[seed % 3]}/{seed}.png", drawing(seed, SHAPES[seed % 3]))
    return Path(folder).resolve()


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
    assert "cnn" in plugins.families_for(source, {})
    return Plan.make("cnn", source, QUICK | settings).family


def splits_of(data, **settings):
    """The images of each split, as the final training gets them."""
    source = family_of(data, **settings).data
    splits = source.images.splits.items()
    return {split: replace(each, images=np.asarray(each.images)) for split, each in splits}
