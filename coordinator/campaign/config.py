"""A campaign's settings, from a TOML file or a dict."""

import json
import math
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from skerry.coordinator.config import (
    AlgorithmConfig,
    ConfigSource,
    read_config_source,
    resolve_data_paths,
    set_nested_value,
    validate_settings,
)
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.engine.base_settings import SettingsModel
from skerry.engine.errors import SkerryError, suggest_name

MAX_RUNS = 200_000
MAX_EXPERIMENTS = 10_000

SPLIT_NAMES = ("train", "validation", "test")
METRIC_NAMES = ("mae", "mse", "ic", "order", "fitness")
METRICS = tuple(f"{split_name}_{name}" for name in METRIC_NAMES for split_name in SPLIT_NAMES)


def is_error_metric(metric: str) -> bool:
    """Return whether lower values of `metric` are better."""
    return metric.endswith(("mae", "mse"))


class DatasetSettings(DataSettings):
    split: SplitSettings = Field(default_factory=SplitSettings)
    naive: float | str | None = None


class MethodSettings(AlgorithmConfig):
    """An archipelago, a baseline or an estimator. `load_campaign` has already applied `grid`."""

    baseline: str | None = None
    estimator: Any = None
    grid: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_method_type(self) -> Self:
        is_archipelago = bool(self.model_fields_set & set(AlgorithmConfig.model_fields))
        if is_archipelago + (self.baseline is not None) + (self.estimator is not None) > 1:
            raise ValueError("set baseline, or estimator, or search, migration and islands, not a mixture")
        if self.estimator is not None and not _is_estimator(self.estimator):
            raise ValueError(
                "estimator must be a scikit-learn regressor, such as Ridge(), passed from Python"
            )
        return self


class _MetricSettings(SettingsModel):
    metrics: tuple[str, ...] | None = Field(default=None, min_length=1)

    @field_validator("metrics")
    @classmethod
    def _validate_metrics(cls, metrics: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for metric in metrics or ():
            if metric not in METRICS:
                raise ValueError(f"unknown metric {metric!r}; {suggest_name(metric, METRICS)}")
        return metrics and tuple(dict.fromkeys(metrics))


class ComparisonFamily(_MetricSettings):
    """Tests of `method` against other methods. Those on one dataset and metric are corrected together."""

    method: str
    against: tuple[str, ...] | None = Field(default=None, min_length=1)


class CampaignReportSettings(_MetricSettings):
    title: str = "Campaign"
    alpha: float = Field(default=0.05, gt=0, lt=1)
    correction: Literal["holm", "bonferroni"] = "holm"
    comparisons: tuple[ComparisonFamily, ...] = Field(default=(), max_length=100)


type Seed = Annotated[StrictInt, Field(ge=0, lt=2**32)]


class CampaignConfig(SettingsModel):
    seeds: tuple[Seed, ...] = Field(default=tuple(range(30)), min_length=1)
    curves: bool = True
    report: CampaignReportSettings = Field(default_factory=CampaignReportSettings)
    datasets: dict[str, Any] = Field(min_length=1)
    methods: dict[str, Any] = Field(min_length=1)

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_seed_count(cls, seeds: Any) -> Any:
        seeds = range(min(seeds, MAX_RUNS + 1)) if type(seeds) is int else seeds
        if not isinstance(seeds, list | tuple | range) or not seeds or seeds[MAX_RUNS:]:
            raise ValueError(f"expected a number of seeds from 1 to {MAX_RUNS:,}, or a list of seeds")
        return seeds

    @field_validator("seeds")
    @classmethod
    def _validate_unique_seeds(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if duplicates := [seed for seed, count in Counter(seeds).items() if count > 1]:
            raise ValueError(f"seed {duplicates[0]} is listed more than once")
        return seeds


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prefix the message of a `SkerryError` with `location`, the dataset or method that it concerns."""
    try:
        yield
    except SkerryError as error:
        raise SkerryError(f"{location}: {error}") from None


def load_campaign(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> CampaignConfig:
    """Read `source` and apply `overrides`, which maps dotted keys to values.

    The result has a `DatasetSettings` for each dataset, and a `MethodSettings` for each grid point.
    """
    raw_config, base_directory = read_config_source(source)
    for dotted_key, value in (overrides or {}).items():
        raw_config = set_nested_value(raw_config, dotted_key, value)
    config = validate_settings(CampaignConfig, raw_config)
    datasets, methods, grids = {}, dict[str, MethodSettings](), {}
    for name, raw_method in config.methods.items():
        with prefix_errors(f"methods.{name}"):
            grids[name] = _flatten_grid(raw_method.get("grid", {}) if isinstance(raw_method, Mapping) else {})
    _check_size(config, sum(math.prod(map(len, grid.values())) for grid in grids.values()))
    for name, raw_dataset in config.datasets.items():
        with prefix_errors(f"datasets.{name}"):
            datasets[name] = validate_settings(
                DatasetSettings, resolve_data_paths(raw_dataset, base_directory)
            )
    for name, raw_method in config.methods.items():
        with prefix_errors(f"methods.{name}"):
            for suffix, method in _expand_grid(raw_method, grids[name]):
                if methods.setdefault(name + suffix, method) is not method:
                    raise SkerryError(f"two methods would have the name {name + suffix!r}")
    _check_compared_methods(config.report, methods)
    return config.model_copy(update={"datasets": datasets, "methods": methods})


def _check_size(config: CampaignConfig, method_count: int) -> None:
    dataset_count, seed_count = len(config.datasets), len(config.seeds)
    experiment_count = dataset_count * method_count
    if experiment_count > MAX_EXPERIMENTS or experiment_count * seed_count > MAX_RUNS:
        raise SkerryError(
            f"{dataset_count:,} datasets x {method_count:,} methods x {seed_count:,} seeds is too many: a "
            f"campaign has at most {MAX_RUNS:,} runs and {MAX_EXPERIMENTS:,} pairs of dataset and method"
        )


def _check_compared_methods(report: CampaignReportSettings, methods: Mapping[str, Any]) -> None:
    for family in report.comparisons:
        for name in (family.method, *(family.against or ())):
            if name not in methods:
                raise SkerryError(
                    f"report.comparisons: unknown method {name!r}; {suggest_name(name, methods)}"
                )


def _flatten_grid(raw_grid: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Return the values of each dotted key. TOML parses an unquoted dotted key as nested tables."""
    if not isinstance(raw_grid, Mapping):
        raise SkerryError(
            'grid must map each key to a list of values, such as { "migration.every" = [5, 20] }, but '
            f"{f'grid.{prefix}'.removesuffix('.')} is {reprlib.repr(raw_grid)}"
        )
    grid = {}
    for key, values in raw_grid.items():
        if isinstance(values, list | tuple | range) and values:
            grid[f"{prefix}{key}"] = list(values[: MAX_RUNS + 1])
        else:
            grid |= _flatten_grid(values, f"{prefix}{key}.")
    return grid


def _expand_grid(raw_method: Any, grid: dict[str, list[Any]]) -> Iterator[tuple[str, MethodSettings]]:
    """Yield the name suffix and the settings of `raw_method` at each point of `grid`."""
    raw_settings = {"estimator": raw_method} if _is_estimator(raw_method) else raw_method
    if not isinstance(raw_settings, Mapping):
        raise SkerryError(
            'a method is a table, such as { baseline = "linear" }, or an estimator object, not '
            + reprlib.repr(raw_method)
        )
    for values in product(*grid.values()):
        point, variant = dict(zip(grid, values, strict=True)), raw_settings
        if _is_estimator(estimator := raw_settings.get("estimator")):
            variant = {**raw_settings, "estimator": _clone_with_parameters(estimator, point)}
        else:
            for dotted_key, value in point.items():
                variant = set_nested_value(variant, dotted_key, value)
        label = ", ".join(f"{key}={_format_grid_value(value)}" for key, value in point.items())
        yield label and f"[{label}]", validate_settings(MethodSettings, variant)


def _format_grid_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _is_estimator(value: Any) -> bool:
    has_methods = all(hasattr(value, name) for name in ("fit", "get_params", "set_params"))
    return has_methods and not isinstance(value, type)


def _clone_with_parameters(estimator: Any, parameters: dict[str, Any]) -> Any:
    from sklearn.base import clone

    try:
        # `clone` returns a frozen estimator itself, and grid points must not share one object.
        return copy(clone(estimator)).set_params(**parameters)
    except (ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise SkerryError(str(error)) from None
