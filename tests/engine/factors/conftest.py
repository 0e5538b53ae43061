import numpy as np
import pandas as pd
import pytest

from skerry.engine.factors.evaluator import evaluate_factors
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.language.dialects import get_dialect
from skerry.engine.language.parser import index_columns, parse_factor


class RaggedPanel:
    """Shuffled rows with ties, gaps, late listings, constant runs and NaN, and their wide tables."""

    def __init__(self, seed, period_count=70, entity_count=21):
        rng, shape = np.random.default_rng(seed), (period_count, entity_count)
        is_present = (rng.random(shape) > 0.02) & (
            np.arange(period_count)[:, None] >= rng.integers(-30, 20, entity_count)
        )
        is_present[:, 0] = True
        close = (50 + rng.normal(size=shape).cumsum(axis=0)).round(0)
        close[20:35, 1] = 40.1
        grids = {
            "close": close,
            "volume": rng.lognormal(10, 1, shape),
            "sector": rng.integers(4, size=shape) * 10.5,
        }
        for grid in grids.values():
            grid[rng.random(shape) < 0.01] = np.nan
        self.wide = {name: pd.DataFrame(np.where(is_present, grid, np.nan)) for name, grid in grids.items()}
        self.cells = tuple(rng.permutation(np.argwhere(is_present)).T)

    def parse_formula(self, formula, dialect=None):
        return parse_factor(
            formula, list(self.wide), index_columns(list(self.wide), True), get_dialect(dialect)
        )

    def get_inputs(self):
        return np.array([self.get_rows(table) for table in self.wide.values()]), GridLayout.from_indices(
            *self.cells
        )

    def evaluate_formula(self, formula, dialect=None):
        return evaluate_factors([self.parse_formula(formula, dialect)], *self.get_inputs())[0]

    def get_rows(self, table):
        values = np.asarray(table, float)[self.cells]
        return np.where(np.isfinite(values), values, np.nan)


@pytest.fixture
def make_panel():
    return RaggedPanel
