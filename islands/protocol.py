"""The interface of every island kind."""

from collections.abc import Sequence
from typing import Any, Protocol

from skerry.engine.arrays import Array, Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.panel.panel import Panel
from skerry.islands.individual import Candidate, Individual, Migrant

MAX_MIGRANT_SHARE = 0.25
"""The largest fraction of a population that the migrants of one epoch can replace."""


class Island(Protocol):
    """One population, constructed from `(problem, settings, index, snapshot or None)`.

    Random streams are keyed by seed, island index and generation, and semantics are a function of the models.
    An island that is restored from a snapshot therefore continues exactly as the original does.
    """

    generation: int

    def accept_migrants(self, migrants: Sequence[Migrant], /) -> list[bool]:
        """Return, for each of `migrants`, whether it replaced a member."""

    def run_generations(self, generation_count: int, work_share: float, /) -> Floats:
        """Evolve, and return each generation's best and median loss (generation_count, 2).

        `work_share` scales the work of a generation; at 0 the population does not change.
        """

    def get_elites(self, count: int, /) -> list[tuple[Individual, Floats]]:
        """Return the `count` best distinct individuals, with their semantics."""

    def evaluate_terms(self, terms: Sequence[Expression], /) -> Sequence[Array]:
        """Return the semantics of `terms`, from a cache if the island has one."""

    def get_candidates(self) -> list[Candidate]:
        """Return this epoch's candidates for the archive of the island's kind."""

    def predict_generation_best(self, panel: Panel, /) -> Floats:
        """Return the predictions (generations, rows) of the best individual of each generation this epoch."""

    def finish_epoch(self) -> Any:
        """Clear the epoch's caches and return a snapshot, whose size is independent of the row count."""
