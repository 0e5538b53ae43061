"""The nine baselines of Castelli et al., who name the methods but give none of their settings."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR

from skerry.engine.arrays import Floats

_MAD_TO_STANDARD_DEVIATION = 1.4826
_MAX_INLIER_DEVIATIONS = 2.5


class LeastMedianOfSquares(BaseEstimator):  # type: ignore[misc]
    """Rousseeuw's robust regression: the best of `subset_count` exact fits, refitted on its inliers."""

    def __init__(self, subset_count: int = 500, random_state: int | None = None) -> None:
        self.subset_count, self.random_state = subset_count, random_state

    def fit(self, X: Floats, y: Floats) -> Self:
        rng, design = np.random.default_rng(self.random_state), np.column_stack([np.ones(len(X)), X])
        row_count, column_count = design.shape

        def fit_random_subset() -> Floats:
            subset = rng.choice(row_count, min(column_count, row_count), replace=False)
            return np.asarray((y - design @ np.linalg.lstsq(design[subset], y[subset])[0]) ** 2)

        squared_residuals = min((fit_random_subset() for _ in range(self.subset_count)), key=np.median)
        small_sample_factor = 1 + 5 / max(row_count - column_count, 1)
        scale = _MAD_TO_STANDARD_DEVIATION * small_sample_factor * np.sqrt(np.median(squared_residuals))
        inliers = np.sqrt(squared_residuals) <= _MAX_INLIER_DEVIATIONS * scale
        self.regression_ = LinearRegression().fit(X[inliers], y[inliers])
        return self

    def predict(self, X: Floats) -> Any:
        return self.regression_.predict(X)


class RbfNetwork(BaseEstimator):  # type: ignore[misc]
    """Gaussians at k-means centers and a linear layer. The width is the mean distance to the centers."""

    def __init__(self, center_count: int = 20, random_state: int | None = None) -> None:
        self.center_count, self.random_state = center_count, random_state

    def fit(self, X: Floats, y: Floats) -> Self:
        self.k_means_ = KMeans(min(self.center_count, len(X) // 2), random_state=self.random_state).fit(X)
        self.width_ = self.k_means_.transform(X).mean() or 1.0
        self.output_layer_ = Ridge(1e-6).fit(self._compute_activations(X), y)
        return self

    def predict(self, X: Floats) -> Any:
        return self.output_layer_.predict(self._compute_activations(X))

    def _compute_activations(self, X: Floats) -> Any:
        return np.exp(-0.5 * (self.k_means_.transform(X) / self.width_) ** 2)


class BestIsotonic(BaseEstimator):  # type: ignore[misc]
    """The single-feature isotonic regression, in either direction, with the least squared error."""

    def fit(self, X: Floats, y: Floats) -> Self:
        fits = (
            (index, IsotonicRegression(increasing=increasing, out_of_bounds="clip").fit(X[:, index], y))
            for index in range(X.shape[1])
            for increasing in (True, False)
        )
        self.feature_index_, self.regression_ = min(
            fits, key=lambda fit: np.var(fit[1].predict(X[:, fit[0]]) - y)
        )
        return self

    def predict(self, X: Floats) -> Any:
        return self.regression_.predict(X[:, self.feature_index_])


def _make_scaled_pipeline(regressor: Any, scaler: Any = StandardScaler) -> Any:
    return make_pipeline(
        scaler(), TransformedTargetRegressor(regressor, transformer=StandardScaler(), check_inverse=False)
    )


def _make_svm(degree: int) -> Any:
    svm = SVR(kernel="poly", degree=degree, gamma=1.0, coef0=1.0, epsilon=0.01, max_iter=2_000_000)
    return _make_scaled_pipeline(svm, MinMaxScaler)


BASELINES: dict[str, Callable[[], Any]] = {
    "linear": lambda: make_pipeline(StandardScaler(), LinearRegression()),
    "lms": lambda: make_pipeline(StandardScaler(), LeastMedianOfSquares()),
    "rbf": lambda: make_pipeline(StandardScaler(), RbfNetwork()),
    "isotonic": BestIsotonic,
    "neural": lambda: _make_scaled_pipeline(
        MLPRegressor(hidden_layer_sizes=(10,), activation="tanh", solver="lbfgs")
    ),
    **{f"svm{degree}": partial(_make_svm, degree) for degree in (2, 3, 4, 5)},
}
