import numpy as np
import pytest

from skerry.engine.factors.rank_codes import RANK_VARIANCE
from skerry.islands.mining.history import find_earlier_rows
from skerry.islands.mining.regression import RankRegression


@pytest.mark.parametrize("turnover_penalty", [0.0, 0.7])
def test_weights_equal_augmented_least_squares(turnover_penalty):
    rng = np.random.default_rng(0)
    cells = np.flatnonzero(rng.random(400) < 0.8)
    ranks, targets = rng.integers(-127, 128, (4, len(cells))).astype(np.int8), rng.normal(size=len(cells))
    regression = RankRegression(targets, 0.1, turnover_penalty, find_earlier_rows(cells, 16))
    for term in ranks:
        regression.add_term(term)
    regression.remove_term(1)
    design, rows = np.delete(ranks, 1, 0).T.astype(float), {cell: row for row, cell in enumerate(cells)}
    changes = np.array(
        [design[row] - design[rows[cell - 16]] for cell, row in rows.items() if cell - 16 in rows]
    )
    ridge = np.sqrt(0.1 * RANK_VARIANCE * len(cells)) * np.eye(3)
    augmented = np.vstack([design, np.sqrt(turnover_penalty) * changes, ridge])
    expected = np.linalg.lstsq(augmented, np.r_[targets, np.zeros(len(changes) + 3)])[0]
    np.testing.assert_allclose(regression.solve_weights(), expected, rtol=1e-9)
