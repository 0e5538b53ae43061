"""Reading of a long table, a wide table or a directory of price files as one long table."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.column_names import (
    UNNAMED,
    find_column,
    find_columns,
    format_names,
    match_column,
)
from skerry.coordinator.data.columns import encode_entities, parse_numbers, require_numbers
from skerry.coordinator.data.io.columnar import COLUMNAR_FORMATS, is_columnar_dataset
from skerry.coordinator.data.io.reader import WORKBOOK_SUFFIXES, load_table
from skerry.coordinator.data.prices.bar_times import parse_bar_times
from skerry.coordinator.data.prices.fields import (
    SIGNED_CLOSE_NAMES,
    contains_fields,
    find_close_column,
    find_field_columns,
    find_role_column,
    group_columns_by_ticker,
    is_ticker_like,
    may_be_ticker_list,
    normalize_name,
)
from skerry.coordinator.data.prices.row_filter import Conditions, filter_rows
from skerry.coordinator.data.prices.row_keys import (
    LABEL_PREFIX,
    apply_identifiers,
    encode_normalized_entities,
    sort_unique_rows,
)
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Floats
from skerry.engine.errors import SkerryError

KEEP_PREFIX = "kept:"  # distinguishes the `keep` columns from the price fields
_MAX_ROWS_PER_TIME = 1.5  # more distinct rows per time indicate an unrecognized entity column
_LABEL_TYPES = ("string", "integer", "boolean", "categorical", "date", "datetime64")
_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", *COLUMNAR_FORMATS, *WORKBOOK_SUFFIXES)
_WIDE_ADVICE = "set wide (--wide) if each column holds one ticker's closes"
_STRICT_FIELDS = ("adjusted_close", "close", "high", "low", "volume")  # text in the others is missing


@dataclass(frozen=True)
class PriceColumns:
    """The column options of `prepare`. Unset columns are recognized by their aliases."""

    period: str | None = None
    entity: str | None = None
    close: str | None = None
    keep: tuple[str, ...] = ()
    where: Conditions = field(default_factory=dict)
    wide: bool = False  # every numeric column holds one ticker's closes
    optional_keep: tuple[str, ...] = ()  # Like `keep`, for columns that the source may lack.
    notes_unused: bool = True  # Whether a note lists the columns that `keep` could add.


def read_prices(
    source: str | Path | pd.DataFrame, price_columns: PriceColumns, settings: ReadSettings, notes: list[str]
) -> pd.DataFrame:
    """Return the unadjusted rows of `source`, one for each entity and time, in that order.

    The columns are `date` (the local day), `time`, `entity` (categorical), the price fields
    that the source has, and the `keep` columns.
    """
    path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    if path is not None and path.is_dir() and not is_columnar_dataset(path):
        frames = list(_read_directory(path, price_columns, settings, notes))
    else:
        table = load_table(source, settings, keep_zones=True)
        frames = _convert_to_long(table, path.stem if path else "asset", price_columns, settings, notes)
    if not frames:
        conditions = ", ".join(
            f"{name}={value}" for name, values in price_columns.where.items() for value in values
        )
        raise SkerryError(f"no row matches where {conditions}")
    prices = pd.concat(frames, ignore_index=True)
    entities, labels = encode_normalized_entities(prices["entity"], notes)
    if "identifier" in prices:
        entities, labels = apply_identifiers(
            prices.pop("identifier"), prices["time"], entities, labels, notes
        )
    prices["entity"] = pd.Categorical.from_codes(entities, dtype=pd.CategoricalDtype(list(labels)))
    return sort_unique_rows(prices, notes)


def _read_directory(
    directory: Path, price_columns: PriceColumns, settings: ReadSettings, notes: list[str]
) -> Iterator[pd.DataFrame]:
    files = sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    if ignored_names := [path.name for path in files if path.suffix.lower() not in _SUFFIXES]:
        notes.append(f"ignored in the directory: {format_names(ignored_names)}")
    if len(ignored_names) == len(files):
        raise SkerryError(f"the directory {directory} contains no price files ({', '.join(_SUFFIXES)})")
    files_by_note: dict[str, list[str]] = {}
    for path in (path for path in files if path.name not in ignored_names):
        table, file_notes = load_table(path, settings, keep_zones=True), list[str]()
        try:
            yield from _convert_to_long(
                table, Path(path.name.removesuffix(".gz")).stem, price_columns, settings, file_notes
            )
        except SkerryError as error:
            raise SkerryError(f"{path}: {error}") from None
        for note in file_notes:
            files_by_note.setdefault(note, []).append(path.name)
    notes += [f"{note} (in {format_names(names, 3)})" for note, names in files_by_note.items()]


def _convert_to_long(
    table: pd.DataFrame,
    default_entity: str,
    price_columns: PriceColumns,
    settings: ReadSettings,
    notes: list[str],
) -> list[pd.DataFrame]:
    """Return one table's prices in long form. `default_entity` names a single-asset table's entity."""
    notes += table.attrs.pop("notes")
    if (table := filter_rows(table, price_columns.where).reset_index(drop=True)).empty:
        return []
    keys, table = _extract_times(table, price_columns, settings, notes)
    entity = _find_entity(table, price_columns)
    if entity is not None:
        encode_entities(table[entity], [])  # reports a missing value under the source's column name
        keys["entity"] = table[entity]
        identifier = find_role_column("identifier", table.columns.drop(entity))
        if identifier and not price_columns.entity and not normalize_name(entity).startswith("perm"):
            keys["identifier"] = table[identifier].astype("str").str.removesuffix(".0").replace("", None)
        parts = [_extract_fields(table.drop(columns=entity), price_columns, settings, notes)]
    else:
        time_count = len(pd.unique(keys["time"]))
        if time_count < len(table) and len(table.drop_duplicates()) > _MAX_ROWS_PER_TIME * time_count:
            find_column(price_columns.entity, table.columns, "entity")
            raise SkerryError(
                "the dates repeat: set entity to the ticker's column, "
                f"one of {format_names(table.columns)}, or "
                "select one series with where"
            )
        parts = [
            {"entity": ticker, **fields}
            for ticker, fields in _split_by_ticker(table, default_entity, price_columns, settings, notes)
        ]
    notes[:] = dict.fromkeys(notes)
    return [pd.DataFrame(keys | part, copy=False) for part in parts]


def _extract_times(
    table: pd.DataFrame, price_columns: PriceColumns, settings: ReadSettings, notes: list[str]
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the `date` and `time` of each row, and `table` without their source columns."""
    date_columns = [name for name, dtype in table.dtypes.items() if dtype.kind == "M"]
    # Beside a column of dates, floats named DAY or TIME are a ticker's closes.
    candidates = [str(name) for name, dtype in table.dtypes.items() if not date_columns or dtype.kind != "f"]
    period = find_column(price_columns.period, table.columns, "period") or find_role_column(
        "date", candidates
    )
    period = period or str((date_columns or table.columns)[0])
    if not price_columns.period and find_field_columns([period]):
        raise SkerryError(f"set period to the column of dates, one of {format_names(table.columns)}")
    time_columns = [name for name in candidates if name != period and normalize_name(name) == "time"][:1]
    dates, times = parse_bar_times(
        table[period], table[time_columns[0]] if time_columns else None, settings, notes
    )
    return {"date": dates, "time": times}, table.drop(columns=[period, *time_columns])


def _find_entity(table: pd.DataFrame, price_columns: PriceColumns) -> str | None:
    """Return the entity column. In a wide table, a column of floats named TIC or ID is a ticker's closes."""
    if price_columns.wide:
        return None
    if price_columns.entity:
        return match_column(price_columns.entity, table.columns)
    has_close = price_columns.close or find_close_column(table.columns)
    candidates = (str(name) for name, dtype in table.dtypes.items() if has_close or dtype.kind != "f")
    return find_role_column("entity", candidates)


def _split_by_ticker(
    table: pd.DataFrame,
    default_entity: str,
    price_columns: PriceColumns,
    settings: ReadSettings,
    notes: list[str],
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each ticker and its fields from a single-asset table, `Close AAPL` columns, or closes."""
    close = (
        match_column(price_columns.close, table.columns)
        if price_columns.close
        else find_close_column(table.columns)
    )
    names = [name for name in table.columns if not UNNAMED.fullmatch(name)]
    if close is not None and not price_columns.wide:
        if not price_columns.close:
            _check_single_asset(table[names], close, settings)
        yield default_entity, _extract_fields(table, price_columns, settings, notes)
    elif not price_columns.wide and (groups := group_columns_by_ticker(names, price_columns.close)):
        grouped = {name for group in groups.values() for name in group}
        if unused := [name for name in names if name not in grouped]:
            notes.append(f"columns not used: {format_names(unused)}")
        for ticker, group in groups.items():
            yield (
                ticker,
                _extract_fields(table[list(group)].rename(columns=group), price_columns, settings, notes),
            )
    else:
        find_column(price_columns.close, table.columns, "close")
        columns = {name: parse_numbers(table[name], settings, notes) for name in names}
        closes = {name: values for name, values in columns.items() if values is not None}
        if not closes or price_columns.keep:
            raise _make_missing_close_error(table)
        if not price_columns.wide and contains_fields(closes):
            raise SkerryError(f"{_make_missing_close_error(table)}; or {_WIDE_ADVICE}")
        notes.append(f"each numeric column is read as one ticker's closes: {format_names(closes, 5)}")
        if unused := [name for name in table.columns if name not in closes]:
            notes.append(f"columns not used: {format_names(unused)}")
        yield from ((ticker, {"close": values}) for ticker, values in closes.items())


def _check_single_asset(table: pd.DataFrame, close: str, settings: ReadSettings) -> None:
    """Raise SkerryError if column `close` may be one of several tickers in a wide table."""
    if not is_ticker_like(close):
        return
    columns = {name: _coerce_numbers(table[name], settings, []) for name in table.columns}
    columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
    if close in columns and may_be_ticker_list(columns, close):
        raise SkerryError(
            f"the columns {format_names(columns)} may be tickers or the fields of one asset; set close to "
            f"{close!r} (--close {close}) for one asset, or {_WIDE_ADVICE}"
        )


def _extract_fields(
    table: pd.DataFrame, price_columns: PriceColumns, settings: ReadSettings, notes: list[str]
) -> dict[str, Any]:
    """Return the price fields, the `keep` columns and the label columns of `table`."""
    table = table.loc[:, ~table.columns.duplicated()]
    field_columns = find_field_columns(table.columns)
    if close_column := find_column(price_columns.close, table.columns, "close"):
        field_columns.pop("adjusted_close", None)
        field_columns["adjusted_close" if "adj" in close_column.lower() else "close"] = close_column
    if (close_column := field_columns.get("adjusted_close") or field_columns.get("close")) is None:
        raise _make_missing_close_error(table)
    notes.append(f"returns are computed from {close_column!r}")
    fields: dict[str, Any] = {
        role: (require_numbers if role in _STRICT_FIELDS else _coerce_numbers)(table[name], settings, notes)
        for role, name in field_columns.items()
    }
    if normalize_name(field_columns.get("close", "")) in SIGNED_CLOSE_NAMES:
        fields |= {role: np.abs(fields[role]) for role in ("open", "high", "low", "close") if role in fields}
    keep_columns = find_columns(price_columns.keep, table.columns, "keep")
    keep_columns += filter(None, (match_column(name, table.columns) for name in price_columns.optional_keep))
    for name in keep_columns:
        values = parse_numbers(table[name], settings, notes)
        fields[KEEP_PREFIX + name] = table[name].astype("str") if values is None else values
    unused = [name for name in table.columns if name not in (*field_columns.values(), *keep_columns)]
    if unused and price_columns.notes_unused:
        notes.append(f"columns not used, unless listed under keep: {format_names(unused)}")
    labels = (
        name
        for name in (*unused, *keep_columns)
        if pd.api.types.infer_dtype(table[name]) in _LABEL_TYPES and not UNNAMED.fullmatch(name)
    )
    return fields | {LABEL_PREFIX + name: table[name].astype("str") for name in labels}


def _coerce_numbers(column: pd.Series[Any], settings: ReadSettings, notes: list[str]) -> Floats:
    """Return `column` as numbers, with NaN for text such as CRSP's letter codes."""
    try:
        return require_numbers(column, settings, notes)
    except SkerryError:
        return pd.to_numeric(column.astype("str"), errors="coerce").to_numpy(np.float64, na_value=np.nan)


def _make_missing_close_error(table: pd.DataFrame) -> SkerryError:
    return SkerryError(f"set close to the column of closing prices, one of {format_names(table.columns)}")
