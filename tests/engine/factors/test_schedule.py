import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from skerry.engine.factors.evaluator import evaluate_factors, iterate_factor_grids
from skerry.engine.factors.schedule import build_schedule
from skerry.engine.panel_operators.registry import PanelOperator


def test_common_subexpression_is_computed_once(make_panel):
    panel = make_panel(0)
    formulas = ["rank(ts_std(close, 5))", "ts_std(close, 5)/ts_std(close, 6)", "-rank(ts_std(close, 5))"]
    actions = [step.action for step in build_schedule([*map(panel.parse_formula, formulas)]).steps]
    computed = [(action.name, action.window) for action in actions if isinstance(action, PanelOperator)]
    assert computed == [("ts_std", 5), ("rank", 0), ("ts_std", 6)]


def test_grid_count_does_not_grow_with_intermediate_results(make_panel):
    panel = make_panel(0)
    terms = [f"rank(delta(ts_mean(close, {window}), 1))" for window in range(2, 500)]
    assert build_schedule([*map(panel.parse_formula, terms)]).slot_count <= 3
    assert build_schedule([panel.parse_formula(" + ".join(terms))]).slot_count <= 12


def test_long_sum_equals_the_sum_of_its_terms(make_panel):
    panel = make_panel(1)
    terms = [f"ts_mean(close, {window})*{window}" for window in range(1, 30)]
    assert_allclose(panel.evaluate_formula(" + ".join(terms)), sum(map(panel.evaluate_formula, terms)))


def test_small_workspace_recomputes_with_equal_results(make_panel):
    panel = make_panel(2)
    formulas = [f"{name}(ts_max(close, {window}))" for name in ("rank", "zscore") for window in range(2, 40)]
    factors = [*map(panel.parse_formula, [*formulas, "close", "close", "2"])]
    (columns, layout), addresses = panel.get_inputs(), set()
    actual = np.full((len(factors), len(layout.cells)), -1.0)
    for index, grid in iterate_factor_grids(factors, columns, layout, workspace_bytes=0):
        layout.gather_rows(grid, actual[index])
        addresses.add(grid.ctypes.data)
    assert len(addresses) <= 16 < build_schedule(factors).slot_count
    assert_array_equal(actual, [evaluate_factors([factor], columns, layout)[0] for factor in factors])
