"""The choice of the pool's size and of its combiner, on the validation rows."""

from typing import NamedTuple

import numpy as np

from skerry.coordinator.metrics.mean_tests import run_cosine_test
from skerry.coordinator.mining.fitter import CombinerFitter
from skerry.coordinator.mining.nonlinear import NONLINEAR_COMBINERS
from skerry.engine.arrays import Floats
from skerry.engine.objectives.arc.objective import ArcObjective
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.period_statistics import correlate_ranks

_SMALLER_POOL_P_VALUE = 0.01  # A smaller pool than the largest must be significantly better.
_NONLINEAR_P_VALUE = 0.1
_MIN_NONLINEAR_IC_RATIO = 0.99


class CombinerScore(NamedTuple):
    """A competitor's mean IC and ARC fitness on the validation rows, when fitted on the training rows."""

    combiner: str
    factors: int
    ic: float
    fitness: float


class Competition:
    """Fits on the first `training_count` periods of `fitter`, and compares on the others."""

    def __init__(self, fitter: CombinerFitter, training_count: int) -> None:
        self._fitter, self._equations, panel = (
            fitter,
            fitter.build_equations(training_count),
            fitter.scored.panel,
        )
        self._training_rows = int(panel.periods.bounds[training_count])
        periods = panel.periods.slice_rows(self._training_rows, panel.row_count)
        self._objective = ArcObjective(
            Panel(panel.columns[:, self._training_rows :], panel.targets[self._training_rows :], periods)
        )

    def choose_model(self, max_count: int) -> tuple[list[int] | None, str, list[CombinerScore]]:
        """Return the factors if a smaller pool wins, the combiner, and the scores of all competitors."""
        fitter = self._fitter
        largest = fitter.select_factors(self._equations, max_count)
        pools = [
            largest,
            *(largest[: 2**power] for power in range((len(largest) - 1).bit_length())),
        ]
        predictions = [fitter.fit_linear(self._equations, pool)[1] for pool in pools]
        ics = [self._compute_ics(values) for values in predictions]
        winners = [
            index
            for index in range(1, len(pools))
            if self._test_gain(ics[index] - ics[0]) < _SMALLER_POOL_P_VALUE
        ]
        best = max(winners, key=lambda index: ics[index].mean(), default=0)
        scores = [
            self._score_predictions("mvl", len(pool), values)
            for pool, values in zip(pools, predictions, strict=True)
        ]
        champion = linear = scores[best]
        linear_log_scores = self._compute_log_scores(predictions[best])
        for name in NONLINEAR_COMBINERS:
            values = (
                predictions[best]
                + fitter.fit_nonlinear(name, pools[best], predictions[best], self._training_rows)[1]
            )
            scores.append(score := self._score_predictions(name, linear.factors, values))
            is_significant = (
                self._test_gain(self._compute_log_scores(values) - linear_log_scores) < _NONLINEAR_P_VALUE
            )
            if (
                is_significant
                and score.ic >= _MIN_NONLINEAR_IC_RATIO * linear.ic > 0
                and score.fitness > champion.fitness
            ):
                champion = score
        return pools[best] if best else None, champion.combiner, scores

    def _compute_ics(self, predictions: Floats) -> Floats:
        """Return each validation period's correlation with the ranked target, discounted for turnover."""
        scored, start = self._fitter.scored, self._training_rows
        ics = np.nan_to_num(
            correlate_ranks(
                predictions[start:], scored.working_targets[start:], self._objective.panel.periods.bounds
            )
        )
        if penalty := self._fitter.turnover_penalty:
            changes = predictions[start:] - predictions[scored.earlier_rows[start:]]
            ics /= np.sqrt(1 + penalty * changes.var() / (predictions[start:].var() or 1))
        return ics

    def _test_gain(self, gains: Floats) -> float:
        """Return the p-value that the validation periods' `gains` have a positive mean."""
        with np.errstate(all="ignore"):
            return run_cosine_test(gains, self._fitter.scored.holding_lag).p_value

    def _compute_log_scores(self, predictions: Floats) -> Floats:
        """Return the logarithm of each validation period's ARC score."""
        scale = self._fitter.compute_target_scale(predictions, self._training_rows)
        return -self._objective.compute_sample_losses(predictions[self._training_rows :] * scale)

    def _score_predictions(self, combiner: str, factor_count: int, predictions: Floats) -> CombinerScore:
        ic, log_fitness = self._compute_ics(predictions).mean(), self._compute_log_scores(predictions).mean()
        return CombinerScore(combiner, factor_count, float(ic), float(np.exp(log_fitness)))
