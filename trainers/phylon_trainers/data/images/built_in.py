"""The image sets that are known by name."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from phylon.errors import InputError
from phylon_trainers.data.images.arrays import from_arrays
from phylon_trainers.data.images.pictures import Pictures

TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
NAMES = ("digits", *TORCHVISION)


def splits(name: str) -> dict[str, Pictures]:
    if name == "digits":
        from sklearn.datasets import load_digits  # slow to import, and rarely needed

        digits = load_digits()
        return {"train": from_arrays(name, digits.images, digits.target)}
    return {split: _download(name, split) for split in ("train", "test")}


def _download(name: str, split: str) -> Pictures:
    import torchvision.datasets

    folder = Path(os.environ.get("PHYLON_DATA") or user_cache_path("phylon"))
    source = getattr(torchvision.datasets, TORCHVISION[name])
    try:
        data = source(folder, train=split == "train", download=True)
    except (OSError, RuntimeError, EOFError) as error:
        raise InputError(
            f"{name} could not be downloaded to {folder}: {' '.join(str(error).split())}. Check "
            "the network, or set PHYLON_DATA to a folder where torchvision has saved it."
        ) from None
    # MNIST's own class names are "0 - zero" and so on.
    classes = None if name == "mnist" else data.classes
    return from_arrays(name, data.data, data.targets, classes)
