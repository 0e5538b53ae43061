"""Conversion of prices to a panel of trailing features and forward returns."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.column_names import format_names
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.prices.bars import load_bars
from skerry.coordinator.data.prices.period_grid import PeriodGrid, build_period_grid
from skerry.coordinator.data.prices.reader import KEEP_PREFIX, PriceColumns
from skerry.coordinator.data.prices.row_filter import Where, parse_conditions
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Floats
from skerry.engine.errors import SkerryError, suggest_name
from skerry.engine.file_format import write_atomically

TARGET = "next_return"

# Window lengths in periods: short, medium, long and one year.
_WINDOWS = {
    "hour": (6, 24, 120, 720),
    "day": (5, 21, 63, 252),
    "week": (4, 13, 26, 52),
    "month": (3, 6, 9, 12),
}
_MAX_OFFSET = 10**6  # of horizon and delay
_MIN_PLAUSIBLE_RETURN = -0.45
_MAX_PLAUSIBLE_RETURN = 0.9


def prepare(
    source: str | Path | pd.DataFrame,
    *,
    period: str | None = None,
    entity: str | None = None,
    every: str = "week",
    horizon: int = 1,
    delay: int = 1,
    close: str | None = None,
    wide: bool = False,
    keep: Sequence[str] = (),
    where: Where = None,
    rank: bool = False,
    out: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Turn prices into a panel with a row for each entity and `every` hour, day, week or month.

    `source` is a long table, a wide table of closes or a directory of per-ticker files. `period`, `entity`
    and `close` name columns that are not recognized, and `wide` reads every numeric column as one ticker's
    closes. `keep` lists columns to copy to the panel, and `where` (`"COLUMN=VALUE"`, a list of those, or a
    mapping) selects source rows.

    The target, `next_return`, starts `delay` source bars after the period's end and spans `horizon` periods.
    `rank` converts each feature to its percentile within the period. The panel is saved if `out` names a
    Parquet file. Other options are those of `read_table`.
    """
    check_period_settings(every, horizon, delay)
    _check_output_path(source, out)
    if wide and (close or keep):
        raise SkerryError("wide reads every numeric column as closes, so close and keep cannot be set")
    notes: list[str] = []
    keep_columns = (keep,) if isinstance(keep, str) else tuple(keep)
    price_columns = PriceColumns(period, entity, close, keep_columns, parse_conditions(where), wide)
    period_grid = build_period_grid(
        load_bars(source, price_columns, ReadSettings.from_options(options), notes), every
    )
    grids = _aggregate_fields(period_grid)
    closes = grids["close"]
    period_indices, columns = np.nonzero(closes.notna().to_numpy())
    metadata = TableMetadata(
        target=TARGET,
        period=period or "date",
        entity=entity or "ticker",
        horizon=int(horizon),
        target_unit="fraction",
        delay_periods=period_grid.count_delay_periods(delay),
        preparation={"every": every, "rank": bool(rank)},
    )
    if len({metadata.period, metadata.entity, TARGET}) < 3:
        raise SkerryError(f"period and entity must be different columns, and neither be named {TARGET!r}")
    panel: dict[str | None, Any] = {
        metadata.period: period_grid.dates[period_indices],
        metadata.entity: closes.columns[columns],
    }
    empty_features = []
    for name, grid in _compute_features(grids, every):
        if name in panel or name == TARGET:
            raise SkerryError(f"the panel would have two columns named {name!r}; rename the source column")
        grid = _mask_non_finite(grid).where(closes.notna())
        values = (_compute_percentiles(grid) if rank else grid).to_numpy()[period_indices, columns]
        if np.isnan(values).all():
            empty_features.append(name)
        else:
            panel[name] = values
    targets = period_grid.compute_forward_returns(horizon, delay)
    panel[TARGET] = targets[period_indices, columns]
    notes += (
        [f"features omitted for insufficient history or values: {format_names(empty_features)}"]
        if empty_features
        else []
    )
    notes += collect_target_notes(period_grid, closes, targets, every, horizon, delay)
    table = metadata.model_copy(update={"notes": tuple(notes)}).attach_to(pd.DataFrame(panel))
    if out is not None:
        _write_panel(table, Path(out))
    table.attrs["notes"] = notes
    return table


def _write_panel(table: pd.DataFrame, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SkerryError(f"cannot create the directory of {path}: {error.strerror}") from None
    write_atomically(path, table.to_parquet(index=False))


def check_period_settings(every: str, horizon: int = 1, delay: int = 1) -> None:
    """Raise SkerryError if `every`, `horizon` or `delay` is invalid."""
    if every not in _WINDOWS:
        raise SkerryError(f"every cannot be {every!r}; {suggest_name(str(every), _WINDOWS)}")
    for name, value, unit, minimum in (
        ("horizon", horizon, "periods", 1),
        ("delay", delay, "source bars", 0),
    ):
        if not isinstance(value, int | np.integer) or not minimum <= value <= _MAX_OFFSET:
            raise SkerryError(
                f"{name} must be an integer from {minimum} up to {_MAX_OFFSET:,} ({unit}), not {value!r}"
            )


def _check_output_path(source: object, out: str | Path | None) -> None:
    if out is not None and Path(out).suffix.lower() != ".parquet":
        raise SkerryError(f"out must end in .parquet, the format that stores the panel's metadata, not {out}")
    if out is not None and isinstance(source, str | Path) and Path(source).resolve() == Path(out).resolve():
        raise SkerryError(f"out is {out}, which would overwrite the prices")


def _aggregate_fields(period_grid: PeriodGrid) -> dict[str, pd.DataFrame]:
    """Return each field as periods x entities, with NaN for missing rows, so no shift crosses a gap."""
    bars, aggregate = period_grid.bars.table, period_grid.aggregate_column
    closes = aggregate(bars["close"], "last")
    grids = {"close": closes.where(closes > 0)}
    if "high" in bars and "low" in bars:
        ratios = bars["high"] / bars["low"]
        grids["range"] = aggregate(ratios.where(ratios > 0).transform("log"), "mean")
    if "volume" in bars:  # the adjustments of close and volume cancel in the traded value
        grids["volume"] = aggregate(bars["volume"], "mean")
        grids["traded"] = aggregate(bars["volume"] * bars["close"], "mean")
    for name in (name for name in bars.columns if name.startswith(KEEP_PREFIX)):
        if bars[name].dtype.kind != "f":
            raise SkerryError(
                f"column {name.removeprefix(KEEP_PREFIX)!r} (keep) must hold numbers, but holds text"
            )
        grids[name] = aggregate(bars[name], "last")
    return grids


def _compute_features(grids: dict[str, pd.DataFrame], every: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and grid of each feature. A value depends on its own and earlier periods only."""
    short, medium, long, year = _WINDOWS[every]
    closes = grids["close"]

    def make_rolling_window(grid: pd.DataFrame, window_length: int) -> Any:
        return _mask_non_finite(grid).rolling(window_length, min_periods=(3 * window_length + 3) // 4)

    for window_length in (1, short, medium, long):
        yield f"return_{window_length}", closes / closes.shift(window_length) - 1
    yield "momentum", closes.shift(year // 12) / closes.shift(year) - 1
    for window_length in (medium, year):
        yield (
            f"volatility_{window_length}",
            make_rolling_window(closes / closes.shift() - 1, window_length).std(),
        )
    yield f"from_high_{long}", closes / make_rolling_window(closes, long).max() - 1
    if "range" in grids:
        yield "range_1", grids["range"]
        yield f"range_{medium}", make_rolling_window(grids["range"], medium).mean()
    if "volume" in grids:
        yield f"volume_ratio_{medium}", grids["volume"] / make_rolling_window(grids["volume"], medium).mean()
        traded = make_rolling_window(grids["traded"], short).mean()
        yield f"log_traded_{short}", np.log(traded.where(traded > 0))
    yield from (
        (name.removeprefix(KEEP_PREFIX), grid) for name, grid in grids.items() if name.startswith(KEEP_PREFIX)
    )


def _mask_non_finite(grid: pd.DataFrame) -> pd.DataFrame:
    return grid.where(np.isfinite(grid))


def _compute_percentiles(grid: pd.DataFrame) -> pd.DataFrame:
    return (grid.rank(axis=1) - 0.5).div(grid.count(axis=1), axis=0)


def collect_target_notes(
    period_grid: PeriodGrid, closes: pd.DataFrame, targets: Floats, every: str, horizon: int, delay: int
) -> Iterator[str]:
    """Yield notes on missing `targets`, possible unadjusted splits and an incomplete last period.

    Raise SkerryError if all `targets` are missing.
    """
    if np.isnan(targets).all():
        raise SkerryError(
            f"no price has another one {horizon} {every}(s) later, after a delay of {delay} bar(s); choose "
            "another horizon, delay or every"
        )
    last_date = pd.Timestamp(period_grid.dates[-1])
    period_count = np.flatnonzero(~np.isnan(targets).all(axis=1))[-1] + 1
    if missing_count := (closes.notna().to_numpy() & np.isnan(targets))[:period_count].sum():
        yield f"rows with no target because the later price is missing: {missing_count}"
    returns = (closes / closes.shift() - 1).to_numpy()
    if (jumps := np.nonzero((returns < _MIN_PLAUSIBLE_RETURN) | (returns > _MAX_PLAUSIBLE_RETURN))[1]).size:
        tickers = format_names([str(name) for name in closes.columns[jumps].unique()], 5)
        bounds = f"{_MIN_PLAUSIBLE_RETURN:.0%} or {_MAX_PLAUSIBLE_RETURN:+.0%}"
        yield f"returns beyond {bounds} in a {every}, possibly unadjusted splits: {jumps.size}, in {tickers}"
    unit = {"hour": "h", "day": "D", "week": "W", "month": "M"}[every]
    if (last_date + pd.offsets.BDay()).to_period(unit) == last_date.to_period(unit):
        yield f"the last {every} is incomplete: its prices and returns end on {last_date:%Y-%m-%d}"
