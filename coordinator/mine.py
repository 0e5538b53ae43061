"""`skerry.mine`: `prepare` and `run` in one, with panel operators."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from skerry.coordinator.config import ConfigSource, RunConfig, load_config
from skerry.coordinator.data.conversion import convert_table
from skerry.coordinator.data.settings import DataSettings, PriceSettings
from skerry.coordinator.run import Callback, RunResult, run
from skerry.engine.errors import SkerryError, suggest_name

# The config keys that each option sets.
_OPTION_KEYS: dict[str, Sequence[str]] = {
    name: [f"{table}{name}"]
    for table, names in {
        "": ("seed", "islands", "migration"),
        "data.": DataSettings.model_fields.keys() - {"path", "dataset", "frame", "prices", "target"},
        "data.prices.": PriceSettings.model_fields,
        "split.": ("test", "test_from", "validation", "folds", "window"),
        "search.": (
            "objective",
            "generations",
            "seconds",
            "evaluations",
            "max_size",
            "max_factors",
            "population",
            "copies",
        ),
        "verdict.": ("null_runs",),
    }.items()
    for name in sorted(names)
} | {"cost_bps": ["search.cost_bps", "report.cost_bps"]}


def build_mining_config(
    base_config: ConfigSource, options: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> RunConfig:
    """Return `base_config` for raw prices, with the `options` of `mine`, and `overrides` by dotted key."""
    if unknown := [name for name in options if name not in _OPTION_KEYS]:
        raise SkerryError(f"unknown option {unknown[0]!r}; {suggest_name(unknown[0], _OPTION_KEYS)}")
    keys = {key: value for name, value in options.items() if value is not None for key in _OPTION_KEYS[name]}
    config = load_config(base_config, {**keys, **(overrides or {})})
    data = config.data.model_copy(update={"prices": config.data.prices or PriceSettings()})
    return config.model_copy(update={"data": data})


def mine(
    prices: Any,
    out: str | PathLike[str] | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
    inline: bool = False,
    report: bool = True,
    callback: Callback | None = None,
    **options: Any,
) -> RunResult:
    """Mine factors from raw `prices`, a table or a path, and test their combination on the last periods.

    `options` are the keys of a run's config without their table's name, such as `every`, `horizon`,
    `seconds`, `seed`, `universe` and `max_factors`; docs/mining.md lists them. The other arguments and the
    result are those of `run`.
    """
    source = (
        {"path": Path(prices)} if isinstance(prices, str | PathLike) else {"frame": convert_table(prices)}
    )
    if (join := options.get("join")) is not None:
        options["join"] = Path(join) if isinstance(join, str | PathLike) else convert_table(join)
    return run(
        build_mining_config({"data": source}, options), out, workers, address, inline, report, callback
    )
