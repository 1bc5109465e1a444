"""An individual's ancestors as a tree for the terminal, as DOT, or as CSV's flat rows."""

from collections.abc import Iterator, Sequence

from phylon.utils.escaping import plain
from phylon_cli.output import Row

Key = tuple[str, int]


def tree(rows: Sequence[Row], depth: int) -> tuple[list[Row], int]:
    """Rows to print, and how many ancestors they leave out.

    A line of fitter parents runs straight down, so that a long one does not drift to the right.
    Other parents branch off it, to `depth` branches deep.
    """
    by_key, placed = {_key(row): row for row in rows}, set[Key]()

    def line(key: Key | None, level: int) -> Iterator[Row]:
        own, goes_on = [], level < depth
        while key and key not in placed:  # placed first, so that no branch prints them
            placed.add(key)
            own.append(by_key[key])
            key = next(iter(_parents(own[-1]).values()), None) if goes_on or not level else None
        for row in own:
            start = "│ " * (level - 1) + "├─" if level and row is own[0] else "│ " * level
            yield _printed(row, start + "● ", rows[0]["run"])
            for other in list(_parents(row).values())[1:] if goes_on else ():
                yield from line(other, level + 1)

    printed = list(line(_key(rows[0]), 0))
    return printed, len(rows) - len(printed)


def flat(rows: Sequence[Row]) -> list[Row]:
    return [
        {name: value for name, value in row.items() if name != "mutations"}
        | {"parents": " ".join(map(str, row["parents"].values()))}
        for row in rows
    ]


def dot(rows: Sequence[Row]) -> str:
    ids = {_key(row): f"n{count}" for count, row in enumerate(rows)}
    lines = ["digraph lineage {", "  node [shape=box, style=rounded, fontname=sans];"]
    for row in rows:
        label = [_name(row, rows[0]["run"]), f"fitness {_number(row['fitness'])}", row["operator"]]
        label[1] += "" if row["gain"] is None else f" ({row['gain']:+.4g})"
        bold = ", penwidth=3" if row is rows[0] else ""
        label += filter(None, row["change"].split("; "))
        lines.append(f"  {ids[_key(row)]} [label={_quoted(*label)}{bold}];")
        for role, parent in _parents(row).items():
            about = "" if role == "parent" else f" [label={_quoted(role)}]"
            lines.append(f"  {ids[parent]} -> {ids[_key(row)]}{about};")
    return "\n".join([*lines, "}"])


def _key(row: Row) -> Key:
    return row["run"], row["individual"]


def _parents(row: Row) -> dict[str, Key]:
    return {role: (row["parent_run"] or row["run"], n) for role, n in row["parents"].items()}


def _name(row: Row, run: str) -> str:
    return f"{row['individual']}{'' if row['run'] == run else ' of ' + row['run']}"


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.4g}"


def _printed(row: Row, start: str, run: str) -> Row:
    parents = ", ".join(f"{name} {number}" for name, number in row["parents"].items())
    birth = f"{row['operator']} of {parents}" if len(row["parents"]) > 1 else row["operator"]
    return {
        "individual": start + _name(row, run),
        "born": row["born"],
        "fitness": row["fitness"] and float(_number(row["fitness"])),
        "gain": "" if row["gain"] is None else f"{row['gain']:+.3g}",
        "params": row["params"],
        "birth": f"{birth}: {row['change']}" if row["change"] else birth,
    }


def _quoted(*lines: str) -> str:
    escaped = (plain(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped).replace("&", "&amp;") + '"'
