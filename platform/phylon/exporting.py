"""Where the files that a user takes away go, and writing them without loss."""

import os
from collections.abc import Mapping
from pathlib import Path

from phylon.errors import InputError, unknown
from phylon.names import module_name
from phylon.plan import PathLike
from phylon.store.files import write_whole

ENDINGS = {"python": ".py", "pt2": ".pt2", "onnx": ".onnx"}
EDITABLE = (".py", ".safetensors")


def export_path(output: PathLike | None, format: str | None, run: str) -> tuple[str, Path]:
    """The format and the main file. In a folder, that is named `model`."""
    path = Path(output).expanduser() if output else None
    is_folder = path is not None and (not path.suffix or _is_folder(output))
    implied = {ending: name for name, ending in ENDINGS.items()}.get(path.suffix) if path else None
    format = format.lower() if format else (not is_folder and implied) or "python"
    if format not in ENDINGS:
        raise unknown("format", format, ENDINGS)
    if path is None:
        path = Path(module_name(run) + ENDINGS[format])
    elif is_folder:
        path /= f"model{ENDINGS[format]}"
    elif implied != format:
        raise InputError(
            f"{path}: expected a file that ends in {ENDINGS[format]} for the format {format}, or a "
            f"folder. The formats are {', '.join(ENDINGS)}."
        )
    return format, path


def report_path(output: PathLike | None, name: str) -> Path:
    path = Path(output or ".").expanduser()
    if not output or _is_folder(output):
        return path / f"{name}.html"
    if path.suffix.lower() not in (".html", ".htm"):  # or a slip could replace the user's data
        raise InputError(f"{path}: expected a file that ends in .html, or a folder.")
    return path


def write_all(folder: Path, files: Mapping[str, bytes], force: bool) -> list[Path]:
    for name, content in files.items():
        path = folder / name
        is_guarded = path.suffix in EDITABLE and not force
        if is_guarded and path.is_file() and path.read_bytes() != content:
            raise InputError(
                f"{path} exists with other contents, which may be your edits. Choose another "
                "--output, or replace it with --force."
            )
    return [write(folder / name, content) for name, content in files.items()]


def write(path: Path, content: bytes) -> Path:
    try:
        write_whole(path, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    return path


def _is_folder(output: PathLike | None) -> bool:
    text = os.fspath(output or ".")
    return text.endswith(("/", os.sep)) or Path(text).expanduser().is_dir()
