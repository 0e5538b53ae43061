"""How a model's training input was read, so that new input is read in the same way."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class InputSchema:
    """The defaults mean "not recorded"."""

    is_positional: bool = False  # The input had no column names, and `x1`, `x2`, ... are positions.
    period_type: str | None = None  # The type of the period labels, from `parse_labels`.
    date_order: Literal["dmy", "mdy", "ymd"] | None = None  # Of periods that were text.
    decimal_marks: tuple[tuple[str, Literal[".", ","]], ...] = ()  # For each feature that was text.
    preparation: tuple[tuple[str, str | int | bool], ...] = ()  # The settings of `prepare`.
    training_end: str | None = None  # The last period whose target a model with factors was fitted on.


def match_positions(keys: list[object], names: list[str]) -> dict[str, object] | None:
    """Map the `names` of a model fitted on an array to a table's `keys`; None means to match by name."""
    if len(keys) == len(names) and set(keys) != set(names):
        return dict(zip(names, keys, strict=True))
    if "x0" in keys:
        raise ValueError(
            f"the model was fitted on {len(names)} unnamed columns, numbered from x1, but the table has "
            f"{len(keys)} columns, numbered from x0; pass only the model's columns, in their order"
        )
    return None
