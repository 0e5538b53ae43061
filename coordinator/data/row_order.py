"""The canonical row order of a panel, and the handling of duplicate rows."""

from collections.abc import Callable, Sequence

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def order_by_entity(
    periods: Ints, entities: Ints, values: Sequence[Floats], describe_row: Callable[[int], str]
) -> tuple[Ints, Ints]:
    """Return the unique input rows sorted by period and entity, and each input row's index in them.

    An exact duplicate maps to its first occurrence. Conflicting rows raise SkerryError, which names them
    with `describe_row`.
    """
    keys = periods * (entities.max() + 1) + entities
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) > 0
    duplicates = np.flatnonzero(~is_first)
    earlier, later = order[duplicates - 1], order[duplicates]
    if (conflicts := np.flatnonzero(_find_differing_rows(values, earlier, later))).size:
        first_row, second_row = earlier[conflicts[0]], later[conflicts[0]]
        raise SkerryError(
            f"rows {first_row + 1} and {second_row + 1} are both {describe_row(first_row)}, "
            "but their values differ"
            + (f" (and {conflicts.size - 1} more rows conflict)" if conflicts.size > 1 else "")
            + "; keep one row for each entity and period"
        )
    return order[is_first], _invert_order(order, is_first)


def check_repeated_rows(
    periods: Ints, entities: Ints, values: Sequence[Floats], describe_row: Callable[[int], str]
) -> None:
    """Refuse conflicting rows as `order_by_entity` does. Rows that are all unique are not sorted."""
    keys = periods * (entities.max() + 1) + entities
    keys.sort()
    if (keys[1:] == keys[:-1]).any():
        order_by_entity(periods, entities, values, describe_row)


def order_by_content(periods: Ints, values: Sequence[Floats]) -> tuple[Ints, Ints]:
    """Return the same as `order_by_entity`, ordering each period's rows by a hash of `values`.

    Equal rows may be different entities, so they are dropped only if the result is a single series.
    """
    hashes = hash_rows(values)
    order = np.lexsort((hashes, periods))
    is_first = np.diff(periods[order], prepend=-1) > 0
    if np.diff(hashes[order])[~is_first[1:]].any():
        is_first[:] = True
    return order[is_first], _invert_order(order, is_first)


def hash_rows(values: Sequence[Floats]) -> Array:
    """Return a 64-bit hash of each row of the columns `values`. All non-finite values hash alike."""
    hashes = np.zeros(len(values[0]), np.uint64)
    for column in values:
        hashes ^= np.where(np.isfinite(column), column + 0.0, np.nan).view(np.uint64)
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def check_series_or_panel(periods: Ints, labels: Array, has_entities: bool) -> None:
    """Raise SkerryError if most periods have one row but a minority have several.

    With entities the minority is counted in rows, because one entity may start long before the others.
    """
    sizes = np.bincount(periods)
    single_count = int((sizes == 1).sum())
    if (len(periods) if has_entities else len(sizes)) / 2 < single_count < len(sizes):
        period_index = int((sizes > 1).argmax())
        raise SkerryError(
            f"period {labels[period_index]} has {sizes[period_index]} rows, but {single_count} of the "
            f"{len(sizes)} periods have one, so the table is neither a series nor a panel; keep one row for "
            "each period, or use a longer period that holds several rows"
        )


def _find_differing_rows(values: Sequence[Floats], rows: Ints, other_rows: Ints) -> Array:
    differs = np.zeros(len(rows), bool)
    for column in values:
        first_values, second_values = column[rows], column[other_rows]
        differs |= (first_values != second_values) & ~(np.isnan(first_values) & np.isnan(second_values))
    return differs


def _invert_order(order: Ints, is_selected: Array) -> Ints:
    indices = np.empty_like(order)
    indices[order] = np.cumsum(is_selected) - 1
    return indices
