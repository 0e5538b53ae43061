"""A search state's history and migration log as tables."""

from typing import get_type_hints

import numpy as np
import pandas as pd

from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.search.state import HALL_OF_FAME_SOURCE, MigrationRecord, SearchState
from skerry.engine.arrays import Floats

_LOSS_COLUMNS = ("best", "median")
_COLUMNS = (*_LOSS_COLUMNS, "train_mae", "train_mse", "test_mae", "test_mse")


def get_latest_losses(state: SearchState) -> Floats:
    """Return the last generation's best and median loss on each island (islands, 2)."""
    if not state.generation:
        return np.empty((0, 2))
    island_count = len(state.snapshots)
    column_count = sum(map(len, state.history)) // (8 * island_count * state.generation)
    last_epoch = next(epoch for epoch in reversed(state.history) if epoch)
    return np.frombuffer(last_epoch).reshape(-1, island_count, column_count)[-1, :, :2]


def build_history_table(plan: SearchPlan, state: SearchState) -> pd.DataFrame:
    """Return a row for each generation and island, with its best and median training metric."""
    kinds, generation_count = [island.kind for island in plan.islands], state.generation
    values = np.frombuffer(b"".join(state.history)).reshape(
        generation_count * len(kinds), -1 if generation_count else 2
    )
    metrics = dict(zip(_COLUMNS, values.T, strict=False))
    metrics |= {name: plan.parameters.objective_class.to_metrics(metrics[name]) for name in _LOSS_COLUMNS}
    generation, island = np.divmod(np.arange(len(values)), len(kinds))
    return pd.DataFrame(
        {"generation": generation + 1, "island": island, "kind": kinds * generation_count} | metrics
    )


def build_migration_table(plan: SearchPlan, state: SearchState) -> pd.DataFrame:
    """Return a row for each migrant. The source -1 is the hall of fame."""
    types = get_type_hints(MigrationRecord)
    records = [record for epoch in state.migrations for record in epoch]
    table = pd.DataFrame(records, columns=list(types)).astype(types)
    kinds = {index: island.kind for index, island in enumerate(plan.islands)} | {
        HALL_OF_FAME_SOURCE: "hall_of_fame"
    }
    return table.assign(**{f"{end}_kind": table[end].map(kinds).astype(str) for end in ("source", "target")})
