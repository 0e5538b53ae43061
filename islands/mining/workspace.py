"""The caches and constants that the factor islands on one worker share."""

import numpy as np

from skerry.engine.arrays import Floats, Ints
from skerry.engine.jit.simd import LANE_COUNT
from skerry.islands.hyperparameters import MiningSettings
from skerry.islands.mining.grid_cache import GridCache
from skerry.islands.mining.history import FactorHistory, find_earlier_rows

FULL_SLOT_COUNT = 18  # A factor of the largest size has at most 15 pending operands.
_SAMPLE_SLOT_COUNT = 64
_TYPICAL_IC = 0.05


def compute_turnover_penalty(cost: float, targets: Floats) -> float:
    """Return the weight of squared rank changes that prices `cost`, which is in the unit of `targets`.

    It equates the two losses for quintile portfolios of a signal with a typical IC and autocorrelation.
    """
    return cost / (_TYPICAL_IC * float(targets.std())) if cost and targets.std() else 0.0


class MiningWorkspace:
    """`targets` are those of the scored rows of `history`, and `cost` that of one trade in their unit."""

    def __init__(self, history: FactorHistory, targets: Floats, cost: float, tuning: MiningSettings) -> None:
        self.history, (period_count, width) = history, history.shape
        cells, working_targets = history.scored_cells.to_numpy(), history.working_targets.to_numpy()
        self.turnover_penalty = compute_turnover_penalty(cost, targets)
        self.earlier_rows = find_earlier_rows(cells, history.holding_lag * width)
        self.target_scale = float(targets @ working_targets) / (float(working_targets @ working_targets) or 1)
        self._row_counts = np.bincount(cells % width, minlength=width)
        sample_width = max(tuning.min_sample_entities, tuning.sample_cells // period_count)
        self._sample_width = min(width, LANE_COUNT * (sample_width // LANE_COUNT | 1))
        self.sample_cache = GridCache(history, self._sample_width, _SAMPLE_SLOT_COUNT)
        self.full_cache = GridCache(history, width, FULL_SLOT_COUNT)

    def sample_entities(self, rng: np.random.Generator) -> Ints:
        """Draw entities without replacement, with probabilities in proportion to their scored rows."""
        keys = self._row_counts / rng.exponential(size=len(self._row_counts))
        return np.sort(np.argsort(-keys, kind="stable")[: self._sample_width])
