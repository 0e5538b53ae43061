"""Evaluation of factors one at a time, with a cache of subtrees: an edit recomputes its path to the root."""

from collections import OrderedDict

import numpy as np

from skerry.engine.arrays import Floats, Ints, allocate_aligned
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression, apply_primitive, make_variable, split_root
from skerry.engine.expressions.opcodes import CONSTANT
from skerry.engine.jit.decorators import jit_kernel, jit_reduction
from skerry.engine.panel_operators.cross_section import compute_rank
from skerry.engine.panel_operators.registry import PanelOperator
from skerry.islands.mining.history import FactorHistory

_PIVOT_COUNT = 12


@jit_kernel
def _approximate_ranks(values: Floats, first_period: int, stride: int, out: Floats) -> None:
    """Write each value's rank among `_PIVOT_COUNT` others of its period, with a mean of 0.5."""
    width = values.shape[1]
    for index in range(len(out)):
        period_values, ranks, pivot_count = values[first_period + index * stride], out[index], 0
        for entity in range(width):
            ranks[entity] = period_values[entity] * 0.0
        for offset in range(width):
            pivot = period_values[(index * _PIVOT_COUNT + offset) % width]
            if abs(pivot) < np.inf:
                for entity in range(width):
                    value = period_values[entity]
                    ranks[entity] += 1.0 if value > pivot else 0.5 if value == pivot else 0.0
                if (pivot_count := pivot_count + 1) == _PIVOT_COUNT:
                    break
        mean = _average_known(ranks)
        for entity in range(width):
            ranks[entity] = (ranks[entity] - mean) * (1 / _PIVOT_COUNT) + 0.5


@jit_reduction
def _average_known(values: Floats) -> float:
    total = count = 0.0
    for index in range(len(values)):
        is_known = values[index] == values[index]
        total, count = total + (values[index] if is_known else 0.0), count + is_known
    return total / count


class GridCache:
    """Holds the `slot_count` most recently used subtrees, on `width` entities of `history`.

    `slot_count` must exceed the depth of a factor by 2.
    """

    def __init__(self, history: FactorHistory, width: int, slot_count: int) -> None:
        self._history, self._columns, period_count = history, history.grids, history.shape[0]
        self._slots = allocate_aligned(slot_count, period_count * width)
        self._grids = self._slots.reshape(slot_count, period_count, width)
        self._ranks = np.empty((history.scored_shape[0], width))
        self.select_entities(None)

    def select_entities(self, entities: Ints | None) -> None:
        """Clear the cache, and evaluate on `entities` from now on. None selects all."""
        self._entities = entities
        self._free_slots = list(range(len(self._slots)))
        self._cached_slots = OrderedDict[Expression, int]()

    def compute_ranks(self, factor: Expression) -> Floats:
        """Return `rank(factor)` in the scored periods, approximate on a sample, until the next call."""
        values, periods = self._grids[self._evaluate_subtree(factor, ())], self._history.scored_periods
        if self._entities is None:
            compute_rank(self._ranks, np.ascontiguousarray(values[periods]))
        else:
            _approximate_ranks(values, periods.start, periods.step, self._ranks)
        return self._ranks

    def _evaluate_subtree(self, subtree: Expression, pinned_slots: tuple[int, ...]) -> int:
        """Return the slot with the values of `subtree`, without evicting one of `pinned_slots`."""
        if subtree in self._cached_slots:
            self._cached_slots.move_to_end(subtree)
            return self._cached_slots[subtree]
        operator, operands = split_root(subtree)
        slots: tuple[int, ...] = ()
        for operand in operands:
            if operand.program[-1, 0] != CONSTANT:
                slots += (self._evaluate_subtree(operand, pinned_slots + slots),)
        slot = self._allocate_slot(pinned_slots + slots)
        if isinstance(operator, PanelOperator):
            operator.apply_to_grids(self._grids[slot], *(self._grids[source] for source in slots))
        elif operator:  # Only the last operand can be a constant.
            step = apply_primitive(operator.name, *map(make_variable, slots), *operands[len(slots) :])
            evaluate_expressions([step], self._slots, out=self._slots[slot : slot + 1])
        elif self._entities is None:
            self._grids[slot] = self._columns[int(subtree.program[0, 1])]
        else:
            self._columns[int(subtree.program[0, 1])].take(self._entities, 1, self._grids[slot], "clip")
        self._cached_slots[subtree] = slot
        return slot

    def _allocate_slot(self, pinned_slots: tuple[int, ...]) -> int:
        if self._free_slots:
            return self._free_slots.pop()
        oldest = next(subtree for subtree, slot in self._cached_slots.items() if slot not in pinned_slots)
        return self._cached_slots.pop(oldest)
