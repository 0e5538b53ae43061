"""The state of a search between two epochs, which is the content of a checkpoint."""

from dataclasses import dataclass
from typing import NamedTuple

from skerry.coordinator.search.hall_of_fame import HallOfFame
from skerry.islands.individual import Individual
from skerry.islands.registry import Snapshot

HALL_OF_FAME_SOURCE = -1
"""The source index of a migrant from the hall of fame."""


class MigrationRecord(NamedTuple):
    """One migrant's arrival at the start of an epoch."""

    epoch: int
    source: int
    target: int
    accepted: bool
    size: int
    loss: float


@dataclass(frozen=True)
class SearchState:
    """Holds models and no semantics, so its size is independent of the row count."""

    snapshots: tuple[Snapshot | None, ...]
    emigrants: tuple[tuple[Individual, ...], ...]
    work_shares: tuple[float, ...]
    hall_of_fame: HallOfFame
    generation: int = 0
    improvement_generation: int = 0  # The generation that reached `best_validation_loss`.
    best_validation_loss: float | None = None
    seconds: float = 0.0
    history: tuple[bytes, ...] = ()  # For each epoch, floats of shape (generations, islands, metrics).
    migrations: tuple[tuple[MigrationRecord, ...], ...] = ()
    auxiliary_kinds: tuple[str, ...] = ()  # Those of the plan that the search began with.
    refit_individuals: tuple[Individual, ...] = ()  # The latest models fitted on the validation rows too.
    outliers: tuple[int, ...] = ()  # The dataset rows that the search excludes.

    @property
    def epoch(self) -> int:
        """The number of finished epochs."""
        return len(self.history)
