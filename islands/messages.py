"""The messages between the coordinator and the workers that host islands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from skerry.engine.arrays import Floats
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.periods import Periods
from skerry.islands.individual import Individual
from skerry.islands.mining.history import FactorHistory
from skerry.islands.problem import SearchParameters
from skerry.islands.registry import Snapshot
from skerry.islands.settings import IslandSettings


class ArrowPanel(NamedTuple):
    """A panel as Arrow arrays over the same memory. Ray stores them once, and every worker maps them."""

    columns: pa.Array
    targets: pa.Array
    bounds: pa.Array
    has_periods: bool

    @classmethod
    def from_panel(cls, panel: Panel) -> ArrowPanel:
        arrays = (panel.columns.ravel(), panel.targets, panel.periods.bounds)
        columns, targets, bounds = map(pa.array, arrays)
        return cls(columns, targets, bounds, panel.periods.has_labels)

    def to_panel(self) -> Panel:
        columns, targets, bounds = (array.to_numpy() for array in self[:3])
        return Panel(columns.reshape(-1, len(targets)), targets, Periods(bounds, self.has_periods))


class SearchContext(NamedTuple):
    """The data that all workers of one search share.

    The `monitoring` rows are used only for learning curves. `train_validation` is present if an island
    trains on the validation rows too.
    """

    search_id: str
    parameters: SearchParameters
    training: ArrowPanel
    validation: ArrowPanel | None
    monitoring: ArrowPanel | None
    train_validation: ArrowPanel | None = None
    history: FactorHistory | None = None


@dataclass(frozen=True)
class EpochRequest:
    """A request to evolve an island up to `target_generation`, and to report there if `ends_epoch`."""

    island_index: int
    epoch: int
    target_generation: int
    ends_epoch: bool
    work_share: float
    rebuild: tuple[IslandSettings, Snapshot | None] | None  # None if the worker already has the island.
    immigrants: Sequence[Individual]  # Migrants without semantics, which follow those in the payloads.
    emigrant_count: int
    front: Sequence[tuple[int, float]]  # Sizes and losses; a candidate that one dominates is not reported.
    reassigned_islands: Sequence[int] = ()  # Islands that have moved to other workers.


class ValidatedCandidate(NamedTuple):
    """A candidate with the parts of its training loss and of its validation loss."""

    individual: Individual
    loss_parts: Floats
    validation_parts: Floats


@dataclass
class EpochResult:
    """An island's result for the current epoch.

    `history` has a row for each generation: the best and the median loss, and with monitoring rows the best
    individual's MAE and MSE on the training rows and on the monitoring rows.
    """

    accepted: list[bool] = field(default_factory=list)
    history: Floats = field(default_factory=lambda: np.empty((0, 2)))
    seconds: float = 0.0
    candidates: list[ValidatedCandidate] = field(default_factory=list)
    emigrants: list[Individual] = field(default_factory=list)
    snapshot: Snapshot | None = None
