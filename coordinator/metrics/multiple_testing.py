"""Corrections of p-values for the number of tests."""

import numpy as np

from skerry.engine.arrays import Floats


def adjust_bonferroni(p_values: Floats) -> Floats:
    return np.minimum(p_values * len(p_values), 1)


def adjust_holm(p_values: Floats) -> Floats:
    """Return `p_values` with Holm's step-down correction."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)
