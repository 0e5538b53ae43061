"""Reading a table from any of the supported formats."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa

from skerry.coordinator.data.column_names import deduplicate_names
from skerry.coordinator.data.io.columnar import COLUMNAR_FORMATS, is_columnar_dataset, read_columnar
from skerry.coordinator.data.io.date_parsing import DATE_SAMPLE_SIZE, is_date_like
from skerry.coordinator.data.io.delimited import read_delimited
from skerry.coordinator.data.io.type_inference import infer_types
from skerry.coordinator.data.io.workbook import read_workbook
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.errors import SkerryError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DATE_TYPES = ("datetime64", "datetime", "date", "period")


def read_table(source: str | Path | pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Read CSV, TSV, Parquet, Arrow or a workbook as a typed DataFrame with distinct column names.

    `attrs["notes"]` of the result lists all that was skipped or assumed. The options are `date_order`,
    `decimal`, `encoding`, `separator`, `header` and `sheet`; if a file is ambiguous, the error names
    the one to set. A DataFrame keeps its values and types, and is not changed.
    """
    return load_table(source, ReadSettings.from_options(options))


def load_table(
    source: str | Path | pd.DataFrame, settings: ReadSettings, keep_zones: bool = False
) -> pd.DataFrame:
    """Implement `read_table`. With `keep_zones`, times with a zone stay text, which preserves local days."""
    if isinstance(source, pd.DataFrame):
        return _normalize_table(source, list(source.attrs.get("notes", ())))
    path, notes = Path(source).expanduser(), list[str]()
    try:
        # The system allocator would keep a columnar file's freed buffers, as large as the table, to the end.
        is_columnar = path.suffix.lower() in COLUMNAR_FORMATS or path.is_dir()
        with nullcontext() if is_columnar else _use_system_allocator():
            return _normalize_table(_read_path(path, settings, keep_zones, notes), notes)
    except (UnicodeError, pa.ArrowInvalid) as error:
        cause = str(error)[:200]
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            cause = f'invalid {settings.encoding} text; set encoding, for example to "cp1252" or "utf-16"'
    except (SkerryError, OSError, EOFError, pa.ArrowException, BadZipFile, csv.Error) as error:
        cause = str(error)
    raise SkerryError(f"cannot read {path}: {cause}")


@contextmanager
def _use_system_allocator() -> Iterator[None]:
    """Use the system allocator. Arrow's reserves new huge pages, which doubles the first read's time."""
    previous_pool = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(previous_pool)


def _read_path(path: Path, settings: ReadSettings, keep_zones: bool, notes: list[str]) -> pd.DataFrame:
    if is_columnar_dataset(path):
        return read_columnar(path, notes)
    if not path.is_file():
        raise SkerryError("not a regular file" if path.exists() else "no such file")
    suffix = path.suffix.lower()
    if suffix in COLUMNAR_FORMATS:
        return read_columnar(path, notes)
    if suffix in WORKBOOK_SUFFIXES:
        names, columns = read_workbook(path, settings, notes)
        separator = ","
    else:
        names, columns, separator = read_delimited(path, settings, notes)
    if not columns or not len(columns[0]):
        return pd.DataFrame()
    used_indices = [i for i, column in enumerate(columns) if names[i] or column.null_count < len(column)]
    names = deduplicate_names([" ".join(names[i].splitlines()) for i in used_indices], notes)
    texts = {name: columns[i] for name, i in zip(names, used_indices, strict=True)}
    columns.clear()
    return infer_types(texts, settings, separator in ", ", notes, keep_zones)


def _contains_dates(index: pd.Index[Any]) -> bool:
    if index.inferred_type == "string":
        return all(is_date_like(str(label)) for label in index[:DATE_SAMPLE_SIZE])
    return index.inferred_type in _DATE_TYPES


def _normalize_table(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return `table` with unique string column names, and named or date index levels as columns."""
    index = table.index
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    if date_levels := [i for i, level in enumerate(levels) if level.name is None and _contains_dates(level)]:
        level_names = [name or f"level_{i}" for i, name in enumerate(index.names)]
        table = table.rename_axis(
            ["date" if i == date_levels[0] else name for i, name in enumerate(level_names)]
        )
    named_levels = [name for name in table.index.names if name is not None and name not in table.columns]
    table = (table.reset_index(named_levels) if named_levels else table).reset_index(drop=True)
    if table.empty:
        raise SkerryError("the table has no rows of data")
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table]
    table.columns = pd.Index(deduplicate_names(names, notes))
    table.attrs = {**table.attrs, "notes": notes}
    return table
