"""The base class of graph nodes, the weighted sum and the blend.

`combine_inputs` has a fixed order of operations, so semantics that an island computes incrementally are
bit-identical to those recomputed from the model.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skerry.engine.arrays import Floats, as_readonly
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.expressions.expression import Expression
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.jit.vector_ops import add_scaled
from skerry.engine.panel.periods import Periods

type NodeInput = int | Expression
"""An expression over the columns, or the index of an earlier node."""


@dataclass(frozen=True, kw_only=True)
class Node(ABC):
    """One operation of a model graph. Its fields are part of the storage format."""

    kind: str
    inputs: tuple[NodeInput, ...]

    @property
    @abstractmethod
    def coefficient_count(self) -> int:
        """The number of fitted coefficients, which count toward the model's size."""

    @property
    def needs_periods(self) -> bool:
        """Whether a row's value depends on the other rows of its period."""
        return False

    @abstractmethod
    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        """Return the node's values (rows) from the `values` of its inputs (inputs, rows)."""

    def _check_length(self, field: str, actual: int, *expected: int) -> None:
        """Raise `ValueError` unless `actual`, the length of `field`, is one of `expected`."""
        if actual not in expected:
            lengths = " or ".join(map(str, expected))
            raise ValueError(
                f"the fields of a {self.kind} node do not fit together: "
                f"{field} has length {actual}, expected {lengths}"
            )

    def _check_has_inputs(self) -> None:
        if not self.inputs:
            raise ValueError(f"{self.kind} node: inputs is empty")

    def _check_positive(self, field: str, values: tuple[float, ...]) -> None:
        if not (minimum := min(values, default=1)) > 0:
            raise ValueError(f"{self.kind} node: {field} must be positive, not {minimum}")


@dataclass(frozen=True, kw_only=True)
class WeightedSumNode(Node):
    """`intercept + weights[0]*inputs[0] + ...`, added from the left. `reg` and `mvl` are fitted sums."""

    kind: Literal["sum", "reg", "mvl"] = "sum"
    weights: tuple[float, ...]
    intercept: float = 0.0

    def __post_init__(self) -> None:
        self._check_length("weights", len(self.weights), len(self.inputs))
        if self.kind == "reg":
            self._check_length("inputs", len(self.inputs), 0, 1)

    @property
    def coefficient_count(self) -> int:
        if self.kind == "sum":
            return len(self.weights) - self.weights.count(1.0) + (self.intercept != 0)
        return len(self.weights) + 1

    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        total = np.full(values.shape[1], self.intercept)
        add_weighted_rows(np.array(self.weights), as_readonly(values), total)
        return total


@dataclass(frozen=True, kw_only=True)
class BlendNode(Node):
    """Geometric semantic crossover. The inputs are a gate between 0 and 1, and the two parents."""

    kind: Literal["blend"] = "blend"

    def __post_init__(self) -> None:
        self._check_length("inputs", len(self.inputs), 3)

    @property
    def coefficient_count(self) -> int:
        return 0

    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        blended: Floats = values[0] * values[1] + (1 - values[0]) * values[2]
        return blended


@jit_kernel
def add_weighted_rows(weights: Floats, values: Floats, total: Floats) -> None:
    """Add `weights[i] * values[i]` to `total`, in ascending order of `i`."""
    for start in range(0, len(total), BLOCK_ROWS):
        for index in range(len(weights)):
            add_scaled(weights[index], values[index, start:], total[start : start + BLOCK_ROWS])
