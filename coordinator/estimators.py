"""scikit-learn's interface: `Regressor` and `Ranker`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.config import AlgorithmConfig, validate_settings
from skerry.coordinator.data.conversion import convert_table, convert_target, from_arrays, group_periods
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.outliers import move_rare_events_to_training
from skerry.coordinator.search.plan import make_plan
from skerry.coordinator.search.result import FrontPoint, SearchResult
from skerry.engine.arrays import Array, Floats
from skerry.engine.errors import SkerryError
from skerry.engine.objectives.arc.objective import arc_fitness
from skerry.islands.warmup import log_pending_compilation, warm_up

_SEARCH_KEYS = [
    "objective",
    "population",
    "generations",
    "seconds",
    "evaluations",
    "max_size",
    "primitives",
    "refit",
]


@contextmanager
def _convert_value_error(prefix: str) -> Iterator[None]:
    """Reraise a ValueError as a SkerryError whose message starts with `prefix`."""
    try:
        yield
    except ValueError as error:
        raise SkerryError(f"{prefix}{error}") from None


def _derive_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if not isinstance(random_state, Integral):
        return int(check_random_state(random_state).randint(2**31))
    if int(random_state) < 0:
        raise ValueError(f"a seed must be at least 0, not {random_state}")
    return int(random_state)


def _convert_targets(y: ArrayLike) -> Floats:
    values = convert_target(y)
    with _convert_value_error("y must be one column of numbers: "):
        targets: Floats = column_or_1d(values, warn=True)
    return targets


def _count_workers(n_jobs: Any) -> int | None:
    """Return the worker count for scikit-learn's `n_jobs`. None means all CPUs, a running cluster's too."""
    if not isinstance(job_count := 1 if n_jobs is None else n_jobs, Integral) or not job_count:
        raise SkerryError(
            f"n_jobs must be a number of CPUs, -1 for all or -2 for all but one, not {job_count!r}"
        )
    if int(job_count) >= -1:
        return None if int(job_count) == -1 else int(job_count)
    from skerry.coordinator.cluster.ray_backend.local import count_usable_cores

    return max(1, count_usable_cores() + 1 + int(job_count))


class _BaseSymbolicEstimator(BaseEstimator):  # type: ignore[misc]
    def _store_parameters(self, parameters: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in parameters.items() if name != "self"})

    def _fit(
        self, X: Any, y: ArrayLike, periods: ArrayLike | None, horizon: int, entities: ArrayLike | None = None
    ) -> Self:
        if y is None:
            raise SkerryError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        table = self._validate_features(X, reset=True)
        targets = _convert_targets(y)
        if np.isinf(targets).any() or np.isnan(targets).all():
            raise SkerryError("y contains infinity, or only NaN")
        dataset = from_arrays(table, targets, periods, entities)
        if len(targets) == 1:
            raise SkerryError("too few rows: 1 sample is not enough to fit a formula")
        keys = {key: getattr(self, key) for key in _SEARCH_KEYS} | {"formulas": self.formulas or ()}
        keys |= {"panel_operators": entities is not None, "max_factors": getattr(self, "max_factors", None)}
        config = validate_settings(
            AlgorithmConfig, {"search": keys, "migration": self.migration or {}, "islands": self.islands}
        )
        if not (self.callback is None or callable(self.callback)):
            raise SkerryError(f"callback must be a function, not {self.callback!r}")
        worker_count = _count_workers(self.n_jobs)
        with _convert_value_error("random_state: "):
            seed = _derive_seed(self.random_state)
        split_settings = validate_settings(
            SplitSettings, {"test": 0, "validation": self.validation, "horizon": horizon}
        )
        split = split_rows(dataset, split_settings, seed)
        if self.refit and config.islands is None and dataset.periods is None:
            split = move_rare_events_to_training(dataset, split)
        plan = make_plan(config, dataset, split, seed)
        latest_result: SearchResult | None = None

        def record_epoch(result: SearchResult) -> Any:
            nonlocal latest_result
            latest_result = result
            return self.callback(result) if self.callback else None

        log_pending_compilation(plan.kinds)
        with open_pool(worker_count, inline=worker_count == 1, prepare=partial(warm_up, plan.kinds)) as pool:
            try:
                self._store_results(run_search(plan, dataset, split, pool, callback=record_epoch))
            except KeyboardInterrupt:
                if latest_result:
                    self._store_results(latest_result)
                raise
        return self

    def _store_results(self, result: SearchResult) -> None:
        self.model_ = result.model
        for cached_name in ("front_", "history_"):
            self.__dict__.pop(cached_name, None)
        self._search_result, self.generations_ = result, result.generations
        self.outliers_ = np.flatnonzero(
            np.isin(result.training_data.dataset.input_rows, result.state.outliers)
        )

    @cached_property
    def front_(self) -> list[FrontPoint]:
        """The models on the Pareto front of size and fitness."""
        check_is_fitted(self)
        return self._search_result.front

    @cached_property
    def history_(self) -> pd.DataFrame:
        """A row for each island and generation."""
        check_is_fitted(self)
        return self._search_result.history

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle: the results, without the training data and the populations."""
        state = dict(super().__getstate__())
        if result := state.pop("_search_result", None):
            state |= {"front_": result.front, "history_": result.history}
        return state

    def _validate_features(self, X: Any, reset: bool) -> Any:
        """Apply scikit-learn's checks. A table is matched by name, so its columns may come in any order."""
        X = convert_table(X)
        if not isinstance(X, pd.DataFrame):
            with _convert_value_error("X: "):
                return validate_data(self, X, reset=reset, ensure_all_finite=False, dtype=np.float64)
        if reset:
            has_names = all(isinstance(name, str) for name in X)
            with _convert_value_error("X: "):
                validate_data(self, X if has_names else np.empty((0, X.shape[1])), skip_check_array=True)
        if missing := [name for name in getattr(self, "feature_names_in_", ()) if name not in X]:
            raise SkerryError(f"X lacks columns that were there at fit: {', '.join(map(repr, missing))}")
        return X

    def predict(self, X: Any, periods: ArrayLike | None = None, entities: ArrayLike | None = None) -> Floats:
        check_is_fitted(self)
        return self.model_.predict(self._validate_features(X, reset=False), periods, entities)

    def _predict_labeled_rows(
        self, X: Any, y: ArrayLike, periods: ArrayLike | None, entities: ArrayLike | None = None
    ) -> tuple[Floats, Floats, Array]:
        """Return the predictions, the targets and the mask of the rows where `y` is not missing."""
        predictions, targets = self.predict(X, periods, entities), _convert_targets(y)
        if len(targets) != len(predictions):
            raise SkerryError(f"X has {len(predictions)} rows, but y has {len(targets)}")
        if not (has_target := ~np.isnan(targets)).any():
            raise SkerryError("y is missing in every row, so there is no row to evaluate")
        return predictions[has_target], targets[has_target], has_target

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.target_tags.required = True, True
        tags.non_deterministic = self.seconds is not None
        return tags


class Regressor(RegressorMixin, _BaseSymbolicEstimator):  # type: ignore[misc]
    """Finds a formula that predicts y. With no budget, it stops when validation stops improving.

    After `fit`: `model_` is the champion, `front_` the front of size against fitness, and `history_` has a
    row for each island and generation. The parameters are described in docs/python.md.
    """

    def __init__(
        self,
        islands: Sequence[str | dict[str, Any]] | None = None,
        objective: str = "mse",
        population: int | None = None,
        generations: int | None = None,
        seconds: float | None = None,
        max_size: int | None = None,
        validation: float = 0.2,
        n_jobs: int = 1,
        random_state: Any = None,
        *,
        evaluations: int | None = None,
        primitives: Sequence[str] | None = None,
        formulas: Sequence[str] | None = None,
        migration: dict[str, Any] | None = None,
        refit: bool = True,
        callback: Callable[[SearchResult], Any] | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: ArrayLike, *, periods: ArrayLike | None = None) -> Self:
        """Search for a formula, validating on the last `periods`, or without them on random rows."""
        return self._fit(X, y, periods, horizon=1)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        periods: ArrayLike | None = None,
    ) -> float:
        """Return R squared on the rows where `y` is not missing."""
        predictions, targets, has_target = self._predict_labeled_rows(X, y, periods)
        if sample_weight is not None and np.shape(sample_weight) != has_target.shape:
            raise SkerryError(
                f"X has {len(has_target)} rows, but sample_weight has the shape {np.shape(sample_weight)}"
            )
        weights = None if sample_weight is None else np.asarray(sample_weight)[has_target]
        return float(r2_score(targets, predictions, sample_weight=weights))


class Ranker(_BaseSymbolicEstimator):
    """Finds a formula that orders each period's rows. `horizon` is how many periods y looks ahead."""

    def __init__(
        self,
        islands: Sequence[str | dict[str, Any]] | None = None,
        objective: str = "arc",
        population: int | None = None,
        generations: int | None = None,
        seconds: float | None = None,
        max_size: int | None = None,
        validation: float = 0.2,
        n_jobs: int = 1,
        random_state: Any = None,
        horizon: int = 1,
        *,
        evaluations: int | None = None,
        primitives: Sequence[str] | None = None,
        formulas: Sequence[str] | None = None,
        migration: dict[str, Any] | None = None,
        refit: bool = True,
        callback: Callable[[SearchResult], Any] | None = None,
        max_factors: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self, X: Any, y: ArrayLike, periods: ArrayLike | None = None, entities: ArrayLike | None = None
    ) -> Self:
        """Search for a formula. With `entities`, mine factors from the raw series in `X`."""
        return self._fit(X, y, periods, self.horizon, entities)

    def score(
        self, X: Any, y: ArrayLike, periods: ArrayLike | None = None, entities: ArrayLike | None = None
    ) -> float:
        """Return the geometric mean of the periods' ARC scores, on the rows where `y` is not missing."""
        predictions, targets, has_target = self._predict_labeled_rows(X, y, periods, entities)
        groups = None if periods is None else group_periods(periods, len(has_target))[has_target]
        return float(arc_fitness(predictions, targets, groups).geometric_mean)
