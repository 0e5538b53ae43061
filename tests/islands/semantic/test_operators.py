import numpy as np
import pytest

from skerry.islands.semantic.operators import fit_local_search


@pytest.mark.parametrize("case", ["general", "constant parent", "zero block", "collinear"])
def test_local_search_matches_least_squares(case):
    parent, first, second, targets = np.random.default_rng(1).normal(size=(4, 50))
    parent = {"constant parent": np.full(50, 3.0), "collinear": 2 * (first - second) + 1}.get(case, parent)
    second = first if case == "zero block" else second
    design = np.column_stack([np.ones(50), parent, (first - second) / 2])
    actual = design @ fit_local_search(parent, first, second, targets, np.array([0, 50]))
    np.testing.assert_allclose(actual, design @ np.linalg.lstsq(design, targets)[0], atol=1e-9)


def test_grouped_local_search_is_invariant_to_group_offsets():
    parent, first, second, targets = np.random.default_rng(2).normal(size=(4, 40))
    group_bounds, shifted_targets = np.array([0, 15, 40]), targets + np.repeat([5, -3], [15, 25])
    np.testing.assert_allclose(
        fit_local_search(parent, first, second, shifted_targets, group_bounds)[1:],
        fit_local_search(parent, first, second, targets, group_bounds)[1:],
    )
