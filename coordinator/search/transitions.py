"""The pure functions from one search state to the next."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skerry.coordinator.search.budget_allocation import (
    SearchProgress,
    compute_auxiliary_shares,
    update_work_shares,
)
from skerry.coordinator.search.hall_of_fame import HallOfFame, HallOfFameEntry
from skerry.coordinator.search.model_selection import ModelSelector
from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.search.state import HALL_OF_FAME_SOURCE, MigrationRecord, SearchState
from skerry.islands.individual import Individual
from skerry.islands.messages import EpochResult
from skerry.islands.registry import ISLAND_KINDS, Archive


def create_initial_state(plan: SearchPlan, outliers: tuple[int, ...]) -> SearchState:
    """Return the state before the first epoch, in which auxiliary islands are idle."""
    island_count = len(plan.islands)
    return SearchState(
        snapshots=(None,) * island_count,
        emigrants=((),) * island_count,
        work_shares=(1.0,) * len(plan.main_islands) + (0.0,) * len(plan.auxiliary_kinds),
        hall_of_fame=HallOfFame(),
        auxiliary_kinds=plan.auxiliary_kinds,
        outliers=outliers,
    )


def list_immigrants(plan: SearchPlan, state: SearchState, index: int) -> list[tuple[int, Individual]]:
    """Return the source and the individual of each migrant that island `index` receives in the next epoch."""
    if ISLAND_KINDS[plan.islands[index].kind].archive != "front":
        return []
    # The entry with the lowest loss, then the others in rotation.
    front, offset = state.hall_of_fame.front, index + state.epoch
    others = [front[(offset + step) % (len(front) - 1)] for step in range(len(front) - 1)]
    entries = [*front[-1:], *others][: plan.algorithm.migration.hall_of_fame]
    emigrants = [
        (sender, individual) for sender in plan.senders[index] for individual in state.emigrants[sender]
    ]
    return emigrants + [(HALL_OF_FAME_SOURCE, entry.individual) for entry in entries]


def apply_epoch_results(
    plan: SearchPlan,
    selector: ModelSelector,
    state: SearchState,
    results: Sequence[EpochResult],
    generation: int,
    seconds: float,
) -> SearchState:
    """Return the state after the epoch that follows `state` and ends at `generation` with `results`."""
    entries: dict[Archive, list[HallOfFameEntry]] = defaultdict(list)
    for island, result in zip(plan.islands, results, strict=True):
        entries[ISLAND_KINDS[island.kind].archive] += map(HallOfFameEntry.from_candidate, result.candidates)
    hall_of_fame = state.hall_of_fame.add_entries(entries["front"], selector.compute_selection_scores)
    refit_individuals = (*state.refit_individuals, *(entry.individual for entry in entries["refit"]))
    migrations = tuple(
        MigrationRecord(state.epoch, source, index, is_accepted, individual.size, individual.loss)
        for index, result in enumerate(results)
        for (source, individual), is_accepted in zip(
            list_immigrants(plan, state, index), result.accepted, strict=True
        )
    )
    next_state = replace(
        state,
        snapshots=tuple(result.snapshot for result in results),
        emigrants=tuple(tuple(result.emigrants) for result in results),
        hall_of_fame=hall_of_fame.add_ensembles(entries["ensemble"]),
        generation=generation,
        seconds=seconds,
        history=(*state.history, np.stack([result.history for result in results], axis=1).tobytes()),
        migrations=(*state.migrations, migrations),
        refit_individuals=tuple({latest.graph.grammar: latest for latest in refit_individuals}.values()),
    )
    return _update_progress(plan, selector, next_state, state.hall_of_fame)


def _update_progress(
    plan: SearchPlan, selector: ModelSelector, state: SearchState, previous: HallOfFame
) -> SearchState:
    """Update the early stopping fields and the work shares of `state`, given the `previous` hall of fame."""
    formula, champion = (
        selector.select_best_formula(state.hall_of_fame),
        selector.select_champion(state.hall_of_fame),
    )
    if not formula or not champion:
        return state
    loss, best_loss = (
        0.0 if selector.is_exact(champion) else champion.selection_loss,
        state.best_validation_loss,
    )
    if best_loss is None or loss < best_loss * (1 - plan.parameters.objective_class.min_improvement):
        state = replace(state, improvement_generation=state.generation, best_validation_loss=loss)
    if not plan.adaptive:
        return state
    is_new = not any(entry is formula for entry in previous.entries)
    improving_index = formula.individual.origins.birth.island if is_new else None
    progress = SearchProgress(
        state.epoch,
        formula.individual.size,
        champion is not formula,
    )
    auxiliary_shares = compute_auxiliary_shares(plan.auxiliary_kinds, progress, plan.work_shares)
    shares = update_work_shares(
        plan.main_islands, state.work_shares, improving_index, auxiliary_shares, plan.work_shares
    )
    return replace(state, work_shares=shares)
