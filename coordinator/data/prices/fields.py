"""Classification of the columns of a price table.

Every name is looked up in one table of aliases. Without an entity column, a name is a field (`Close`), a
field joined to a ticker (`Close AAPL`, `AAPL.Close`), or, if the table has no fields, a ticker.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import permutations

import numpy as np

from skerry.coordinator.data.column_names import UNNAMED
from skerry.engine.arrays import Floats

# Aliases in order of preference, in lower case and without punctuation.
_KEY_ALIASES = {
    "date": "date datetime timestamp tradedate tradingday traddt datadate dlycaldt mthcaldt date1 opentime "
    "day time unix 日期 交易日期",
    "entity": "permno permaticker permid ticker symbol tckrsymb tscode instrument stock stockcode tic asset "
    "code securitiescode 股票代码 代码 isin gvkey cusip sedol figi secid name id",
    "identifier": "gvkey secid securityid figi compositefigi isin sedol cusip",
}
_FIELD_ALIASES = {
    "adjusted_close": "adjclose adjustedclose closeadj closeadjusted adjusted adjustmentclose adjcloseprice",
    "close": "close closingprice closeprice closelast clspric dlyprc mthprc prc prccd prccm 收盘 收盘价 "
    "last pxlast lastprice price settle nav",
    "open": "open openprice openingprice opnpric pxopen openprc dlyopen prcod 开盘 开盘价",
    "high": "high highprice hghpric pxhigh askhi dlyhigh prchd 最高 最高价",
    "low": "low lowprice lwpric pxlow bidlo dlylow prcld 最低 最低价",
    "vwap": "vwap averageprice avgprice",
    "volume": "volume vol totalvolume pxvolume tottrdqty ttltrdqnty ttltradgvol totaltradedquantity "
    "sharestraded dlyvol mthvol cshtrd 成交量",
    "amount": "amount tradedvalue tottrdval ttltrfval quotevolume quoteassetvolume dollarvolume money 成交额",
    "adjusted_open": "adjopen adjustedopen",
    "adjusted_high": "adjhigh adjustedhigh",
    "adjusted_low": "adjlow adjustedlow",
    "adjusted_volume": "adjvolume adjustedvolume",
    "previous_close": "preclose prevclose previousclose prevcloseprice prvsclsgpric 昨收 前收盘 前收盘价",
    "return": "ret dlyret mthret totalreturn return returns dailyreturn retx pctchg pctchange changepercent "
    "change 涨跌幅",
    "delisting_return": "dlret",
    "multiplier": "adjfactor adjustmentfactor adjustfactor 复权因子",
    "divisor": "cfacpr dlycumfacpr ajexdi ajexm",
    "factor": "factor splitcoefficient splitfactor splitratio stocksplits splits split",
}
_ALIASES = {role: names.split() for role, names in (_KEY_ALIASES | _FIELD_ALIASES).items()}
_UNUSED_FIELDS = ("bid", "ask", "mid", "dividend", "dividends", "capitalgains", "openinterest", "turnover")
_FIELD_NAMES = frozenset(" ".join(_FIELD_ALIASES.values()).split()).union(_UNUSED_FIELDS)
_CLOSE_NAMES = frozenset(_ALIASES["close"] + _ALIASES["adjusted_close"])
SIGNED_CLOSE_NAMES = ("prc", "dlyprc", "mthprc", "altprc")  # CRSP negates a bid-ask midpoint

_DECORATION = re.compile(r"^\d[a-z]?\. |\((?:usd|eur|gbp|jpy|cny|inr|rs\.?|\W)\)$")  # 4a. close (USD)
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z])")
_SEPARATORS = " _.,:|/-()[]'\""
_BAR_PRICE_NAMES = frozenset([*_ALIASES["open"], *_ALIASES["high"], *_ALIASES["low"], "bid", "ask", "mid"])
_MAX_BAR_DEVIATION = 3  # mean log distance of a bar's prices from its close, in mean absolute log returns
_MIN_ORDERED_BAR_RATIO = 0.9  # fraction of bars with low <= close <= high
_MIN_VOLUME_LOG_CHANGE = 0.15  # median absolute change of a volume's logarithm
_MAX_VOLUME_AUTOCORRELATION = -0.3  # of those changes, at lag 1
_MAX_BAR_RANGE = 6  # median log range of a bar, in median absolute log returns
_SAMPLE_ROW_COUNT = 250
_MIN_SAMPLE_ROW_COUNT = 30
_MAX_TICKER_LENGTH = 4  # LOW, OPEN and LAST can be tickers; VOLUME cannot


def normalize_name(name: str) -> str:
    """Return `name` in the form of the aliases."""
    return re.sub(r"[\W_]", "", _DECORATION.sub("", name.lower()))


def find_role_column(role: str, columns: Iterable[str]) -> str | None:
    """Return the column with the most preferred alias of `role`, if any."""
    return _find_roles([role], columns).get(role)


def find_field_columns(columns: Iterable[str]) -> dict[str, str]:
    """Return the column of each price field that `columns` contains."""
    return _find_roles(_FIELD_ALIASES, columns)


def find_close_column(columns: Collection[str]) -> str | None:
    """Return the column of closes, if any. Among many names that are not fields, NAV or LAST is a ticker."""
    fields = find_field_columns(columns)
    close = fields.get("adjusted_close") or fields.get("close")
    if close and close.isupper() and is_ticker_like(close):
        is_ticker_list = all(name == name.upper() for name in columns if not UNNAMED.fullmatch(name))
        return None if is_ticker_list and len(columns) > 3 * len(fields) else close
    return close


def is_ticker_like(close: str) -> bool:
    """Return whether the name of the column `close` can also be a ticker, as LAST and NAV can."""
    return len(close) <= _MAX_TICKER_LENGTH and close.lower() not in SIGNED_CLOSE_NAMES


def may_be_ticker_list(columns: dict[str, Floats], close: str) -> bool:
    """Return whether neither names nor values show that `columns` are the fields of one asset.

    `close` is the ticker-like name of the column that would be that asset's close.
    """
    others = {normalize_name(name): values for name, values in columns.items() if name != close}
    if not others or any(name in _FIELD_NAMES and len(name) > _MAX_TICKER_LENGTH for name in others):
        return False
    if bar_prices := others.keys() & _BAR_PRICE_NAMES:
        return not all(_is_price_of_same_bar(name, others[name], columns[close]) for name in bar_prices)
    has_volume = "vol" in others and not (others["vol"] % 1 > 0).any()
    return not has_volume and all(name == name.upper() for name in columns)


def _is_price_of_same_bar(name: str, prices: Floats, closes: Floats) -> bool:
    """Return whether `prices` stay near `closes`, and on the correct side if `name` is a high or a low."""
    is_valid = (prices > 0) & (closes > 0) & np.isfinite(prices + closes)
    if is_valid.sum() < 2:
        return False
    log_closes = np.log(closes[is_valid])
    deviations = np.log(prices[is_valid]) - log_closes
    sign = (name in _ALIASES["high"]) - (name in _ALIASES["low"])
    is_near = np.abs(deviations).mean() <= _MAX_BAR_DEVIATION * np.abs(np.diff(log_closes)).mean()
    return bool(is_near and (sign * deviations >= 0).mean() >= _MIN_ORDERED_BAR_RATIO)


def _find_roles(roles: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    by_alias = {normalize_name(name): name for name in reversed(list(columns))}
    matches = {role: [by_alias[alias] for alias in _ALIASES[role] if alias in by_alias] for role in roles}
    return {role: names[0] for role, names in matches.items() if names}


def group_columns_by_ticker(columns: Collection[str], close: str | None) -> dict[str, dict[str, str]]:
    """Return {ticker: {column: field name}} if most names join a field and a ticker, or else {}.

    The tickers are those that have a close, so an unknown field never becomes one. `close` is an
    additional name of that field.
    """
    close_names = {normalize_name(close)} if close else _CLOSE_NAMES
    best: dict[str, dict[str, str]] = {}
    for field_first in (True, False):
        fields_by_ticker: dict[str, set[str]] = defaultdict(set)
        for column in columns:
            if match := _match_field(column, _FIELD_NAMES | close_names, field_first):
                fields_by_ticker[match[1]].add(normalize_name(match[0]))
        tickers = {ticker for ticker, fields in fields_by_ticker.items() if fields & close_names}
        if all(ticker.lower() in _UNUSED_FIELDS for ticker in tickers):  # `bid close`, `ask close`
            continue
        tickers -= {  # In `Close time BTC`, `time` belongs to the field.
            ticker
            for ticker in tickers
            if any(
                fields_by_ticker.get(rest, set()) > fields_by_ticker[ticker]
                for _, rest in _split_name(ticker, field_first)
            )
        }
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for column in columns:
            splits = (split for split in _split_name(column, field_first) if split[1] in tickers)
            if split := next(splits, None):
                groups[split[1]][column] = split[0]
        best = max(best, groups, key=lambda candidate: sum(map(len, candidate.values())))
    return dict(best) if 2 * sum(map(len, best.values())) > len(columns) else {}


def _split_name(name: str, field_first: bool) -> list[tuple[str, str]]:
    """Return every (field, ticker) split of `name` at a word boundary, shortest field first."""
    parts = [
        (name[: match.end()].strip(_SEPARATORS), name[match.start() :].strip(_SEPARATORS))
        for match in _WORD_BOUNDARY.finditer(name)
    ]
    parts = parts if field_first else [(right, left) for left, right in reversed(parts)]
    return [part for part in parts if all(part)]


def _match_field(name: str, field_names: Collection[str], field_first: bool) -> tuple[str, str] | None:
    """Return the split of `name` with the longest field in `field_names`, if any."""
    splits = reversed(_split_name(name, field_first))
    return next((split for split in splits if normalize_name(split[0]) in field_names), None)


def contains_fields(columns: dict[str, Floats]) -> bool:
    """Return whether the names or the values show that `columns` are not all closes of distinct tickers."""
    exact = [name for name in columns if normalize_name(name) in _FIELD_NAMES]
    joined = [
        name for name in columns if any(_match_field(name, _FIELD_NAMES, side) for side in (True, False))
    ]
    series = np.array([values[-_SAMPLE_ROW_COUNT:] for values in columns.values()])
    logs = np.log(np.where(np.isfinite(series) & (series > 0), series, np.nan))
    logs = logs[np.isfinite(logs).sum(axis=1) >= _MIN_SAMPLE_ROW_COUNT]
    return (
        any(len(normalize_name(name)) > _MAX_TICKER_LENGTH for name in exact)
        or 2 * len({*exact, *joined}) >= max(len(columns), 3)
        or _is_name_product(columns)
        or 5 * sum(map(_resembles_volume, logs)) >= len(columns)
        or _contains_price_range(logs)
    )


def _is_name_product(names: Collection[str]) -> bool:
    """Return whether `names` pair each of several words with each of several others, as two levels do."""
    for split in (str.partition, str.rpartition):
        left, _, right = zip(*(split(name.replace("_", " "), " ") for name in names), strict=True)
        counts = len(set(left)), len(set(right))
        if min(counts) > 1 and counts[0] * counts[1] == len(names):
            return True
    return False


def _resembles_volume(logs: Floats) -> bool:
    """Return whether `logs` has large, mean-reverting changes, unlike the log prices of an asset."""
    changes = np.diff(logs[np.isfinite(logs)])
    is_mean_reverting = changes[1:] @ changes[:-1] < _MAX_VOLUME_AUTOCORRELATION * (changes @ changes)
    return bool(np.median(np.abs(changes)) > _MIN_VOLUME_LOG_CHANGE and is_mean_reverting)


def _contains_price_range(logs: Floats) -> bool:
    """Return whether one of `logs` (columns, rows) stays between two others, as a close does in its bar.

    Independent prices leave a band of a few one-bar moves within a few rows.
    """
    for anchor in logs[:5]:
        distances = np.ma.masked_invalid(np.abs(logs - anchor)).mean(axis=1).filled(np.inf)
        for indices in permutations(np.argsort(distances)[:4], 3):
            triple = logs[list(indices)]
            low, middle, high = triple[:, np.isfinite(triple).all(axis=0)]
            if len(middle) < _MIN_SAMPLE_ROW_COUNT or not ((low <= middle) & (middle <= high)).all():
                continue
            if min((middle - low).max(), (high - middle).max()) > 0 and (
                np.median(high - low) < _MAX_BAR_RANGE * np.median(np.abs(np.diff(middle)))
            ):
                return True
    return False
