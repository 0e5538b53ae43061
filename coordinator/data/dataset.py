"""Conversion of a table to the arrays that a search uses."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from skerry.coordinator.data.builtin_datasets import load_builtin_dataset
from skerry.coordinator.data.column_names import UNNAMED, find_column, find_columns, format_names
from skerry.coordinator.data.columns import (
    detect_schema,
    encode_entities,
    encode_periods,
    parse_numbers,
    require_numbers,
)
from skerry.coordinator.data.groups import (
    MIN_SPLIT_GROUPS,
    RowGroups,
    find_serial_dependence,
    group_by_date,
    group_by_entity,
    group_duplicates,
    read_date_columns,
)
from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.row_order import check_series_or_panel, order_by_content, order_by_entity
from skerry.coordinator.data.settings import DataSettings, TargetUnit
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression
from skerry.engine.model.input_schema import InputSchema


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features and targets, sorted by period and entity. Without periods, rows are in input order."""

    feature_names: tuple[str, ...]
    columns: Floats  # (features, rows), C-contiguous; NaN for missing and infinite values
    targets: Floats  # NaN where a row has no target
    source_rows: Ints  # the input row index of each dataset row
    input_rows: Ints  # the dataset row index of each input row: `predictions[input_rows]` is in input order
    periods: Ints | None = None  # ascending from 0, with no index skipped
    period_labels: Array | None = None  # one for each period
    entities: Array | None = None  # one for each row
    target: str = "y"
    period: str | None = None
    entity: str | None = None
    horizon: int | None = None  # from the metadata of a prepared file
    delay_periods: int = 0  # periods beyond the horizon that the target spans
    target_unit: TargetUnit | None = None
    allowed_leaks: tuple[str, ...] = ()
    groups: RowGroups | None = None  # the dependent rows of a table without periods
    serial_column: str | None = None  # a date column, not the period, along which the target is correlated
    splits_by_row: bool = False  # True where a stored run was split without regard to `groups`
    notes: tuple[str, ...] = ()
    preparation: tuple[tuple[str, str | int | bool], ...] = ()  # sorted `TableMetadata.preparation`
    schema: InputSchema = field(default_factory=InputSchema)
    target_ranks: Floats | None = None  # the neutralized ranks of the targets, if those are neutralized
    neutral_terms: tuple[Expression, ...] = ()  # the factors that a mined model must be neutral to
    neutral_groups: tuple[int, ...] = ()  # the indices of the features whose groups it must be neutral to
    unsearched_features: tuple[str, ...] = ()  # features that only those and the universe read
    text_features: tuple[str, ...] = ()  # features that hold the codes of text labels

    @property
    def is_series(self) -> bool:
        """Whether every period has exactly one row."""
        return self.period_labels is not None and len(self.period_labels) == len(self.targets)

    @property
    def split_groups(self) -> RowGroups | None:
        """The groups that a split must not divide, if any."""
        is_usable = self.groups is not None and self.groups.count >= MIN_SPLIT_GROUPS
        return self.groups if is_usable and not self.splits_by_row else None

    @property
    def is_chronological(self) -> bool:
        """Whether the rows are split in time order, so that the seed has no effect on the split."""
        return self.periods is not None or bool(self.split_groups and self.split_groups.is_chronological)

    @cached_property
    def entity_indices(self) -> Ints | None:
        """Each row's index among the sorted entities."""
        return None if self.entities is None else pd.factorize(self.entities, sort=True)[0]

    @cached_property
    def digest(self) -> str:
        """A SHA-256 hash of the content, independent of the input order of a panel's rows."""
        digest = hashlib.sha256(
            repr((self.feature_names, self.target, self.horizon, self.columns.shape)).encode()
        )
        for array in (self.columns, self.targets, self.periods):
            digest.update(b"" if array is None else array.data)
        for labels in (self.period_labels, self.entities):
            if labels is not None:
                codes, distinct = pd.factorize(labels)
                digest.update(codes.tobytes() + repr(distinct.astype(str).tolist()).encode())
        if self.unsearched_features or self.target_ranks is not None:
            digest.update(repr((self.unsearched_features, self.neutral_terms, self.neutral_groups)).encode())
        if self.delay_periods:
            digest.update(f"delay_periods={self.delay_periods}".encode())
        if groups := self.split_groups:
            digest.update(groups.indices.tobytes() + bytes([groups.is_chronological]))
        return digest.hexdigest()


def convert_source_table(table: pd.DataFrame, settings: DataSettings) -> Dataset:
    """Convert the `table` of `settings` to a `Dataset`."""
    dataset = _convert_table(table, settings)
    del table
    pyarrow.default_memory_pool().release_unused()  # Arrow's pool retains the table's freed buffers.
    return dataset


def _convert_table(table: pd.DataFrame, settings: DataSettings) -> Dataset:
    pyarrow.default_memory_pool().release_unused()  # Release the reader's buffers.
    notes = list(table.attrs["notes"])
    metadata = TableMetadata.from_table(table)
    column_names = dict.fromkeys(table.columns)
    notes += [note for note in metadata.notes if note not in notes]
    target = find_column(settings.target or metadata.target, column_names, "target")
    period = find_column(settings.period or metadata.period, column_names, "period")
    entity = find_column(settings.entity or metadata.entity, column_names, "entity")
    if target is None:
        raise SkerryError(f"set target to the column to predict, one of {format_names(column_names, 25)}")
    role_columns = [name for name in (target, period, entity) if name]
    if len(set(role_columns)) < len(role_columns):
        raise SkerryError(
            f"target, period and entity must be different columns, but are {format_names(role_columns)}"
        )
    targets = require_numbers(table[target], settings, notes)
    features = _select_features(table, settings, role_columns, metadata, notes)
    dataset = build_dataset(
        features,
        targets,
        table[period] if period else None,
        table[entity] if entity else None,
        settings,
        notes,
    )
    if settings.xtime and ("xtime" in features or period is None):
        raise SkerryError("xtime = true needs a period column, and no feature that is already named 'xtime'")
    if missing_count := int(np.isnan(dataset.targets).sum()):
        if missing_count == len(dataset.targets):
            raise SkerryError(f"the target {target!r} is missing in every row")
        notes.append(f"rows with no target, which are predicted but not fitted or evaluated: {missing_count}")
    if period is None:
        other_columns = (name for name in column_names if name not in role_columns)
        dataset = _add_row_groups(dataset, read_date_columns(table, other_columns, settings), entity)
    if groups := dataset.groups:
        notes.append(f"the rows are not independent: there are {groups.count} {groups.description}")
    # Files that were prepared before units were recorded have a horizon, and a target in fractions.
    stored_unit = metadata.target_unit or ("fraction" if metadata.horizon else None)
    return replace(
        dataset,
        target=target,
        period=period,
        entity=entity,
        schema=detect_schema({name: table[name] for name in features}, table.get(period), settings),
        horizon=metadata.horizon,
        delay_periods=metadata.delay_periods,
        target_unit=settings.target_unit or (stored_unit if target == metadata.target else None),
        allowed_leaks=tuple(find_columns(settings.allow_leaks, column_names, "allow_leaks")),
        preparation=tuple(sorted(metadata.preparation.items())),
        notes=tuple(notes),
    )


def _add_row_groups(dataset: Dataset, date_columns: dict[str, Ints], entity: str | None) -> Dataset:
    """Group the rows of a `dataset` without periods by date, or else by `entity`, or else by duplicates."""
    if groups := group_by_date(date_columns):
        return replace(dataset, groups=groups)
    if entity and dataset.entities is not None:
        groups = group_by_entity(dataset.entities, entity)
    serial_column = find_serial_dependence(date_columns, dataset.targets)
    return replace(dataset, groups=groups or dataset.groups, serial_column=serial_column)


def load_source_table(settings: DataSettings) -> pd.DataFrame:
    if settings.dataset is not None:
        return load_builtin_dataset(settings.dataset)
    if settings.path is None and not isinstance(settings.frame, pd.DataFrame):
        raise SkerryError("the data needs a path, a named dataset or, from Python, a DataFrame as frame")
    return read_table(settings.path or settings.frame, **settings.get_read_options())


def _select_features(
    table: pd.DataFrame,
    settings: DataSettings,
    role_columns: list[str],
    metadata: TableMetadata,
    notes: list[str],
) -> dict[str, Floats]:
    """Return the listed features, or else all numeric columns other than `role_columns` (target first).

    The selection depends on column types only, so that test values cannot affect it.
    """
    column_names = dict.fromkeys(table.columns)
    excluded = find_columns(settings.exclude, column_names, "exclude")
    if settings.features is not None:
        names = [
            name for name in find_columns(settings.features, column_names, "features") if name not in excluded
        ]
        if role_columns[0] in names:
            raise SkerryError(f"the target {role_columns[0]!r} cannot also be a feature")
        features = {name: require_numbers(table[name], settings, notes) for name in names}
    else:
        features, skipped_by_reason = {}, dict[str, list[str]]()
        for name in column_names:
            if name in role_columns or name in excluded:
                continue
            if name in metadata.withheld or name == metadata.target:
                skipped_by_reason.setdefault("unless listed under features", []).append(name)
            elif UNNAMED.fullmatch(name):
                skipped_by_reason.setdefault("for having no name", []).append(name)
            elif (values := parse_numbers(table[name], settings, notes)) is None:
                skipped_by_reason.setdefault("as text or dates", []).append(name)
            else:
                features[name] = values
        notes += [f"excluded {reason}: {format_names(names)}" for reason, names in skipped_by_reason.items()]
    if not features:
        raise SkerryError(
            f"no numeric column remains as a feature; the table has {format_names(column_names)}"
        )
    return features


def build_dataset(
    features: dict[str, Floats],
    targets: Floats,
    period: pd.Series[Any] | None,
    entity: pd.Series[Any] | None,
    settings: DataSettings,
    notes: list[str],
) -> Dataset:
    """Sort the rows by `period` and `entity`, drop exact duplicates, and append to `notes`."""
    names, values = tuple(features), list(features.values())
    periods = labels = entities = None
    source_rows = input_rows = np.arange(len(targets))
    if entity is not None:
        codes, entities = encode_entities(entity, notes)
    if period is not None:
        periods, labels = encode_periods(period, settings, notes)
        if entity is None:
            source_rows, input_rows = order_by_content(periods, [*values, targets])
        else:
            source_rows, input_rows = order_by_entity(
                periods,
                codes,
                [*values, targets],
                lambda row: f"{entity.iloc[row]} in {labels[periods[row]]}",
            )
        check_series_or_panel(periods[source_rows], labels, entity is not None)
        if len(source_rows) < len(input_rows):
            notes.append(f"rows dropped as exact repeats: {len(input_rows) - len(source_rows)}")
        if settings.xtime:
            names, values = (*names, "xtime"), [*values, periods.astype(np.float64)]
    return Dataset(
        names,
        columns=gather_rows(values, source_rows),
        targets=gather_rows([targets], source_rows)[0],
        source_rows=source_rows,
        input_rows=input_rows,
        periods=None if periods is None else periods[source_rows],
        period_labels=labels,
        entities=None if entities is None else entities[codes[source_rows]],
        groups=group_duplicates(values, targets) if periods is None else None,
    )


def gather_rows(values: Sequence[Floats], row_indices: Ints) -> Floats:
    """Copy `rows` of each column of `values` into one matrix, with NaN for non-finite values."""
    matrix = np.empty((len(values), len(row_indices)))
    for column, out in zip(values, matrix, strict=True):
        np.take(column, row_indices, out=out, mode="clip")  # the default mode would copy through a buffer
        out[~np.isfinite(out)] = np.nan
    return matrix
