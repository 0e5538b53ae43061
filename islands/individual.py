"""Individuals, and the trade-off between their size and their loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.model.graph import Graph
from skerry.engine.model.provenance import Provenance


@dataclass(frozen=True)
class Individual:
    """A fitted model with its training loss. It holds nothing that grows with the rows."""

    graph: Graph
    loss: float
    origins: Provenance

    @cached_property
    def size(self) -> int:
        """The size of the model as it would be delivered."""
        return self.graph.flatten_sums().size


class Candidate(NamedTuple):
    """An individual and the values whose mean is its loss: one for each period in a ranking."""

    individual: Individual
    loss_parts: Floats


@dataclass(frozen=True, eq=False)
class Migrant:
    """An individual with its semantics (rows), and those (terms, rows) of its dominant terms."""

    individual: Individual
    loss_parts: Floats
    semantics: Floats
    terms: tuple[Expression, ...]
    term_semantics: Sequence[Array]


def compute_size_penalty(feature_count: int) -> float:
    """Return the deviance penalty for one node, 1 at six features. More features allow more chance fits."""
    return math.log(feature_count + 10) / math.log(16)


def find_pareto_front(sizes: Sequence[float] | Floats, losses: Sequence[float] | Floats) -> list[int]:
    """Return the indices, by ascending size, of the points with a finite loss that no other dominates."""
    order, front, min_loss = np.lexsort(np.array([losses, sizes])), [], np.inf
    for index, loss in zip(order.tolist(), np.take(losses, order).tolist(), strict=True):
        if loss < min_loss:
            front.append(index)
            min_loss = loss
    return front
