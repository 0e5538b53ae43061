"""The contract of every registered objective."""

import math

import numpy as np
import pytest
from scipy import stats

from skerry import Regressor, SkerryError
from skerry.coordinator.config import SearchSettings, validate_settings
from skerry.engine.objectives.registry import OBJECTIVES
from skerry.engine.panel.panel import Panel


@pytest.fixture
def panel(rng):
    return Panel.from_arrays(np.zeros((1, 120)), rng.normal(size=120), np.arange(120) // 20)


@pytest.mark.parametrize("objective_name", ["arc", "mse", "mae"])
def test_non_finite_candidate_has_infinite_loss(objective_name):
    objective = OBJECTIVES[objective_name](Panel.from_arrays(np.zeros((1, 3)), np.array([1.0, 2, 3])))
    losses = objective.compute_losses(np.array([[1, 2, 3], [1, 2, 6], [np.nan, 2, 3], [1, 2, np.inf]]))
    expected = {"mse": 3, "mae": 1, "arc": -math.log(0.9 + 0.1 / (1 + math.sqrt(4.5)))}[objective_name]
    assert losses.tolist() == pytest.approx([0, expected, np.inf, np.inf])


@pytest.mark.parametrize("objective_name", OBJECTIVES)
@pytest.mark.parametrize("period_count", [1, 8, 11])
@pytest.mark.parametrize("padding", [np.nan, np.inf, 0.0])
def test_padding_is_ignored(rng, objective_name, period_count, padding):
    labels, predictions = np.sort(rng.integers(period_count, size=301)), rng.normal(size=(4, 301))
    predictions[2:] = predictions[2:].round()
    objective = OBJECTIVES[objective_name](
        Panel.from_arrays(np.zeros((1, 301)), rng.normal(size=301), labels)
    )
    padded = np.pad(predictions, [(0, 0), (0, 3)], constant_values=padding)
    assert objective.compute_losses(padded).tolist() == objective.compute_losses(predictions).tolist()


@pytest.mark.parametrize("objective_name", OBJECTIVES)
def test_loss_deviance_and_metric_are_consistent(rng, panel, objective_name):
    objective = OBJECTIVES[objective_name](panel)
    predictions = panel.targets + np.c_[[0, 0.2, 2]] * rng.normal(size=panel.row_count)
    losses = objective.compute_losses(predictions)
    assert losses[0] <= objective.exact_loss < losses[1] < losses[2]
    assert objective.compute_sample_losses(predictions[1]).mean() == pytest.approx(losses[1])
    assert np.all(np.diff([objective.compute_deviance(loss, panel.row_count) for loss in losses]) > 0)
    assert (objective.to_metric(losses[1]) > objective.to_metric(losses[2])) == objective.is_higher_better


@pytest.mark.parametrize(
    ("objective_name", "distribution", "exponent"), [("mse", stats.norm, 0.5), ("mae", stats.laplace, 1)]
)
def test_deviance_difference_matches_likelihood_ratio(rng, panel, objective_name, distribution, exponent):
    objective = OBJECTIVES[objective_name](panel)
    residuals = rng.normal(size=(2, panel.row_count)) * np.c_[[1, 3]]
    losses = objective.compute_losses(panel.targets + residuals)
    expected = -2 * distribution.logpdf(residuals, scale=np.c_[losses**exponent]).sum(axis=1)
    actual = [objective.compute_deviance(loss, panel.row_count) for loss in losses]
    assert np.diff(actual) == pytest.approx(np.diff(expected))


@pytest.mark.parametrize(("objective_name", "expected"), [("mse", 100), ("mae", 10 + 2 * 18)])
def test_working_targets_clip_outliers_except_under_mse(objective_name, expected):
    """The residuals have mean 10 and mean absolute deviation 18."""
    panel = Panel.from_arrays(np.zeros((1, 10)), np.r_[np.zeros(9), 100])
    actual = OBJECTIVES[objective_name].compute_working_targets(panel, lambda: 0.0)
    assert actual.tolist() == [0] * 9 + [expected]


def test_registered_objective_is_accepted_by_settings_and_search(rng, monkeypatch):
    panels = []

    class CustomObjective(OBJECTIVES["mae"]):
        name = "custom"

        def compute_loss_parts(self, predictions):
            panels.append(self.panel)
            return super().compute_loss_parts(predictions)

    with pytest.raises(SkerryError, match="one of arc, mse, mae, not 'custom'"):
        validate_settings(SearchSettings, {"objective": "custom"})
    monkeypatch.setitem(OBJECTIVES, "custom", CustomObjective)
    X = rng.normal(size=(60, 2))
    regressor = Regressor(["mvl"], "custom", generations=2, random_state=0).fit(X, X @ [2, -1])
    assert panels
    np.testing.assert_allclose(regressor.predict(X), X @ [2, -1], atol=1e-6)
