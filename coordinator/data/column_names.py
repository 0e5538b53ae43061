"""Matching the column names that users type to those of a table."""

import re
from collections.abc import Collection, Iterable
from itertools import count
from unicodedata import normalize

from skerry.engine.errors import SkerryError, suggest_name

UNNAMED = re.compile(r"unnamed(_|: )\d+", re.IGNORECASE)  # ours, and pandas' name for a saved index


def distinct_names(names: list[str], notes: list[str]) -> list[str]:
    """The names, with `unnamed_3` for a blank third one and `close_2` for the second `close`."""
    taken, distinct = set(names), dict[str, None]()
    for position, name in enumerate(names, 1):
        if not name or name in distinct:
            options = (f"{name or 'unnamed'}_{number}" for number in count(2 if name else position))
            new = next(option for option in options if option not in taken)
            fault = f"repeats the name {name!r}" if name else "has no name"
            notes.append(f"column {position} {fault}, so it is {new!r}")
            taken.add(name := new)
        distinct[name] = None
    return list(distinct)


def match_column(name: str, columns: Collection[str]) -> str | None:
    """The column of that very name, or else the one that differs only in case and padding, if any."""
    if name in columns:
        return name
    wanted = _folded(name)
    matches = [column for column in columns if _folded(column) == wanted]
    if len(matches) > 1:
        raise SkerryError(f"{name!r} could mean any of the columns {format_names(matches)}; spell it exactly")
    return matches[0] if matches else None


def find_columns(names: Iterable[str], columns: Collection[str], role: str) -> list[str]:
    """The column for each name. The error names all that are missing."""
    matches = [(name, match_column(name, columns)) for name in names]
    if missing := [name for name, match in matches if match is None]:
        raise SkerryError(
            f"the table has no column {format_names(missing)} ({role}); {suggest_name(missing[0], columns)}"
        )
    return [match for _, match in matches if match is not None]


def find_column(name: str | None, columns: Collection[str], role: str) -> str | None:
    """The column for a name that may be left out."""
    return None if name is None else find_columns([name], columns, role)[0]


def format_names(names: Collection[str], limit: int = 12) -> str:
    """Quoted names for a message."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(repr(name) for name in list(names)[:limit]) + more


def _folded(name: str) -> str:
    return " ".join(normalize("NFC", name).split()).casefold()
