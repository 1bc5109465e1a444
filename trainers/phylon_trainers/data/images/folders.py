"""Finding images in folders: one folder a class, with or without split folders above them."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.images.arrays import read_npz
from phylon_trainers.data.images.pictures import FilePictures, Label, Pictures

# HEIC cannot be decoded, but it is listed so that a phone's photos are named when skipped.
EXTENSIONS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".heic", ".heif"),
}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def is_visible(name: str) -> bool:
    """False for what file managers and notebooks leave behind."""
    ignored = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
    return not name.startswith(".") and name not in ignored


def labelled_splits(folder: Path) -> dict[str, Pictures]:
    """The folder's own splits, or else all of it as `train`."""
    entries = _entries(folder)
    splits: dict[str, Path] = {}
    for entry in entries:
        name = entry.name if entry.is_dir() else entry.stem if is_npz(entry) else ""
        if split := SPLITS.get(name.lower()):
            if split in splits:
                raise InputError(
                    f"{folder}: {splits[split].name} and {entry.name} are both {split}."
                )
            splits[split] = entry
    # A folder called `train` with images directly in it is a class (railway trains).
    if "train" not in splits or not _is_labelled(splits["train"]):
        if set(splits.values()) == set(filter(Path.is_dir, entries)) and "train" in splits:
            raise InputError(f"{splits['train']}: expected a folder for each class, found none.")
        _refuse_splits_as_classes(folder, entries)
        return {"train": class_folders(folder)}
    if splits["train"].is_dir() and "test" not in splits and "valid" not in splits:
        siblings = [entry for entry in entries if entry.is_dir() and entry != splits["train"]]
        if siblings:
            raise InputError(
                f"{folder}: is `train` a split, or a class beside {siblings[0].name!r}? Name the "
                f"other splits val and test, point at {splits['train']}, or rename that class."
            )
    for entry in entries:
        if entry.is_dir() and entry not in splits.values():
            log.warning("Left out %s: it is not train, val or test.", entry)
    found: dict[str, Pictures] = {}
    for split, entry in splits.items():
        if not entry.is_dir():
            found[split] = read_npz(entry, labelled=True)
        elif _is_labelled(entry):
            found[split] = class_folders(entry)
        else:
            log.warning("Left out %s: it has no class folders, and so no labels.", entry)
    return found


def class_folders(folder: Path) -> FilePictures:
    entries = _entries(folder)
    by_class: dict[Label, list[Path]] = {}
    others = [entry for entry in entries if not entry.is_dir()]
    for entry in filter(Path.is_dir, entries):
        files = _files(entry)
        others += [path for path in files if not is_image(path)]
        if images := list(filter(is_image, files)):
            by_class.setdefault(_class_name(entry), []).extend(images)
        else:
            log.warning("Left out %s: it contains no images.", entry)
    if not by_class:
        loose = sum(map(is_image, others))
        found = f"{loose} images outside any" if loose else "no images" if entries else "it empty"
        raise InputError(
            f"{folder}: expected a folder of images for each class, or train.npz; found {found}."
        )
    if others:
        message = "Left out %d file(s) that are not images in a class folder, such as %s."
        log.warning(message, len(others), others[0])
    labels = np.repeat(np.arange(len(by_class)), [len(paths) for paths in by_class.values()])
    paths = [path for paths in by_class.values() for path in paths]
    return FilePictures.under(folder, paths, labels, list(by_class))


def unlabelled(path: Path) -> FilePictures:
    """One image, or all the images at any depth under a folder."""
    paths = list(filter(is_image, _files(path))) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"{path}: expected image files in this folder, found none.")
    root = path if path.is_dir() else path.parent
    return FilePictures.under(root, paths, np.zeros(len(paths), np.int64), [])


def _refuse_splits_as_classes(folder: Path, entries: list[Path]) -> None:
    """`pets/cat` beside `pets_test/cat` would teach a network to tell the two folders apart."""
    folders = list(filter(Path.is_dir, entries))
    for split in folders:
        if not SPLITS.keys() & set(re.split(r"[^a-z]+", split.name.lower())):
            continue
        for inner in filter(Path.is_dir, _entries(split)):
            for other in folders:
                if other != split and (other.name == inner.name or (other / inner.name).is_dir()):
                    raise InputError(
                        f"{folder}: {split.name} looks like a split, not a class. Put the "
                        "training classes in a folder of their own and point at that, naming any "
                        "other split with --test or --valid."
                    )


def _is_labelled(split: Path) -> bool:
    if not split.is_dir():
        return True
    # Unlabelled images are often wrapped in one folder, because other tools need that.
    inner = [entry.name.lower() for entry in _entries(split) if entry.is_dir()]
    return len(inner) > 1 or any(name not in (*SPLITS, "images", "unknown") for name in inner)


def _class_name(folder: Path) -> str:
    """macOS spells accents in two characters, and an old archive may not be in UTF-8 at all."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))


def _entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    return [entry for entry in entries if is_visible(entry.name)]


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The files at any depth. Links are followed, unless they lead to a parent folder."""
    here = folder.resolve()
    if any(path.is_relative_to(here) for path in above):
        return []
    return [
        file
        for entry in _entries(folder)
        for file in (_files(entry, above | {here}) if entry.is_dir() else [entry])
    ]
