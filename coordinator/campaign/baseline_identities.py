"""The constants that identify the built-in baselines in the keys of stored runs.

They are part of the storage format. The strings name the classes and parameters of release 0.1.0, but are
never imported or passed to a constructor: DO NOT UPDATE THEM when code is moved or renamed. Change a
baseline's entry only when its results change, which makes campaigns repeat its runs.
"""

from typing import Any

type Identity = tuple[str, dict[str, Any]]

_STANDARD_SCALER: Identity = (
    "sklearn.preprocessing._data.StandardScaler",
    {"copy": True, "with_mean": True, "with_std": True},
)
_MIN_MAX_SCALER: Identity = (
    "sklearn.preprocessing._data.MinMaxScaler",
    {"clip": False, "copy": True, "feature_range": [0, 1]},
)
_LINEAR: Identity = (
    "sklearn.linear_model._base.LinearRegression",
    {"copy_X": True, "fit_intercept": True, "n_jobs": None, "positive": False, "tol": 1e-06},
)
_LMS: Identity = (
    "skerry.coordinator.campaign.baselines.LeastMedianOfSquares",
    {"random_state": None, "subsets": 500},
)
_RBF: Identity = ("skerry.coordinator.campaign.baselines.RbfNetwork", {"centres": 20, "random_state": None})
_NEURAL: Identity = (
    "sklearn.neural_network._multilayer_perceptron.MLPRegressor",
    {"activation": "tanh", "alpha": 0.0001, "batch_size": "auto", "beta_1": 0.9, "beta_2": 0.999}
    | {"early_stopping": False, "epsilon": 1e-08, "hidden_layer_sizes": [10], "learning_rate": "constant"}
    | {"learning_rate_init": 0.001, "loss": "squared_error", "max_fun": 15000, "max_iter": 200}
    | {"momentum": 0.9, "n_iter_no_change": 10, "nesterovs_momentum": True, "power_t": 0.5}
    | {"random_state": None, "shuffle": True, "solver": "lbfgs", "tol": 0.0001, "validation_fraction": 0.1}
    | {"verbose": False, "warm_start": False},
)


def _describe_pipeline(*steps: tuple[str, Identity]) -> Identity:
    parameters = {"memory": None, "steps": steps, "transform_input": ["X_val"], "verbose": False}
    return "sklearn.pipeline.Pipeline", parameters


def _describe_scaled_target(regressor: Identity) -> tuple[str, Identity]:
    parameters = {"check_inverse": False, "func": None, "inverse_func": None}
    return "transformedtargetregressor", (
        "sklearn.compose._target.TransformedTargetRegressor",
        parameters | {"regressor": regressor, "transformer": _STANDARD_SCALER},
    )


def _describe_svm(degree: int) -> Identity:
    regressor: Identity = (
        "sklearn.svm._classes.SVR",
        {"C": 1.0, "cache_size": 200, "coef0": 1.0, "degree": degree, "epsilon": 0.01, "gamma": 1.0}
        | {"kernel": "poly", "max_iter": 2000000, "shrinking": True, "tol": 0.001, "verbose": False},
    )
    return _describe_pipeline(("minmaxscaler", _MIN_MAX_SCALER), _describe_scaled_target(regressor))


BASELINE_IDENTITIES: dict[str, Identity] = {
    "linear": _describe_pipeline(("standardscaler", _STANDARD_SCALER), ("linearregression", _LINEAR)),
    "lms": _describe_pipeline(("standardscaler", _STANDARD_SCALER), ("leastmedianofsquares", _LMS)),
    "rbf": _describe_pipeline(("standardscaler", _STANDARD_SCALER), ("rbfnetwork", _RBF)),
    "isotonic": ("skerry.coordinator.campaign.baselines.BestIsotonic", {}),
    "neural": _describe_pipeline(("standardscaler", _STANDARD_SCALER), _describe_scaled_target(_NEURAL)),
    **{f"svm{degree}": _describe_svm(degree) for degree in (2, 3, 4, 5)},
}
