"""From what a user names to the images that it means."""

from pathlib import Path

from phylon.errors import InputError
from phylon_trainers.images import built_in, folders
from phylon_trainers.images.arrays import read_npz
from phylon_trainers.images.pictures import Pictures

READS = f"a folder of images, an .npz file, or one of {', '.join(built_in.NAMES)}"


def is_labelled_source(source: str) -> bool:
    return source in built_in.NAMES or Path(source).is_dir() or folders.is_npz(Path(source))


def splits(source: str) -> dict[str, Pictures]:
    """The splits that the source comes with. One that has none is all `train`."""
    if source in built_in.NAMES:
        return built_in.splits(source)
    path = _existing(source)
    if path.is_dir():
        return folders.labelled_splits(path)
    if folders.is_npz(path):
        return {"train": read_npz(path, labelled=True)}
    raise InputError(f"{source}: expected {READS}, found another kind of file.")


def held_out(source: str, split: str) -> Pictures:
    """A source that stands for one split: that split of it if it has any, and else all of it."""
    found = splits(source)
    if len(found) > 1 and split not in found:
        raise InputError(
            f"{source}: expected a {split} split, found {' and '.join(found)}. Name the folder or "
            "file of the one that you mean."
        )
    return found.get(split, found["train"])


def unlabelled(source: str) -> Pictures:
    if source in built_in.NAMES:
        return held_out(source, "test")
    path = _existing(source)
    return read_npz(path, labelled=False) if folders.is_npz(path) else folders.unlabelled(path)


def _existing(source: str) -> Path:
    if not Path(source).exists():
        raise InputError(f"{source}: there is no such file or folder.")
    return Path(source)
