"""Finding the images for a path or a built-in name."""

from pathlib import Path

from phylon.errors import InputError
from phylon_trainers.data.images import built_in, folders, lists
from phylon_trainers.data.images.arrays import read_npz
from phylon_trainers.data.images.lists import Columns
from phylon_trainers.data.images.pictures import Pictures

READS = (
    "a folder of images, a table that lists image files, an .npz file, or one of "
    f"{', '.join(built_in.NAMES)}"
)
ANY_COLUMNS = Columns()


def is_labelled_source(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        return not lists.is_table_file(source)  # a table can be a folder of parts
    return source in built_in.NAMES or folders.is_npz(path) or lists.is_list(source)


def splits(source: str, columns: Columns = ANY_COLUMNS) -> dict[str, Pictures]:
    """The splits that the source comes with. One that has none is all `train`."""
    if source in built_in.NAMES:
        return built_in.splits(source)
    path = _existing(source)
    if path.is_dir():
        return folders.labelled_splits(path)
    if folders.is_npz(path):
        return {"train": read_npz(path, labelled=True)}
    if lists.is_table_file(source):
        return {"train": lists.read(source, columns, labelled=True)}
    raise InputError(f"{source}: expected {READS}, found another kind of file.")


def held_out(source: str, split: str, columns: Columns = ANY_COLUMNS) -> Pictures:
    """The source given for one split: that split of it if it has splits, or else all of it."""
    found = splits(source, columns)
    if len(found) > 1 and split not in found:
        raise InputError(
            f"{source}: expected a {split} split, found {' and '.join(found)}. Name the folder or "
            "file of the one that you mean."
        )
    return found.get(split, found["train"])


def unlabelled(source: str, columns: Columns = ANY_COLUMNS) -> Pictures:
    if source in built_in.NAMES:
        return held_out(source, "test")
    path = _existing(source)
    if folders.is_npz(path):
        return read_npz(path, labelled=False)
    if path.is_file() and not folders.is_image(path) and lists.is_table_file(source):
        return lists.read(source, columns, labelled=False)
    return folders.unlabelled(path)


def _existing(source: str) -> Path:
    if not Path(source).exists():
        raise InputError(f"{source}: there is no such file or folder.")
    return Path(source)
