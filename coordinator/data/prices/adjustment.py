"""Adjustment for splits and dividends, from whichever column of the source describes them.

A step is the logarithm of the change in the adjustment factor between an entity's consecutive rows. Vendors
use one column name for different conventions, so each interpretation is tested on the closes.
"""

import numpy as np
import pandas as pd

from skerry.engine.arrays import Array, Floats

_PRICE_FIELDS = ("open", "high", "low", "vwap")
_MIN_STEP = 1e-4  # smaller steps are rounding in a reported return
_MIN_STEP_AFTER_GAP = 0.15  # a smaller step can be the return of the missing rows
_MIN_EVIDENCE = 25  # reduction of the squared log returns, in variances, that overrides a column's name
_MAX_RETURN_ERROR_RATIO = 0.1  # median error of a reported return, relative to the median absolute return
_CRSP_MISSING_CODES = (-66, -77, -88, -99)
_SOURCES = {
    "previous_close": "previous close",
    "return": "return",
    "multiplier": "adjustment factor",
    "divisor": "adjustment factor",
    "factor": "split or adjustment factor",
}


def adjust_prices(prices: pd.DataFrame, follows_gap: Array, notes: list[str]) -> pd.DataFrame:
    """Return `prices` with adjusted price fields and volume, and without the adjustment columns.

    `prices` is sorted by entity and time, and `follows_gap` marks rows whose preceding bar is missing.
    An adjusted close sets the price level. Otherwise an entity's first row does.
    """
    entities = prices["entity"].cat.codes.to_numpy()
    close = prices["close"].to_numpy()
    factors = np.ones(len(prices))
    with np.errstate(all="ignore"):
        if sources := [name for name in _SOURCES if name in prices]:
            log_returns = _compute_log_changes(close, entities)
            steps, is_adjusted = np.zeros(len(prices)), np.zeros(entities.max() + 1, bool)
            if "adjusted_close" in prices:
                is_adjusted[entities[prices["adjusted_close"].notna()]] = True
            for name in sources:
                values = np.where(is_adjusted[entities], np.nan, prices[name])
                if name in ("previous_close", "return"):
                    column_steps = _compute_return_steps(name, values, close, log_returns, follows_gap)
                else:
                    column_steps = _compute_factor_steps(name, values, entities, log_returns)
                if count := np.count_nonzero(column_steps):
                    notes.append(
                        f"prices and volume are adjusted by the {_SOURCES[name]} column: {count} events"
                    )
                    steps += column_steps
                    is_adjusted[entities[column_steps != 0]] = True
            factors = np.exp(pd.Series(steps).groupby(entities).cumsum().to_numpy())
        adjusted = {"close": close * factors}
        if "adjusted_close" in prices:
            reported = prices["adjusted_close"].to_numpy()
            has_reported = ~np.isnan(reported) & (close != 0)
            factors = np.where(has_reported, reported / close, factors)
            adjusted["close"] = np.where(has_reported, reported, adjusted["close"])
        for name in (*_PRICE_FIELDS, "volume"):
            if name in prices:
                adjusted[name] = prices[name].to_numpy() * (1 / factors if name == "volume" else factors)
            elif f"adjusted_{name}" in prices:
                adjusted[name] = prices[f"adjusted_{name}"].to_numpy()
    consumed = [name for name in prices.columns if name in _SOURCES or name.startswith("adjusted_")]
    return prices.drop(columns=consumed).assign(**adjusted)


def _compute_log_changes(values: Floats, entities: Array) -> Floats:
    """Return the log ratio of each positive value to the entity's previous one, or NaN."""
    logs = pd.Series(np.log(np.where(values > 0, values, np.nan)))
    return np.asarray(logs - logs.groupby(entities).ffill().groupby(entities).shift(), np.float64)


def _compute_return_steps(
    name: str, values: Floats, close: Floats, log_returns: Floats, follows_gap: Array
) -> Floats:
    """Return the steps that make `log_returns` equal the reported returns.

    The column must reproduce most returns as a fraction, a percentage or a log return. Any other column,
    such as a forward return or a price difference, gives no steps.
    """
    if name == "previous_close":
        candidates = [np.log(close / values)]
    else:
        values = np.where(np.isin(values, _CRSP_MISSING_CODES), np.nan, values)
        candidates = [np.log1p(values), np.log1p(values / 100), values]
    best_steps, best_error = np.zeros(len(close)), np.inf
    for reported in candidates:
        steps = reported - log_returns
        if not (is_comparable := np.isfinite(steps) & (log_returns != 0)).any():
            continue
        error = float(np.median(np.abs(steps[is_comparable])))
        if error < min(
            best_error, _MAX_RETURN_ERROR_RATIO * float(np.median(np.abs(log_returns[is_comparable])))
        ):
            threshold = np.where(follows_gap, _MIN_STEP_AFTER_GAP, max(_MIN_STEP, 5 * error))
            best_steps, best_error = np.where(np.isfinite(steps) & (abs(steps) > threshold), steps, 0), error
    return best_steps


def _compute_factor_steps(name: str, values: Floats, entities: Array, log_returns: Floats) -> Floats:
    """Return the steps of the interpretation of `values` that best removes the jumps from `log_returns`.

    The factor can be cumulative or per event, multiply or divide, or be included in the closes already.
    """
    cumulative = np.nan_to_num(_compute_log_changes(values, entities), posinf=0, neginf=0)
    per_event = np.where(np.isfinite(values) & (values > 0), np.log(values), 0)
    no_steps = np.zeros(len(values))
    if not (is_valid := np.isfinite(log_returns) & ~np.isnan(values)).any():
        return no_steps
    default_steps = {"multiplier": cumulative, "divisor": -cumulative}.get(name, no_steps)
    candidates = [default_steps, no_steps, cumulative, -cumulative, per_event, -per_event]
    costs = np.array([np.square((log_returns + steps)[is_valid]).sum() for steps in candidates])
    costs[1:] += _MIN_EVIDENCE * costs.min() / is_valid.sum()
    return candidates[int(costs.argmin())]
