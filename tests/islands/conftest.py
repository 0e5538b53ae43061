import numpy as np
import pytest

from skerry.engine.panel.panel import Panel
from skerry.islands.problem import Problem, SearchParameters
from skerry.islands.registry import create_island, make_island_settings


@pytest.fixture
def make_problem():
    """Return a function that creates a problem with twelve periods of a noisy, non-linear target."""

    def create(objective_name="mse", row_count=240, **parameters):
        rng = np.random.default_rng(5)
        x = rng.normal(size=(4, row_count))
        y = x[0] * x[1] + abs(x[2]) + 0.2 * rng.normal(size=row_count)
        return Problem(
            Panel.from_arrays(x, y, np.arange(row_count) * 12 // row_count),
            SearchParameters(3, objective_name, **parameters),
        )

    return create


@pytest.fixture
def make_island():
    def create(problem, kind, snapshot=None, index=0, **keys):
        settings = make_island_settings(kind, **{"population": 12} | keys)
        return create_island(problem, settings, index, snapshot)

    return create
