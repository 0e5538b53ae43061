"""Random factors and their mutations. Every result is free of price and volume levels."""

import random
from collections.abc import Callable, Iterator, Sequence

from skerry.engine.expressions.expression import (
    Expression,
    apply_primitive,
    make_constant,
    make_variable,
    split_root,
)
from skerry.engine.panel_operators.registry import PanelOperator
from skerry.islands.mining.units import PRICE_NAMES, get_root_name, infer_unit, list_column_units

_WINDOWS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 60, 90, 120, 180, 240)
_WINDOW_WEIGHTS = (1, 1, 2, 4, 1, 4, 1, 5, 1, 2, 3, 0.5, 1, 0.3, 0.5)
_MIN_WINDOWS = {"delay": 1, "delta": 1, "ts_mean": 2, "ts_min": 2, "ts_max": 2, "decay_linear": 2}
_MIN_STATISTIC_WINDOW = 5
_MAX_ORDER_WINDOW = 30  # The cost of `ts_rank` and `ts_median` grows with the window.
_MAX_ATTEMPTS = 50

# Interchangeable operators, with their relative probabilities.
# fmt: off
_WINDOW_OPERATORS = {
    "ts_mean": 5, "decay_linear": 3, "ts_ema": 0.5, "ts_std": 2.5, "ts_min": 1.5, "ts_max": 1.5, "delay": 1,
    "delta": 1, "ts_zscore": 1, "ts_rank": 0.5, "ts_slope": 0.7, "ts_residual": 0.4, "ts_rsquare": 0.3,
    "ts_skew": 0.6, "ts_kurt": 0.2, "ts_argmin": 0.3, "ts_argmax": 0.3, "ts_median": 0.2,
}
_PAIR_OPERATORS = {"ts_corr": 3, "ts_cov": 1.0}
_UNARY_OPERATORS = {"abs": 3, "sign": 2, "square": 0.7, "log": 1, "rank": 1.0}
_BINARY_OPERATORS = {"*": 3, "/": 3, "-": 2, "+": 1, "min": 0.5, "max": 0.5}
# fmt: on
_OPERATOR_CLASSES = (_WINDOW_OPERATORS, _PAIR_OPERATORS, _UNARY_OPERATORS, _BINARY_OPERATORS)

type Edit = Callable[[Expression], Expression]


def _strip_monotonic_root(factor: Expression) -> Expression:
    """Remove the operators at the root that do not change the ranks of `factor`."""
    while get_root_name(factor) in ("log", "rank"):
        factor = split_root(factor)[1][0]
    return factor


def _replace_operand(factor: Expression, index: int, operand: Expression) -> Expression:
    operator, operands = split_root(factor)
    assert operator is not None
    replaced = (*operands[:index], operand, *operands[index + 1 :])
    return apply_primitive(operator.name, *replaced, window=getattr(operator, "window", 0))


def _iterate_pruned(factor: Expression) -> Iterator[Expression]:
    for index, operand in enumerate(split_root(factor)[1]):
        yield operand
        yield from (_replace_operand(factor, index, pruned) for pruned in _iterate_pruned(operand))


class FactorGrammar:
    """Draws factors over `column_names`, of at most `max_size` nodes and `max_lookback` earlier periods."""

    def __init__(
        self, column_names: Sequence[str], searched_columns: Sequence[int], max_size: int, max_lookback: int
    ) -> None:
        self._units, self._max_size, self._max_lookback = (
            list_column_units(column_names),
            max_size,
            max_lookback,
        )
        columns = {column_names[index].casefold(): make_variable(index) for index in searched_columns}
        self._prices = [columns[name] for name in PRICE_NAMES if name in columns]
        self._close = columns.get("close", next(iter(self._prices), None))
        self._activities = [columns[name] for name in ("volume", "amount") if name in columns]
        if self._close and "volume" in columns and "amount" not in columns:
            self._activities.append(apply_primitive("*", self._close, columns["volume"]))
        self._others = [make_variable(index) for index in searched_columns if not any(self._units[index])]
        self._windows = [window for window in _WINDOWS if window <= max(1, max_lookback)]
        self._donors: list[Expression] = []
        self.rng = random.Random()

    def start_generation(self, seed: int, donors: Sequence[Expression]) -> None:
        """Seed the random stream. Mutation may copy subtrees from `donors`."""
        self.rng.seed(seed)
        self._donors = list(donors)

    def draw_factor(self) -> Expression | None:
        return self._draw_valid(lambda: self._draw_series(self.rng.choice((0, 1, 1, 1, 1, 2, 2, 2, 3))))

    def mutate_factor(self, factor: Expression) -> Expression | None:
        edits: dict[Edit, float] = {
            self._change_window: 3,
            self._change_operator: 2.5,
            self._apply_operator: 3,
            self._remove_operator: 1,
            lambda _: self._draw_operand(): 2,
        }
        (edit,) = self.rng.choices(list(edits), list(edits.values()))
        return self._draw_valid(lambda: self._edit_subtree(factor, edit), factor)

    def list_pruned_factors(self, factor: Expression) -> list[Expression]:
        """Return the valid factors in which one operator of `factor` is replaced by one of its operands."""
        pruned = dict.fromkeys(map(_strip_monotonic_root, _iterate_pruned(factor)))
        return [other for other in pruned if self._is_valid(other)]

    def _is_valid(self, factor: Expression) -> bool:
        return (
            factor.size <= self._max_size
            and infer_unit(apply_primitive("rank", factor), self._units) is not None
            and factor.lookback <= self._max_lookback
        )

    def _draw_valid(
        self, draw: Callable[[], Expression], parent: Expression | None = None
    ) -> Expression | None:
        """Return the first result of `draw` that is valid after normalization, and is not `parent`."""
        for _ in range(_MAX_ATTEMPTS):
            if (factor := draw()) == parent or not (unit := infer_unit(factor, self._units)):
                continue
            factor = _strip_monotonic_root(factor if unit.is_comparable else self._normalize_series(factor))
            if factor != parent and self._is_valid(factor):
                return factor
        return None

    def _draw_name(self, weights: dict[str, float]) -> str:
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def _apply_windowed(self, name: str, *operands: Expression, window: int | None = None) -> Expression:
        """Apply the operator `name` with `window`, random by default, clipped to its range."""
        window = window or self.rng.choices(self._windows, _WINDOW_WEIGHTS[: len(self._windows)])[0]
        window = max(window, _MIN_WINDOWS.get(name, _MIN_STATISTIC_WINDOW))
        if name in ("ts_rank", "ts_median"):
            window = min(window, _MAX_ORDER_WINDOW)
        return apply_primitive(name, *operands, window=window)

    def _draw_price(self) -> Expression:
        return self._close if self._close and self.rng.random() < 0.3 else self.rng.choice(self._prices)

    def _draw_price_series(self) -> Expression:
        """Return a price, or its change: between two fields of a bar, or since an earlier period."""
        price, reference, choice = self._draw_price(), self._draw_price(), self.rng.random()
        if choice < 0.15:
            return price
        if choice < 0.45 and self._close:
            price, reference = self._close, apply_primitive("delay", self._close, window=1)
        elif choice < 0.6 or price == reference:
            reference = apply_primitive("delay", reference, window=1)
        elif choice < 0.72:
            name = self.rng.choice(("delay", "ts_mean", "ts_min", "ts_max"))
            reference = self._apply_windowed(name, reference)
        return apply_primitive("log", apply_primitive("/", price, reference))

    def _draw_base_series(self) -> Expression:
        weights = [3.0 * bool(self._prices), 1.2 * bool(self._activities), min(len(self._others), 8) / 2]
        (source,) = self.rng.choices(("price", "activity", "other"), weights)
        if source == "price":
            return self._draw_price_series()
        if source == "other":
            return self.rng.choice(self._others)
        activity = self.rng.choice(self._activities)
        if self.rng.random() < 0.6:
            return activity
        return apply_primitive(
            "/", activity, self._apply_windowed(self.rng.choice(("ts_mean", "delay")), activity)
        )

    def _draw_series(self, operator_count: int) -> Expression:
        series = self._draw_base_series()
        for remaining_count in reversed(range(operator_count)):
            is_windowed = not remaining_count and self.rng.random() < 0.7
            series = self._apply_window_operator(series) if is_windowed else self._apply_operator(series)
        return series

    def _draw_operand(self) -> Expression:
        """Return a small random series, or a subtree of a donor."""
        if not self._donors or self.rng.random() < 0.7:
            return self._draw_series(self.rng.random() < 0.4)
        subtree = self.rng.choice(self._donors)
        while (operands := split_root(subtree)[1]) and self.rng.random() < 0.6:
            subtree = self.rng.choice(operands)
        return subtree

    def _normalize_series(self, series: Expression) -> Expression:
        """Divide `series` by a level of the same unit, or compare it with its own history."""
        unit, choice = infer_unit(series, self._units), self.rng.random()
        assert unit is not None
        if choice < 0.5 and unit.exponents == (1, 0) and self._close:
            return apply_primitive("/", series, self._close)
        if choice < 0.5 and unit.exponents == (0, 1):
            return apply_primitive("/", series, self._apply_windowed("ts_mean", self._activities[0]))
        if choice < 0.75 and unit.is_positive:
            return apply_primitive("/", series, self._apply_windowed("ts_mean", series))
        return self._apply_windowed("ts_zscore", series)

    def _edit_subtree(self, factor: Expression, edit: Edit) -> Expression:
        """Apply `edit` to a random subtree of `factor`. The root counts as three nodes."""
        operands = split_root(factor)[1]
        index = self.rng.choices(range(-1, len(operands)), [3, *(operand.size for operand in operands)])[0]
        if index < 0:
            return edit(factor)
        return _replace_operand(factor, index, self._edit_subtree(operands[index], edit))

    def _change_window(self, series: Expression) -> Expression:
        operator, operands = split_root(series)
        if not (isinstance(operator, PanelOperator) and operator.has_window):
            return series
        index = sum(window < operator.window for window in self._windows) + self.rng.choice(
            (-3, -2, -1, 1, 2, 3)
        )
        window = self._windows[min(max(index, 0), len(self._windows) - 1)]
        return self._apply_windowed(operator.name, *operands, window=window)

    def _change_operator(self, series: Expression) -> Expression:
        operator, operands = split_root(series)
        if operator is None:
            return self.rng.choice(
                self._prices if series in self._prices else self._activities + self._others or [series]
            )
        name = self._draw_name(next(names for names in _OPERATOR_CLASSES if operator.name in names))
        if window := getattr(operator, "window", 0):
            return self._apply_windowed(name, *operands, window=window)
        return apply_primitive(name, *operands)

    def _apply_window_operator(self, series: Expression) -> Expression:
        if self.rng.random() < 0.22:
            other = self._draw_operand()
            if self.rng.random() < 0.25:  # A lead-lag relation.
                other = apply_primitive("delay", other, window=1)
            return self._apply_windowed(self._draw_name(_PAIR_OPERATORS), series, other)
        return self._apply_windowed(self._draw_name(_WINDOW_OPERATORS), series)

    def _apply_operator(self, series: Expression) -> Expression:
        choice = self.rng.random()
        if choice < 0.4:
            return self._apply_window_operator(series)
        if choice < 0.58:
            return apply_primitive(self._draw_name(_UNARY_OPERATORS), series)
        if choice < 0.64:
            return apply_primitive(self.rng.choice(("min", "max")), series, make_constant(0))
        operands = self.rng.sample([series, self._draw_operand()], 2)
        return apply_primitive(self._draw_name(_BINARY_OPERATORS), *operands)

    def _remove_operator(self, series: Expression) -> Expression:
        return self.rng.choice(split_root(series)[1] or (series,))
