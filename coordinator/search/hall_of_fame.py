"""The archive of a search's best models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skerry.engine.arrays import Floats
from skerry.islands.individual import Individual, find_pareto_front
from skerry.islands.messages import ValidatedCandidate


@dataclass(frozen=True)
class HallOfFameEntry:
    """`loss` is the training loss. `validation_bytes` holds the floats whose mean is the validation loss."""

    individual: Individual
    loss: float
    validation_bytes: bytes

    @classmethod
    def from_candidate(cls, candidate: ValidatedCandidate) -> HallOfFameEntry:
        """Average the loss parts. For ARC they are negated log scores, so this is the scores' product."""
        individual, loss_parts, validation_parts = candidate
        return cls(individual, float(loss_parts.sum() / len(loss_parts)), validation_parts.tobytes())

    @property
    def validation_parts(self) -> Floats:
        return np.frombuffer(self.validation_bytes)

    @cached_property
    def selection_loss(self) -> float:
        """The validation loss; without validation rows, the training loss."""
        return float(self.validation_parts.mean()) if self.validation_bytes else self.loss


@dataclass(frozen=True)
class HallOfFame:
    """`entries`, by ascending size, are the Pareto fronts of size and training loss, and of size and
    selection score. `ensemble` is the ensemble with the lowest validation loss.
    """

    entries: tuple[HallOfFameEntry, ...] = ()
    ensemble: HallOfFameEntry | None = None

    def add_entries(
        self,
        new_entries: Iterable[HallOfFameEntry],
        compute_selection_scores: Callable[[Sequence[HallOfFameEntry]], list[float]],
    ) -> HallOfFame:
        entries = [*self.entries, *new_entries]
        sizes = [entry.individual.size for entry in entries]
        indices = {
            *find_pareto_front(sizes, [entry.loss for entry in entries]),
            *find_pareto_front(sizes, compute_selection_scores(entries)),
        }
        order = sorted(indices, key=lambda index: (sizes[index], index))
        return replace(self, entries=tuple(entries[index] for index in order))

    def add_ensembles(self, new_ensembles: Iterable[HallOfFameEntry]) -> HallOfFame:
        ensembles = filter(None, (self.ensemble, *new_ensembles))
        return replace(self, ensemble=min(ensembles, key=lambda entry: entry.selection_loss, default=None))

    @property
    def members(self) -> tuple[HallOfFameEntry, ...]:
        return (*self.entries, self.ensemble) if self.ensemble else self.entries

    @cached_property
    def front(self) -> list[HallOfFameEntry]:
        """The Pareto front of size and training loss."""
        sizes = [entry.individual.size for entry in self.entries]
        losses = [entry.loss for entry in self.entries]
        return [self.entries[index] for index in find_pareto_front(sizes, losses)]
