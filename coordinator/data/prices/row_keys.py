"""The (entity, time) key of each price row: security identifiers, sorting and duplicate keys."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from skerry.coordinator.data.columns import encode_entities
from skerry.engine.arrays import Array, Ints
from skerry.engine.errors import SkerryError

LABEL_PREFIX = "label:"  # the prefix of unused columns that may distinguish conflicting rows


def encode_normalized_entities(column: pd.Series[Any], notes: list[str]) -> tuple[Ints, Array]:
    """Return `encode_entities(column)`, with the Unicode forms of a label merged."""
    codes, labels = encode_entities(column, notes)
    if labels.dtype.kind in "iuf":
        return codes, labels
    merged, labels = encode_entities(pd.Series([normalize("NFC", label) for label in labels]), [])
    return merged[codes], labels


def apply_identifiers(
    identifiers: pd.Series[Any], times: pd.Series[Any], tickers: Ints, labels: Array, notes: list[str]
) -> tuple[Ints, Array]:
    """Return entities by `identifiers` if a ticker was reused or renamed, or else `tickers` and `labels`."""
    rows = pd.DataFrame({"ticker": tickers, "identifier": identifiers, "time": times}).drop_duplicates()
    shared = rows["identifier"][rows.duplicated(["identifier", "time"])]  # share classes, or a placeholder
    identifiers = identifiers.mask(identifiers.isin(shared))
    pairs = pd.DataFrame({"ticker": tickers, "identifier": identifiers}).dropna().drop_duplicates()
    if pairs["ticker"].is_unique and pairs["identifier"].is_unique:
        return tickers, labels
    notes.append("tickers are reused or renamed, so the security identifier is the entity")
    unambiguous = pairs.drop_duplicates("ticker", keep=False).set_index("ticker")["identifier"]
    fallback = unambiguous.reindex(range(len(labels))).fillna(pd.Series(labels).astype("str"))
    return encode_normalized_entities(identifiers.fillna(pd.Series(fallback.to_numpy()[tickers])), [])


def sort_unique_rows(prices: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Sort by entity and time, drop exact repeats, and refuse conflicting rows."""
    times, distinct_times = pd.factorize(prices["time"], sort=True)
    keys = prices["entity"].cat.codes.to_numpy(np.int64) * len(distinct_times) + times
    order = np.argsort(keys, kind="stable")
    is_repeat = np.diff(keys[order], prepend=-1) == 0
    label_columns = [name for name in prices.columns if name.startswith(LABEL_PREFIX)]
    if (repeats := np.flatnonzero(is_repeat)).size:
        first, second = (prices.iloc[order[rows]].reset_index(drop=True) for rows in (repeats - 1, repeats))
        differs = (first != second) & (first.notna() | second.notna())
        if (conflicts := np.flatnonzero(differs.drop(columns=label_columns).any(axis=1))).size:
            row = int(conflicts[0])
            names = [name for name in label_columns if differs[name].iloc[row]]
            names.sort(key=lambda name: prices[name].nunique())
            raise _build_conflict_error(first.iloc[row], second.iloc[row], names)
        notes.append(f"rows dropped as exact repeats: {repeats.size}")
    return prices.drop(columns=label_columns).take(order[~is_repeat]).reset_index(drop=True)


def _build_conflict_error(first: pd.Series[Any], second: pd.Series[Any], labels: list[str]) -> SkerryError:
    advice = "keep one row for each entity and date"
    if labels:
        name, value = labels[0].removeprefix(LABEL_PREFIX), first[labels[0]]
        advice = (
            f"column {name!r} separates them ({value} and {second[labels[0]]}), so select one series with "
            f"where, as in --where {name}={value}"
        )
    time = str(first["time"]).removesuffix(" 00:00:00")
    return SkerryError(f"two rows are both {first['entity']} on {time}, but their values differ; {advice}")
