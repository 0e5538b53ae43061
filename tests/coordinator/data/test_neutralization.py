import numpy as np

from skerry.coordinator.data.neutralization import neutralize_values


def test_residuals_equal_least_squares_in_each_period():
    rng, bounds = np.random.default_rng(0), np.array([0, 40, 90])
    values, exposures, groups = rng.normal(size=(2, 90)), rng.normal(size=(3, 90)), rng.integers(3, size=90)
    actual = neutralize_values(values, bounds, exposures, [groups.astype(float)])
    for rows in (slice(0, 40), slice(40, 90)):
        design = np.column_stack([exposures[:, rows].T, np.eye(3)[groups[rows]]])
        expected = values[:, rows].T - design @ np.linalg.lstsq(design, values[:, rows].T)[0]
        np.testing.assert_allclose(actual[:, rows], expected.T, atol=1e-10)


def test_more_exposures_than_rows_leave_a_residual():
    rng = np.random.default_rng(0)
    assert (
        neutralize_values(rng.normal(size=(1, 30)), np.array([0, 30]), rng.normal(size=(50, 30))).std() > 0.5
    )
