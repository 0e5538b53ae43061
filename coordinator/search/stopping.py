"""Budgets and early stopping."""

from typing import Literal

from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.search.state import SearchState

type StopReason = Literal[
    "generations", "evaluations", "seconds", "exact", "converged", "callback", "interrupted"
]

_EARLY_STOPPING_GENERATIONS = 25
_MAX_UNBUDGETED_GENERATIONS = 3000


def get_stop_reason(plan: SearchPlan, state: SearchState) -> StopReason | None:
    """Return why the search stops at `state`, or None if it continues."""
    search, last_generation = plan.algorithm.search, plan.last_generation
    stale_count = state.generation - state.improvement_generation
    if last_generation and state.generation >= last_generation:
        return "generations" if last_generation == search.generations else "evaluations"
    if state.best_validation_loss == 0 and stale_count:  # One more epoch may find a shorter exact formula.
        return "exact"
    if search.seconds:
        return "seconds" if state.seconds >= search.seconds else None
    has_converged = (
        stale_count >= max(_EARLY_STOPPING_GENERATIONS, state.improvement_generation // 2)
        or state.generation >= _MAX_UNBUDGETED_GENERATIONS
    )
    return "converged" if has_converged and not last_generation else None
