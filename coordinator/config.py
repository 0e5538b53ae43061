"""A run's settings, from a TOML file or a dict."""

import tomllib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.engine.base_settings import SettingsModel
from skerry.engine.errors import SkerryError
from skerry.islands.settings import IslandTable, validate_primitives

MAX_ISLANDS = 4096
MAX_FACTORS = 400
BUDGETS = ("generations", "seconds", "evaluations")
_MAX_SEED_BITS = 1024
_MAX_DEPTH = 10  # deeper than any valid setting

type ConfigSource = str | PathLike[str] | Mapping[str, Any]


def _validate_objective(name: str) -> str:
    from skerry.engine.objectives.registry import validate_objective_name  # Deferred: it imports Numba.

    return validate_objective_name(name)


def _is_none(value: object) -> bool:
    return value is None


class SearchSettings(SettingsModel):
    objective: Annotated[str, AfterValidator(_validate_objective)] | None = None
    generations: int | None = Field(None, ge=1)
    seconds: float | None = Field(None, gt=0)
    evaluations: int | None = Field(None, ge=1)
    max_size: int | None = Field(None, ge=1)
    population: int | None = Field(None, ge=2)
    primitives: (
        Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(validate_primitives)] | None
    ) = None
    formulas: tuple[str, ...] = ()
    copies: int = Field(1, ge=1)
    order_weight: float = Field(0.9, ge=0, le=1)
    refit: bool = False
    # Omitted from a dump while unset, so that the keys of stored campaign runs do not change.
    panel_operators: bool | None = Field(None, exclude_if=_is_none)
    max_factors: int | None = Field(None, ge=1, le=MAX_FACTORS, exclude_if=_is_none)
    cost_bps: float | None = Field(None, ge=0, le=10_000, exclude_if=_is_none)


class MigrationSettings(SettingsModel):
    topology: Literal["ring", "star", "full", "none"] = "ring"
    every: int | None = Field(None, ge=1)
    migrants: int = Field(2, ge=0, le=1000)
    hall_of_fame: int = Field(0, ge=0, le=1000)


class AlgorithmConfig(SettingsModel):
    """The islands, their migration and the search budget."""

    search: SearchSettings = Field(default_factory=lambda: SearchSettings.model_validate({}))
    migration: MigrationSettings = Field(default_factory=lambda: MigrationSettings.model_validate({}))
    islands: tuple[IslandTable, ...] | None = Field(None, min_length=1, max_length=MAX_ISLANDS)


class SkillTestSettings(SettingsModel):
    null_runs: int = Field(default=0, ge=0, le=100_000)


class RunReportSettings(SettingsModel):
    cost_bps: float = Field(default=10.0, ge=0, le=10_000)  # for each unit bought or sold


class RunConfig(AlgorithmConfig):
    seed: int = Field(0, ge=0)
    data: DataSettings
    split: SplitSettings = Field(default_factory=SplitSettings)
    verdict: SkillTestSettings = Field(default_factory=SkillTestSettings)
    report: RunReportSettings = Field(default_factory=RunReportSettings)


def validate_settings[Settings: BaseModel](
    settings_class: type[Settings], raw_settings: Mapping[str, Any]
) -> Settings:
    """Return `raw_settings` as a `settings_class`, or raise one SkerryError that names the invalid key."""
    _check_integer_sizes(raw_settings)
    try:
        return settings_class.model_validate(raw_settings)
    except ValidationError as error:
        first_error = error.errors()[0]
        # In the path of an island's key, pydantic inserts the kind after the index.
        path = first_error["loc"]
        path = tuple(
            part
            for index, part in enumerate(path)
            if index < 2 or path[index - 2] != "islands" or not isinstance(path[index - 1], int)
        )
        location = ".".join(str(part) for part in path if str(part).replace("_", "").isalnum())
        message = first_error["msg"].removeprefix("Value error, ")
        if first_error["type"] not in ("value_error", "missing"):
            message += f", not {first_error['input']!r:.80}"
        raise SkerryError(f"{location}: {message}" if location else message) from None


def _check_integer_sizes(value: Any, key: str = "", depth: int = 0) -> None:
    """Reject integers in the nested settings `value` that do not fit the kernels' 64-bit type."""
    max_bits = _MAX_SEED_BITS if key == "seed" else 63
    if isinstance(value, int) and value.bit_length() > max_bits:
        raise SkerryError(f"{key}: the number is too large; its magnitude must be below 2**{max_bits}")
    if isinstance(value, Mapping | list | tuple) and depth < _MAX_DEPTH:
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_integer_sizes(item, f"{key}.{name}".removeprefix("."), depth + 1)


def read_config_source(source: ConfigSource) -> tuple[dict[str, Any], Path]:
    """Return the keys of `source`, a TOML file or a dict, and the base directory of relative paths."""
    if isinstance(source, Mapping):
        return dict(source), Path()
    try:
        return tomllib.loads(Path(source).read_text("utf-8-sig")), Path(source).parent
    except OSError as error:
        raise SkerryError(f"cannot read {source}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise SkerryError(f"{source} is not valid TOML: {error}") from None


def set_nested_value(keys: Any, path: str, value: Any) -> Any:
    """Return a copy of `keys` with `value` at the dotted `path`, such as `islands.0.population`."""
    head, _, rest = path.partition(".")
    if isinstance(keys, Mapping):
        return {**keys, head: set_nested_value(keys.get(head) or {}, rest, value) if rest else value}
    if isinstance(keys, str):  # An island that is specified by its kind alone.
        return set_nested_value({"kind": keys}, path, value)
    if not isinstance(keys, Sequence) or not head.isdecimal() or int(head) >= len(keys):
        raise SkerryError(f"cannot set {path!r}: there is no such table, or no such position in the list")
    items = list(keys)
    items[int(head)] = set_nested_value(keys[int(head)], rest, value) if rest else value
    return items


def resolve_data_paths(table: Any, directory: Path) -> Any:
    """Return the raw data settings `table` with each of its paths relative to `directory`."""
    if not isinstance(table, Mapping):
        return table
    paths = {
        key: directory / Path(table[key]).expanduser()
        for key in ("path", "known_factors", "join")
        if isinstance(table.get(key), str)
    }
    prices = {"prices": resolve_data_paths(table["prices"], directory)} if "prices" in table else {}
    return {**table, **paths, **prices}


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """Load and validate a run's configuration. `overrides` maps dotted keys to values."""
    keys, directory = read_config_source(source)
    if "data" in keys:
        keys["data"] = resolve_data_paths(keys["data"], directory)
    for path, value in (overrides or {}).items():
        keys = set_nested_value(keys, path, value)
    return validate_settings(RunConfig, keys)
