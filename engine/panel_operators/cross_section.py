"""Operators over the finite values of one period: ranks, z-scores and scaling, overall and within groups."""

import math
from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints
from skerry.engine.jit.decorators import jit_function, jit_inline, jit_kernel, jit_reduction
from skerry.engine.jit.loops import select_branchless
from skerry.engine.jit.vector_math import from_bits, to_bits

_SORT_BATCH_CELLS = 1 << 14  # The keys of a batch stay in the L2 cache between the passes.
_MISSING_KEY = 1.79e308
_LARGEST_VALUE = 1.78e308
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@jit_inline
def _is_finite(value: float) -> bool:
    return abs(value) < math.inf


@jit_kernel
def _build_sort_keys(x: Floats, index_mask: int, keys: Floats) -> None:
    """Write each value with its entity index in the bits of `index_mask`. Missing values sort last."""
    for period in range(len(x)):
        values, period_keys = x[period], keys[period]
        for entity in range(len(values)):
            key = min(values[entity] + 0.0, _LARGEST_VALUE) if _is_finite(values[entity]) else _MISSING_KEY
            period_keys[entity] = from_bits(to_bits(key) & ~index_mask | entity)


@jit_function
def _sort_by_value(keys: Ints, values: Floats, index_mask: int) -> None:
    """Shell-sort `keys` by their entities' exact `values`, which the keys hold only in part."""
    gap = len(keys)
    while gap > 1:
        gap = max(gap * 3 // 7, 1)
        for position in range(gap, len(keys)):
            key, target = keys[position], position
            while target >= gap and values[keys[target - gap] & index_mask] > values[key & index_mask]:
                keys[target], target = keys[target - gap], target - gap
            keys[target] = key


@jit_function
def _sort_close_values(keys: Ints, values: Floats, index_mask: int) -> None:
    """Order each run of sorted `keys` that differ only in their index bits."""
    start = 0
    for stop in range(1, len(keys) + 1):
        if stop == len(keys) or (keys[np.uint64(stop)] ^ keys[np.uint64(stop - 1)]) & ~index_mask:
            if stop - start > 1:
                _sort_by_value(keys[start:stop], values, index_mask)
            start = stop


@jit_inline
def _find_tie_starts(keys: Ints, values: Floats, index_mask: int, tie_starts: Ints) -> bool:
    """Write the first position of each sorted key's run of equal values. Return whether the values ascend."""
    previous, tie_start, is_ascending = -math.inf, 0, True
    for position in range(len(keys)):
        value = values[np.uint64(keys[position] & index_mask)]
        tie_starts[position] = tie_start = select_branchless(value > previous, position, tie_start)
        previous, is_ascending = value, is_ascending & (value >= previous)
    return is_ascending


@jit_kernel
def _assign_ranks(
    x: Floats, sorted_keys: Ints, index_mask: int, is_normalized: bool, tie_starts: Ints, out: Floats
) -> None:
    missing_key = to_bits(_MISSING_KEY) & ~index_mask
    for period in range(len(x)):
        keys, ranks, count = sorted_keys[period], out[period], x.shape[1]
        ranks[:] = np.nan
        while count and keys[count - 1] >= missing_key:
            count -= 1
        if not _find_tie_starts(keys[:count], x[period], index_mask, tie_starts):
            _sort_close_values(keys[:count], x[period], index_mask)
            _find_tie_starts(keys[:count], x[period], index_mask, tie_starts)
        tie_stop, divisor = count, 2.0 * count if is_normalized else 2.0
        for position in range(count - 1, -1, -1):
            tie_start = tie_starts[np.uint64(position)]
            ranks[np.uint64(keys[np.uint64(position)] & index_mask)] = (tie_start + tie_stop + 1) / divisor
            tie_stop = select_branchless(tie_start == position, position, tie_stop)


def compute_rank(out: Floats, x: Floats, is_normalized: bool = True) -> None:
    """Write each value's average rank in its period, from 1; over the value count if `is_normalized`."""
    width = x.shape[1]
    index_mask, batch_size = (1 << width.bit_length()) - 1, max(1, _SORT_BATCH_CELLS // width)
    buffer, tie_starts = np.empty((batch_size, width)), np.empty(width, np.int64)
    for start in range(0, len(x), batch_size):
        batch = x[start : start + batch_size]
        keys = buffer[: len(batch)]
        _build_sort_keys(batch, index_mask, keys)
        keys.sort()
        _assign_ranks(
            batch, keys.view(np.int64), index_mask, is_normalized, tie_starts, out[start : start + batch_size]
        )


@jit_reduction
def _sum_deviations(values: Floats, center: float) -> tuple[float, float, float, float]:
    """Return the count of finite `values`, and the sums of their deviations: signed, absolute and squared."""
    count = signed_sum = absolute_sum = squared_sum = 0.0
    for entity in range(len(values)):
        deviation = values[entity] - center if _is_finite(values[entity]) else 0.0
        count, signed_sum = count + _is_finite(values[entity]), signed_sum + deviation
        absolute_sum, squared_sum = absolute_sum + abs(deviation), squared_sum + deviation * deviation
    return count, signed_sum, absolute_sum, squared_sum


@jit_inline
def _write_scaled(values: Floats, center: float, divisor: float, out: Floats) -> None:
    for entity in range(len(values)):
        scaled = (values[entity] - center) / divisor
        out[entity] = scaled if _is_finite(scaled) else np.nan


@jit_kernel
def compute_zscore(out: Floats, x: Floats) -> None:
    """Write z-scores with the sample standard deviation. A constant period is missing."""
    for period in range(len(x)):
        values, pivot = x[period], 0.0
        for value in values:
            if _is_finite(value):
                pivot = value
                break
        count, signed_sum, _, _ = _sum_deviations(values, pivot)
        mean = pivot + signed_sum / count
        _write_scaled(values, mean, math.sqrt(_sum_deviations(values, mean)[3] / (count - 1)), out[period])


@jit_kernel
def compute_scale(out: Floats, x: Floats) -> None:
    """Write each value divided by the sum of its period's absolute values."""
    for period in range(len(x)):
        _write_scaled(x[period], 0.0, _sum_deviations(x[period], 0.0)[2], out[period])


class _GroupTable(NamedTuple):
    """One period's groups, in a hash table with linear probing whose length is a power of two.

    `labels`, `counts`, `pivots` and `sums` have an entry for each slot; a slot with a count of 0 is free.
    `entity_slots` is each entity's slot, or -1 if its value or its group is missing.
    """

    labels: Floats
    counts: Floats
    pivots: Floats
    sums: Floats
    entity_slots: Ints


def _allocate_group_table(width: int) -> _GroupTable:
    labels, counts, pivots, sums = np.zeros((4, 2 << width.bit_length()))
    return _GroupTable(labels, counts, pivots, sums, np.empty(width, np.int64))


@jit_function
def _fill_group_table(values: Floats, groups: Floats, table: _GroupTable) -> None:
    """Count each group's values and sum their differences from the group's first value, its pivot."""
    table.counts[:] = 0.0
    slot_mask = np.uint64(len(table.counts) - 1)
    for entity in range(len(values)):
        value, label = values[entity], groups[entity] + 0.0
        if not (_is_finite(value) and _is_finite(label)):
            table.entity_slots[entity] = -1
            continue
        bits: Any = np.uint64(to_bits(label))
        slot = ((bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER >> np.uint64(32)) & slot_mask
        while (table.counts[slot] != 0) & (table.labels[slot] != label):
            slot = (slot + np.uint64(1)) & slot_mask
        is_new = table.counts[slot] == 0
        table.pivots[slot] = pivot = select_branchless(is_new, value, table.pivots[slot])
        table.sums[slot] = select_branchless(is_new, 0.0, table.sums[slot]) + (value - pivot)
        table.labels[slot], table.entity_slots[entity] = label, slot
        table.counts[slot] += 1


@jit_kernel
def _subtract_group_means(x: Floats, groups: Floats, table: _GroupTable, out: Floats) -> None:
    for period in range(len(x)):
        _fill_group_table(x[period], groups[period], table)
        for entity, slot in enumerate(table.entity_slots):
            deviation = x[period, entity] - table.pivots[slot] - table.sums[slot] / table.counts[slot]
            out[period, entity] = deviation if slot >= 0 else np.nan


def compute_group_demean(out: Floats, x: Floats, groups: Floats) -> None:
    """Write each value less the mean of the values with the same entry of `groups` in its period."""
    _subtract_group_means(x, groups, _allocate_group_table(x.shape[1]), out)


@jit_kernel
def _prefix_group_slots(ranks: Floats, groups: Floats, table: _GroupTable) -> None:
    """Change `ranks` in place to keys that order a period by group slot, then by rank."""
    for period in range(len(ranks)):
        _fill_group_table(ranks[period], groups[period], table)
        for entity, slot in enumerate(table.entity_slots):
            ranks[period, entity] += slot * float(ranks.shape[1]) if slot >= 0 else np.nan


@jit_kernel
def _normalize_group_ranks(ranks: Floats, keys: Floats, groups: Floats, table: _GroupTable) -> None:
    """Change the `ranks` of `keys` in place from positions in the period to fractions of the group."""
    for period in range(len(ranks)):
        _fill_group_table(keys[period], groups[period], table)
        preceding_count = 0.0
        for index in range(len(table.counts)):
            table.sums[index], preceding_count = preceding_count, preceding_count + table.counts[index]
        for entity, slot in enumerate(table.entity_slots):
            ranks[period, entity] = (ranks[period, entity] - table.sums[slot]) / table.counts[slot]


def compute_group_rank(out: Floats, x: Floats, groups: Floats) -> None:
    """Write each value's average rank among the values of its group and period, divided by their count."""
    keys, table = np.empty_like(x), _allocate_group_table(x.shape[1])
    compute_rank(keys, x, is_normalized=False)
    _prefix_group_slots(keys, groups, table)
    compute_rank(out, keys, is_normalized=False)
    _normalize_group_ranks(out, keys, groups, table)
