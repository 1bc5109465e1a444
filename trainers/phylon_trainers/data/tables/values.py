"""A column's cells, which are floats or text, and the spellings that stand for no value.

Text is handled once for each distinct cell, so repeated cells cost neither time nor memory.
This file is copied into exports.
"""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Among text, these may be categories: North America, a minus, "not applicable".
MAYBE_MISSING = frozenset(["-", "--", "\u2014", "na", "n/a", "n.a.", "nat"])
MISSING = MAYBE_MISSING | {"", "?", "nan", "null", "<na>"}
NO_VALUE = "#FORMULA!"  # stands for a formula whose result was not saved with the sheet
SHEET_ERROR = re.compile(  # in English, German, French and Spanish
    r"#[\xa1\xbf]?(div/0|ref|value|name|num|null|nul|spill|calc|field|error|formula|wert|bezug"
    r"|zahl|valeur|nom|nombre|valor)[!?]|#n/[ad]|#nv|#{5,}|err:\d{3}"
)
BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def is_numeric(cells: pd.Series) -> bool:
    return bool(cells.dtype.kind in "biufc")


def spelled(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def key(name: str) -> str:
    """Letter case and spacing do not count in a column's name."""
    return spelled(name).casefold()


def as_frame(rows: Any) -> pd.DataFrame:
    """A DataFrame, an array, a list of rows, or one row as a dict."""
    is_one_row = isinstance(rows, Mapping) and all(np.ndim(cell) == 0 for cell in rows.values())
    return pd.DataFrame([rows] if is_one_row else rows).infer_objects()


def index_columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """The named levels of its index, unless a column has the same name."""
    taken = {key(str(name)) for name in frame.columns}
    return {
        str(name): pd.Series(frame.index.get_level_values(level), name=str(name))
        for level, name in enumerate(frame.index.names)
        if isinstance(name, str) and key(name) not in taken
    }


def typed(cells: pd.Series) -> pd.Series:
    """A DataFrame's column as floats, or else as text."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes, written = cells.array.codes, typed(pd.Series(cells.cat.categories))
        if is_numeric(written):
            return pd.Series(np.append(written, np.nan)[codes], cells.index, name=cells.name)
        return as_categories(codes, written.tolist(), cells)
    if cells.dtype == np.float64:
        return cells
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "decimal":
        return cells.astype(float)
    if not is_numeric(cells) or pd.api.types.is_bool_dtype(cells.dtype):
        return cells.astype("str")
    floats = cells.astype(float)
    is_long_code = cells.dtype.kind in "iu" and (np.abs(floats.to_numpy()) >= 2**53).any()
    return cells.astype("str") if is_long_code else floats


def distinct(cells: pd.Series) -> tuple[NDArray[np.intp], pa.Array]:
    """Each cell's position among the distinct cells, and those as text. A missing cell is ""."""
    if is_numeric(cells):
        codes, floats = pd.factorize(cells.to_numpy(float))
        texts = pa.array([repr(each).removesuffix(".0") for each in floats.tolist()], "large_utf8")
    elif isinstance(cells.dtype, pd.CategoricalDtype):
        codes, found = pd.factorize(cells.array)
        texts = pa.array(found.categories[found.codes].tolist(), "large_utf8")
    else:
        encoded = pa.chunked_array(pa.array(cells.array)).combine_chunks().dictionary_encode()
        codes, texts = encoded.indices, encoded.dictionary
        codes = (codes.fill_null(-1) if codes.null_count else codes).to_numpy()
    if (codes < 0).any():
        codes = np.where(codes < 0, len(texts), codes)
        texts = pa.concat_arrays([texts, pa.array([""], texts.type)])
    return codes, texts


def names(texts: Iterable[str]) -> list[str]:
    """Cells as they are compared: letter case and spacing do not count."""
    # Stored categories were lowered by Arrow, and Python differs from it for a few letters.
    lowered: list[str] = pc.utf8_lower(pa.array(map(spelled, texts), "large_utf8")).to_pylist()
    return lowered


def as_categories(codes: NDArray[Any], texts: Sequence[str | None], like: pd.Series) -> pd.Series:
    """The column `texts[codes]`, with each text stored once. None and the code -1 are missing."""
    categories = sorted({text for text in texts if text is not None})
    place = {text: at for at, text in enumerate(categories)}
    places = np.array([*(-1 if text is None else place[text] for text in texts), -1])
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=object))
    found = pd.Categorical.from_codes(places[codes], dtype=dtype, validate=False)
    return pd.Series(found, like.index, name=like.name)


def positions(parsed: pd.Series, levels: Sequence[str], gap: str | None = None) -> NDArray[np.intp]:
    """Each category's place among the levels, or -1. A missing one is the level `gap`.

    pandas reads `None` as missing and `007` as 7, and the rows must mean the same after that.
    """
    place: dict[str | None, int] = {level: at for at, level in enumerate(levels)}
    found = [*parsed.cat.categories, "none" if "none" in place else gap]
    places = np.array([place.get(name, -1) for name in found], np.intp)
    if (is_unknown := places[:-1] < 0).any():
        known = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").astype(float)
        known = known.dropna().drop_duplicates(keep=False)
        others = pd.to_numeric(pd.Series(found[:-1], dtype=object)[is_unknown], errors="coerce")
        places[:-1][is_unknown] = np.append(known.index, -1)[pd.Index(known).get_indexer(others)]
    result: NDArray[np.intp] = places[parsed.array.codes]
    return result


def is_missing(name: str, spellings: Container[str]) -> bool:
    """Whether it has no value. `parsing` says whether a spreadsheet's error counts as missing."""
    return name in spellings or bool(SHEET_ERROR.fullmatch(name))
