"""Images that are listed in a table: a column of paths, and one or more of labels."""

import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phylon.errors import InputError
from phylon.utils.logs import log
from phylon_trainers.data.images.folders import EXTENSIONS
from phylon_trainers.data.images.pictures import NO_CLASSES, FilePictures, Label, some
from phylon_trainers.data.images.settings import CLASSES_ONLY
from phylon_trainers.data.images.table_preview import first_text
from phylon_trainers.data.tables.settings import FileSettings

if TYPE_CHECKING:
    from phylon_trainers.data.tables.table import Table


SAMPLE_ROWS, SAMPLE_NAMES, SMALL_BYTES = 500, 40, 2**20
SUFFIX = re.compile(f"({'|'.join(map(re.escape, sorted(EXTENSIONS)))})(?![a-z])", re.IGNORECASE)
CELL_END = re.compile(r"[\t;|,\"<>\r\n]")


@dataclass(frozen=True)
class Columns:
    """The user's settings for a list's columns, and what is known from the training images."""

    target: Sequence[str] = ()
    drop: Sequence[str] = ()
    encoding: str | None = None
    # The training list's column of `paths`, and its column of `labels` or its `targets`.
    trained: Mapping[str, Any] | None = None
    classes: Sequence[Label] = ()
    task: str | None = CLASSES_ONLY
    group_by: str | None = None


@dataclass(frozen=True)
class Labels:
    """What a list says of each of its rows."""

    labels: NDArray[np.int64]
    classes: Sequence[Label]
    is_given: NDArray[np.bool_]
    reading: dict[str, Any]
    targets: NDArray[np.float64] | None = None

    @property
    def names(self) -> list[str]:
        targets = self.reading.get("targets")
        return (
            [each["name"] for each in targets["columns"]] if targets else [self.reading["labels"]]
        )


def is_table_file(source: str) -> bool:
    from phylon_trainers.data.tables import sources  # late: workers never need pandas

    return Path(source).exists() and sources.is_table(source)


def is_list(source: str, drop: Sequence[str] = ()) -> bool:
    """Whether a table has a column of image files that exist. Most need only a preview."""
    path = Path(source)
    if not path.is_file() or not is_table_file(source) or not _may_list_images(path):
        return False
    try:
        table = _table(source)
    except InputError:
        return False  # the data source for tables reports what is wrong with it
    return bool(_path_columns(table, _folder_of(source), table.columns(drop)))


def first_files(source: str) -> list[Path]:
    """Some of the listed images, found without parsing the list."""
    folder, names = _folder_of(source), _first_names(Path(source))[:SAMPLE_NAMES]
    return [path for name in names if (path := _located(name, folder))]


def read(source: Any, columns: Columns, *, labelled: bool) -> FilePictures:
    """`source` is a file, or a DataFrame whose paths start at the current folder."""
    table, folder = _table(source, columns.encoding), _folder_of(source)
    known = columns.trained or {}
    dropped = _present(table, columns.drop) if known else table.columns(columns.drop)
    path_column = _path_column(table, folder, dropped, known.get("paths"))
    others = [name for name in table.cells.columns if name not in (path_column, *dropped)]
    rows = table.cells
    names = _texts(rows[path_column])
    paths = [_located(name, folder) for name in names]
    is_usable = np.array([path is not None for path in paths])
    _report_missing(table, names, is_usable, labelled)

    found = Labels(np.zeros(len(rows), np.int64), [], np.ones(len(rows), bool), {})
    group_column, groups = None, None
    if columns.group_by and (not columns.classes or _present(table, [columns.group_by])):
        group_column = table.column(columns.group_by)
        groups = np.array([_group_name(text) for text in _texts(rows[group_column])])
    if labelled:
        others = [name for name in others if name != group_column]
        found = _labels(table, others, columns)
        if unlabelled := [names[row] for row in np.flatnonzero(~found.is_given)]:
            message = "Skipped %d image(s) with no %s: %s."
            log.warning(message, len(unlabelled), some(found.names), some(unlabelled))
        is_usable &= found.is_given
        if not is_usable.any():
            raise InputError(f"{table.where}: expected labels in {some(found.names)}, found none.")
        if not columns.classes:
            _refuse_continuous_labels(table, path_column, found, int(is_usable.sum()))
            _report_unused(table, path_column, [name for name in others if name not in found.names])
    kept = np.flatnonzero(is_usable)
    return FilePictures(
        table.where,
        [path for row in kept if (path := paths[row])],
        [names[row] for row in kept],
        found.labels[kept],
        found.classes,
        {"columns": {"paths": path_column} | found.reading},
        None if found.targets is None else found.targets[kept],
        None if groups is None else groups[kept],
    )


def _labels(table: "Table", others: Sequence[str], columns: Columns) -> Labels:
    from phylon_trainers.data.images import list_targets

    reading = (columns.trained or {}).get("targets")
    if not columns.classes and not reading and columns.task != CLASSES_ONLY:
        asked = table.columns(columns.target)
        if not (asked[1:] and set(asked) <= set(others)):
            asked = [_label_column(table, others, columns)]
        reading = list_targets.inferred(table, asked, columns.task)
    if reading:
        targets, zeros = list_targets.read(table, reading), np.zeros(len(table), np.int64)
        is_given = np.asarray(~np.isnan(targets).any(1))
        return Labels(zeros, NO_CLASSES, is_given, {"targets": reading}, targets)
    name = _label_column(table, others, columns)
    typed = [unicodedata.normalize("NFC", text) for text in _texts(table.cells[name])]
    classes, labels = np.unique(typed, return_inverse=True)
    return Labels(labels, classes.tolist(), np.array(typed) != "", {"labels": name})


def _group_name(text: str) -> str:
    """`P7` and `p7` are one patient."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _table(source: Any, encoding: str | None = None) -> "Table":
    from phylon_trainers.data.tables import sources

    folder = _folder_of(source)
    for header in (None, False):
        table = sources.read(source, FileSettings.pick({"header": header, "encoding": encoding}))
        # Without numbers below it, a first row that lists an image can be mistaken for a header.
        if not any(_is_image_file(name, folder) for name in table.cells.columns):
            break
    return table


def _folder_of(source: Any) -> Path:
    """The list's folder or, as in `train.csv` with `train/`, the subfolder that has its files."""
    if not isinstance(source, str):
        return Path.cwd()
    path = Path(source)
    names = _first_names(path)[:SAMPLE_NAMES]
    if not names or any(_is_image_file(name, path.parent) for name in names):
        return path.parent
    folders = (each for each in path.parent.iterdir() if each.is_dir())
    found = [each for each in folders if any(_is_image_file(name, each) for name in names)]
    found = [each for each in found if each.name == path.name.partition(".")[0]] or found
    return found[0] if len(found) == 1 else path.parent


def _first_names(path: Path) -> list[str]:
    cells = [cell for cell in CELL_END.split(first_text(path)) if SUFFIX.search(cell)]
    return [part for cell in cells[:SAMPLE_ROWS] for part in (cell.strip(), *cell.split())]


def _may_list_images(path: Path) -> bool:
    has_suffix = bool(SUFFIX.search(first_text(path)))
    if not has_suffix or path.stat().st_size <= SMALL_BYTES:
        return has_suffix
    folder = _folder_of(str(path))
    return any(_is_image_file(name, folder) for name in _first_names(path))


def _path_columns(table: "Table", folder: Path, dropped: Sequence[str]) -> list[str]:
    spread = table.cells.iloc[:: 1 + len(table) // SAMPLE_ROWS]
    found = []
    for name in (name for name in table.cells.columns if name not in dropped):
        texts = list(filter(None, _texts(spread[name])))
        images = list(filter(_has_image_suffix, texts))
        if 2 * len(images) > len(texts) and any(_is_image_file(each, folder) for each in images):
            found.append(name)
    return found


def _path_column(table: "Table", folder: Path, dropped: Sequence[str], usual: str | None) -> str:
    found = _path_columns(table, folder, dropped)
    if usual and (named := [name for name in _present(table, [usual]) if name in found]):
        return named[0]
    if not found:
        raise InputError(
            f"{table.where}: expected a column with the paths of image files, absolute or from "
            f"{folder}, and found none whose files exist. {table.listing()}"
        )
    if found[1:]:
        advice = f"Name one of them {usual!r}" if usual else "Leave out the others with --drop"
        raise InputError(
            f"{table.where}: expected one column of images, found {some(found)}. {advice}."
        )
    return found[0]


def _label_column(table: "Table", others: Sequence[str], columns: Columns) -> str:
    usual = [columns.trained["labels"]] if columns.trained else []
    asked = [name for name in _present(table, usual) if name in others]
    asked = asked or (table.columns(columns.target) if not usual else [])
    if asked[1:] or not set(asked) <= set(others):
        raise InputError(
            f"{table.where}: expected --target to name one column of labels, found {some(asked)}."
            + " Several targets need --family pretrained." * (set(asked) <= set(others))
        )
    if not asked and columns.classes and others[1:]:
        allowed = {"", *map(str, columns.classes)}
        asked = [name for name in others if set(_texts(table.cells[name])) <= allowed]
    if len(found := asked or others) != 1:
        how = repr(usual[0]) if usual else "with --target"
        raise InputError(f"Name the column of labels {how}. {table.listing()}")
    return found[0]


def _present(table: "Table", asked: Sequence[str]) -> list[str]:
    """The asked columns that it has. A held-out list need not have all of the training list's."""
    found = []
    for name in asked:
        with suppress(InputError):
            found += table.columns([name])
    return found


def _report_missing(table: "Table", names: Sequence[str], exists: Any, labelled: bool) -> None:
    missing = [
        name or f"(empty, line {line})"
        for name, line, is_there in zip(names, table.cells.index, exists, strict=True)
        if not is_there
    ]
    found = f"{len(missing):,} of the {len(names):,} files in {table.where} do not exist"
    if labelled and 2 * len(missing) > len(names):
        raise InputError(
            f"{found}: {some(missing)}. Expected absolute paths, or ones from the list's folder."
        )
    if missing:
        log.warning("%s, and are skipped: %s.", found, some(missing))


def _report_unused(table: "Table", path_column: str, unused: Sequence[str]) -> None:
    if unused:
        log.warning(
            "The model learns from the images in %r alone. These columns of %s are unused: %s. "
            "To learn from them and not from the images, add --drop %s.",
            path_column,
            table.where,
            ", ".join(map(repr, unused)),
            shlex.quote(path_column),
        )


def _refuse_continuous_labels(table: "Table", path_column: str, found: Labels, count: int) -> None:
    if len(found.classes) > max(20, count / 2):
        raise InputError(
            f"{table.where}: expected classes in {some(found.names)}, found "
            f"{len(found.classes):,} different values for {count:,} images. If they are amounts, "
            "add --task regression, which needs the family `pretrained` and its weights. To learn "
            "from the other columns and not from the images, add "
            f"--drop {shlex.quote(path_column)}."
        )


def _texts(cells: Any) -> list[str]:
    """As typed, without the spaces around them. A format with types may store 7 as 7.0."""
    texts = [
        f"{cell:.0f}" if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
        for cell in cells.tolist()
    ]
    return [
        "" if is_missing else text for text, is_missing in zip(texts, cells.isna(), strict=True)
    ]


def _has_image_suffix(text: str) -> bool:
    return text.lower().endswith(tuple(EXTENSIONS))


def _is_image_file(text: str, folder: Path) -> bool:
    return _has_image_suffix(text) and _located(text, folder) is not None


def _located(text: str, folder: Path) -> Path | None:
    """A list may come from Windows, or from a system that spells accents another way."""
    slashed = text.replace("\\", "/")
    forms = (text, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    for form in dict.fromkeys(forms):
        with suppress(OSError):  # such as a name that is too long
            if (folder / form).is_file():
                return folder / form
    return None
