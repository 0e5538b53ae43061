"""Lineage records: one for each operator application that contributed to a semantic population."""

from dataclasses import dataclass

import numpy as np

from skerry.engine.arrays import Array, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.jit.decorators import jit_kernel
from skerry.islands.individual import Individual

TREE, IMPORTED, GSM, GSM_LS, GSC = range(5)

RECORD_DTYPE = np.dtype(
    [(name, "<i8") for name in ("operator", "generation", "parent", "mate", "first_seed", "second_seed")]
    + [(name, "<f8") for name in ("intercept", "parent_weight", "step", "size")]
)
"""Checkpoints store records as bytes, so this layout must not change.

`parent` and `mate` are indices of earlier records, or -1. `first_seed` and `second_seed` generate the random
trees, except that a TREE's `second_seed` is its shape (see `random_trees`), and an IMPORTED record's
`first_seed` indexes the imported individuals. A mutation computes
`intercept + parent_weight * parent + step * block`. `size` is an upper bound.
"""
BLOCK_SIZE = 10
"""The size that a mutation adds besides its two trees: nine tokens and a weight."""


@dataclass(frozen=True)
class SemanticSnapshot:
    """The compacted records, each member's record index (`slots`), and the migrants that records refer to."""

    generation: int
    records: bytes
    slots: tuple[int, ...]
    imported_individuals: tuple[Individual, ...]


def create_initial_records(count: int, max_depth: int, seed: int) -> Array:
    """Create `count` TREE records by ramped half-and-half initialization."""
    records = np.zeros(count, RECORD_DTYPE)
    records["operator"], records["parent"], records["mate"] = TREE, -1, -1
    records["first_seed"] = np.random.default_rng(seed).integers(2**62, size=count)
    records["second_seed"] = 2 + np.arange(count) % (2 * max_depth)
    return records


def load_records(snapshot: SemanticSnapshot, max_depth: int) -> Array:
    """Decode the records of `snapshot` and validate their indices, since kernels do not check bounds."""
    records = np.frombuffer(snapshot.records, RECORD_DTYPE).copy()
    operators, indices = records["operator"], np.arange(len(records))
    import_indices = records["first_seed"][operators == IMPORTED]
    for field, values, minimum, maximum in (
        ("operator", operators, TREE, GSC),
        ("parent index", records["parent"], -1, indices - 1),
        ("mate index", records["mate"], -1, indices - 1),
        ("tree depth", records["second_seed"][operators == TREE] // 2, 1, max_depth),
        ("imported individual index", import_indices, 0, len(snapshot.imported_individuals) - 1),
        ("member record index", np.array(snapshot.slots), 0, len(records) - 1),
    ):
        if len(invalid := values[(values < minimum) | (values > maximum)]):
            raise SkerryError(f"the checkpoint has an invalid lineage: {field} {invalid[0]} is out of range")
    return records


@jit_kernel
def _copy_ancestors(records: Array, heads: Ints, new_indices: Ints, out: Array) -> int:
    """Copy the ancestors of `heads` to `out`, fill the zeroed `new_indices`, and return their count."""
    for head in heads:
        new_indices[head] = 1
    for index in range(len(records) - 1, -1, -1):
        if new_indices[index]:
            new_indices[records[index].parent] = new_indices[records[index].mate] = 1
    count, new_indices[-1] = 0, -1
    for index in range(len(records)):
        if new_indices[index]:
            out[count], new_indices[index] = records[index], count
            out[count].parent = new_indices[records[index].parent]
            out[count].mate = new_indices[records[index].mate]
            count += 1
    return count


def select_ancestors(records: Array, heads: Ints) -> tuple[Array, Ints]:
    """Return `records[heads]` with all their ancestors, reindexed, and the new indices of `heads`."""
    new_indices, ancestors = np.zeros(len(records) + 1, np.int64), np.empty_like(records)
    return ancestors[: _copy_ancestors(records, heads, new_indices, ancestors)], new_indices[heads]
