"""Convert the arguments of `fit` and `predict` to arrays, by the same rules for both."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from skerry.coordinator.data.column_names import find_column, format_names, match_column
from skerry.coordinator.data.columns import (
    detect_schema,
    encode_entities,
    encode_periods,
    require_labels,
    require_numbers,
)
from skerry.coordinator.data.dataset import Dataset, build_dataset
from skerry.coordinator.data.group_columns import encode_groups
from skerry.coordinator.data.io.date_parsing import parse_compact_dates
from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.row_order import check_repeated_rows
from skerry.coordinator.data.settings import DataSettings, ReadSettings
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.model.input_schema import match_positions
from skerry.engine.model.model import Model, ModelInput
from skerry.engine.panel.periods import convert_period_labels
from skerry.engine.panel.time_index import has_time_of_day

_NO_SETTINGS = DataSettings()


def convert_table(X: Any) -> Any:
    """Return a DataFrame for any kind of table or column, and otherwise `X` with NaN for masked values."""
    if isinstance(X, np.ndarray) and X.dtype.names:
        X = {name: X[name] for name in X.dtype.names}
    try:
        if isinstance(X, pd.DataFrame | pd.Series):
            return X.to_frame() if isinstance(X, pd.Series) else X
        if hasattr(X, "__arrow_c_stream__"):  # Arrow, Polars and other columnar libraries.
            if len(getattr(X, "shape", ())) == 1 or isinstance(X, pa.ChunkedArray):
                return _convert_column(X, getattr(X, "name", None) or None).to_frame()
            return pa.table(X).to_pandas(date_as_object=False)
        if isinstance(X, Mapping) and not hasattr(X, "toarray"):  # SciPy's `dok_matrix` is a dict.
            columns = {name: _convert_column(values, name) for name, values in X.items()}
            if len(lengths := set(map(len, columns.values()))) > 1:
                raise ValueError(f"its columns differ in length: {sorted(lengths)}")
            return pd.DataFrame(columns, copy=False)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise SkerryError(f"X must be a table of numbers: {error}") from None
    if isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.ndim == 2:
        X = np.where(pd.isna(np.asarray(X)) | np.ma.getmaskarray(X), np.nan, X.astype(object))
        return pd.DataFrame(X) if any(isinstance(value, str) for value in X.flat) else X
    return _convert_floats(X, "X") if isinstance(X, np.ma.MaskedArray) else X


def convert_target(y: Any) -> Floats:
    """Return `y` as floats in its own shape, with NaN for missing and masked values."""
    if isinstance(y, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        y = y.to_numpy(na_value=np.nan) if np.any(pd.isna(y)) else y.to_numpy()
    try:
        return _convert_floats(y, "y")
    except SkerryError:
        cells = np.asarray(y, object)
        with suppress(SkerryError):  # Text such as "5%" is read as it is in a table's target column.
            if any(isinstance(cell, str) for cell in cells.flat):
                return require_numbers(pd.Series(cells.ravel()), _NO_SETTINGS, []).reshape(cells.shape)
        raise


def from_arrays(X: Any, y: Any, periods: Any = None, entities: Any = None) -> Dataset:
    """Return the dataset of an estimator's arguments, which are matched by position and never changed."""
    X, notes = convert_table(X), list[str]()
    columns: dict[str, pd.Series[Any]] = {}
    if isinstance(X, pd.DataFrame):
        table, is_positional = read_table(X.reset_index(drop=True)), not _has_names(X)
        names = _list_positional_names(X.shape[1]) if is_positional else list(table.columns)
        columns = dict(zip(names, (column for _, column in table.items()), strict=True))
        values = [require_numbers(column, _NO_SETTINGS, notes) for column in columns.values()]
        preparation = TableMetadata.from_table(X).preparation
    else:
        values, is_positional, preparation = list(_convert_matrix(X).T), True, {}
        names = _list_positional_names(len(values))
    if not values or not (row_count := len(values[0])):
        raise SkerryError("X needs at least one row and one feature")
    if (targets := convert_target(y)).shape not in ((row_count,), (row_count, 1)):
        raise SkerryError(f"X has {row_count} rows, but y has the shape {targets.shape}")
    period = None if periods is None else _convert_labels(periods, row_count, "periods")
    entity = None if entities is None else _convert_labels(entities, row_count, "entities")
    features = dict(zip(names, values, strict=True))
    return replace(
        build_dataset(features, targets.ravel(), period, entity, _NO_SETTINGS, notes),
        notes=tuple(notes),
        preparation=tuple(sorted(preparation.items())),
        schema=replace(detect_schema(columns, period, _NO_SETTINGS), is_positional=is_positional),
    )


def convert_model_input(model: Model, X: Any, periods: Any, entities: Any) -> ModelInput:
    """Return the argument of `model.predict_rows`. The labels default to the model's columns in `X`."""
    X, indices = convert_table(X), model.used_column_indices[: len(model.features)]
    if isinstance(X, pd.DataFrame):
        _check_preparation(model, X)
        if not len(X):
            return ModelInput({}, 0)
        table, marks = read_table(X), dict(model.schema.decimal_marks)
        values = [
            encode_groups(column)
            if name in model.group_features
            else require_numbers(column, ReadSettings(decimal=marks.get(name)), [])
            for name, column in zip(model.features, _select_features(model, X, table), strict=True)
        ]
        if periods is None and model.needs_periods:
            periods = _find_first_column(table, model.period_columns)
        if entities is None and model.needs_history and model.entity:
            entities = _find_first_column(table, [model.entity])
        row_count = len(table)
    else:
        matrix = _convert_matrix(X)
        _check_width(model, matrix.shape)
        values, row_count = [matrix[:, index] for index in indices], len(matrix)
    if periods is None and model.needs_periods:
        raise SkerryError("this model was fitted with periods and needs them to predict: pass periods")
    rows = ModelInput(dict(zip(indices, values, strict=True)), row_count)
    period = None if periods is None else _convert_labels(periods, row_count, "periods")
    if period is None or not row_count or not model.needs_periods:
        return rows
    if model.uses_xtime:
        rows = rows._replace(period_labels=_read_periods(model, period))
    if not model.needs_history:
        return rows._replace(periods=group_periods(period, row_count)) if model.graph.needs_periods else rows
    period_indices, period_labels = encode_periods(
        period, ReadSettings(date_order=model.schema.date_order), []
    )
    if entities is None:
        return rows._replace(periods=period_indices)
    entity_indices, entity_labels = encode_entities(_convert_labels(entities, row_count, "entities"), [])
    check_repeated_rows(
        period_indices,
        entity_indices,
        values,
        lambda row: f"{entity_labels[entity_indices[row]]} in {period_labels[period_indices[row]]}",
    )
    return rows._replace(periods=period_indices, entities=entity_indices)


def _find_first_column(table: pd.DataFrame, names: list[str]) -> pd.Series[Any] | None:
    matches = (match_column(name, table.columns) for name in names)
    return next((table[name] for name in matches if name), None)


def group_periods(periods: Any, row_count: int) -> Ints:
    """Return a group index for each row. Labels that cannot be put in time order are grouped by equality."""
    period = _convert_labels(periods, row_count, "periods")
    with suppress(SkerryError):
        return encode_periods(period, _NO_SETTINGS, [])[0]
    labels = convert_period_labels(require_labels(period, "period"), row_count)
    return pd.factorize(labels)[0].astype(np.int64)


class RowLabels(NamedTuple):
    """Each row's period label, period index in time order and entity, and the notes from reading them."""

    periods: Array | None
    period_indices: Ints | None
    entities: Array | None
    notes: list[str]


def load_row_labels(
    table: pd.DataFrame, period: str | None, entity: str | None, model: Model, **options: Any
) -> RowLabels:
    """Read the columns `period` and `entity`, by default the model's. `options` go to `read_table`."""
    settings = ReadSettings.from_options(
        options | {"date_order": options.get("date_order") or model.schema.date_order}
    )
    period = period or (
        model.period if model.needs_periods else model.period and match_column(model.period, table.columns)
    )
    entity = entity or (model.entity and match_column(model.entity, table.columns))
    notes, periods, indices, entities = list(table.attrs["notes"]), None, None, None
    if period := find_column(period, table.columns, "period"):
        indices, labels = encode_periods(table[period], settings, notes)
        periods = labels[indices]
    if entity := find_column(entity, table.columns, "entity"):
        entities = require_labels(table[entity], "entity").to_numpy()
    return RowLabels(periods, indices, entities, notes)


def _check_preparation(model: Model, table: pd.DataFrame) -> None:
    expected, actual = dict(model.schema.preparation), TableMetadata.from_table(table).preparation
    if expected and actual and expected != actual:
        differences = "; ".join(
            f"{key} = {actual.get(key)!r}, not {expected.get(key)!r}"
            for key in sorted(expected.keys() | actual.keys())
            if expected.get(key) != actual.get(key)
        )
        raise SkerryError(
            f"the table was prepared with other settings than the model's training panel ({differences}); "
            "prepare it again with the model's settings"
        )


def _check_width(model: Model, shape: tuple[int, ...]) -> None:
    if shape[1] != (width := len(model.input_names)):
        raise SkerryError(f"X must have the shape (rows, {width}), not {shape}")


def _select_features(model: Model, X: pd.DataFrame, table: pd.DataFrame) -> list[pd.Series[Any]]:
    """Return the column for each of `model.features`. `table` is `X` with text names and its index."""
    names: dict[str, Any] = {name: match_column(name, table.columns) for name in model.features}
    try:
        positions = match_positions(list(X), model.input_names) if model.schema.is_positional else None
    except ValueError as error:
        raise SkerryError(str(error)) from None
    if positions or not (_has_names(X) or all(names.values())):
        _check_width(model, X.shape)
        return [X.iloc[:, model.column_names.index(name)] for name in model.features]
    if missing := [name for name, match in names.items() if match is None]:
        raise SkerryError(f"the model needs columns that are missing: {format_names(missing)}")
    repeated = [name for name in X.columns[X.columns.duplicated()] if name in names]
    # A repeated name is valid if the table at fit had it too.
    if repeated := [name for name in repeated if f"{name}_2" not in model.column_names]:
        raise SkerryError(f"the table has several columns named {format_names(repeated)}; keep one")
    return [table[name] for name in names.values()]


def _read_periods(model: Model, period: pd.Series[Any]) -> Array:
    """Return each row's period label in the form that `model.period_labels` was built from."""
    if isinstance(model.period_labels[0], str):
        return convert_period_labels(require_labels(period, "period").astype("str").str.strip(), len(period))
    if model.schema.period_type == "date":
        if period.dtype.kind in "iu" and (dates := parse_compact_dates(period.to_numpy())) is not None:
            return dates
        if has_time_of_day(model.period_labels):  # Then a local midnight is a time, and not a calendar day.
            with suppress(TypeError, ValueError):
                times = pd.to_datetime(period, format="ISO8601", utc=True)
                period = times.dt.tz_localize(None)
    indices, labels = encode_periods(period, ReadSettings(date_order=model.schema.date_order), [])
    return labels[indices]


def _convert_labels(labels: Any, row_count: int, name: str) -> pd.Series[Any]:
    """Return the argument `name`, which holds one of `labels` for each row, as a Series."""
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    try:
        shape = np.shape(labels)
    except ValueError as error:
        raise SkerryError(f"{name} must have one label for each row: {error}") from None
    if shape not in ((row_count,), (row_count, 1)):
        raise SkerryError(f"X has {row_count} rows, but {name} has the shape {shape}")
    return _convert_column(np.ravel(labels) if len(shape) > 1 else labels, name)


def _convert_column(values: Any, name: Any) -> pd.Series[Any]:
    """Return one column as a Series with a default index, in which masked values are missing."""
    if isinstance(values, pa.Array) or (
        hasattr(values, "__arrow_c_stream__") and not isinstance(values, pd.Series)
    ):
        values = pa.chunked_array([values] if isinstance(values, pa.Array) else values).to_pandas()
    return pd.Series(values, name=name, copy=False).reset_index(drop=True)


def _convert_matrix(X: Any) -> Floats:
    matrix = _convert_floats(X, "X")
    if matrix.ndim not in (1, 2):
        raise SkerryError(f"X must have the shape (rows, features), not {matrix.shape}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _convert_floats(argument: Any, name: str) -> Floats:
    try:
        if (values := np.asanyarray(argument)).dtype.kind in "cmM":
            raise TypeError(
                "Complex data not supported" if values.dtype.kind == "c" else "it holds dates or durations"
            )
        return np.asarray(np.ma.filled(values.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise SkerryError(f"{name} must hold real numbers: {error}") from None


def _has_names(table: pd.DataFrame) -> bool:
    return any(isinstance(name, str) for name in table)


def _list_positional_names(count: int) -> list[str]:
    return [f"x{number}" for number in range(1, count + 1)]
