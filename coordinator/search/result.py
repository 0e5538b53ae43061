"""The read-only view of a search that callbacks and callers get."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.split import Split
from skerry.coordinator.mining.combination import FactorCombination, combine_factors
from skerry.coordinator.model import Model
from skerry.coordinator.search.finalization import build_final_model
from skerry.coordinator.search.hall_of_fame import HallOfFameEntry
from skerry.coordinator.search.history import build_history_table, build_migration_table, get_latest_losses
from skerry.coordinator.search.model_selection import ModelSelector
from skerry.coordinator.search.outliers import exclude_rows
from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.search.state import SearchState
from skerry.coordinator.search.stopping import StopReason
from skerry.coordinator.training_data import TrainingData
from skerry.engine.arrays import Floats
from skerry.islands.mining.island import FactorSnapshot


class FrontPoint(NamedTuple):
    """A model on the Pareto front, with the objective's metric: an error, or ARC's geometric mean score."""

    size: int
    train: float
    validation: float | None
    model: Model


@dataclass(frozen=True, eq=False)
class SearchResult:
    """A search after an epoch. Models and tables are computed on first access."""

    plan: SearchPlan
    state: SearchState
    training_data: TrainingData  # The training rows without `state.outliers`.
    split: Split
    is_complete: bool = True  # Whether the epoch reached its end, so that `state` can be resumed.
    stopped: StopReason | None = None

    @classmethod
    def from_state(
        cls, plan: SearchPlan, state: SearchState, dataset: Dataset, split: Split, imputation: str
    ) -> SearchResult:
        if plan.auxiliary_kinds != state.auxiliary_kinds:
            raise ValueError(f"the plan has {plan.auxiliary_kinds=}, but {state.auxiliary_kinds=}")
        return cls(
            plan, state, TrainingData(dataset, exclude_rows(split, state.outliers).train, imputation), split
        )

    @cached_property
    def filtered_split(self) -> Split:
        """`split` without `state.outliers`."""
        return exclude_rows(self.split, self.state.outliers)

    @property
    def notes(self) -> list[str]:
        values = ", ".join(f"{self.training_data.dataset.targets[row]:g}" for row in self.state.outliers)
        return [f"the search left out targets that lie far from all others: {values}"] if values else []

    @property
    def epoch(self) -> int:
        return self.state.epoch

    @property
    def generations(self) -> int:
        return self.state.generation

    @property
    def evaluations(self) -> int:
        return (self.generations + 1) * self.plan.population

    @property
    def seconds(self) -> float:
        return self.state.seconds

    @property
    def latest_losses(self) -> Floats:
        return get_latest_losses(self.state)

    @cached_property
    def history(self) -> pd.DataFrame:
        return build_history_table(self.plan, self.state)

    @cached_property
    def migrations(self) -> pd.DataFrame:
        return build_migration_table(self.plan, self.state)

    @cached_property
    def selector(self) -> ModelSelector:
        return ModelSelector(
            self.training_data, self.filtered_split.validation, self.plan.parameters, self.plan.selection
        )

    @cached_property
    def champion(self) -> HallOfFameEntry | None:
        """None if no island has a valid model within `max_size`."""
        return self.selector.select_champion(self.state.hall_of_fame)

    @cached_property
    def factor_combination(self) -> FactorCombination:
        """The factors of all islands of a mining search, selected and combined."""
        pools = [
            pool
            for snapshot in self.state.snapshots
            if isinstance(snapshot, FactorSnapshot)
            for pool in (*snapshot.archive, snapshot.pool)
        ]
        max_factors, cost = self.plan.algorithm.search.max_factors, self.plan.parameters.trading_cost
        return combine_factors(pools, self.training_data.dataset, self.split, max_factors, cost)

    @cached_property
    def model(self) -> Model:
        """The final model, which has not learned from the test rows."""
        if self.plan.is_mining:
            return self.factor_combination.model
        individual = self.champion.individual if self.champion else None
        if self.champion and self.plan.algorithm.search.refit:
            individual = self.selector.select_refit_model(self.champion, self.state.refit_individuals)
        return build_final_model(individual, self.plan, self.training_data, self.split, self.state.outliers)

    def build_model(self, entry: HallOfFameEntry) -> Model:
        """Return the model of a hall of fame `entry`, as fitted on the training rows."""
        tight_bounds = self.plan.parameters.objective_class.uses_tight_bounds
        return self.training_data.build_model(entry.individual.graph, entry.individual.origins, tight_bounds)

    @cached_property
    def front(self) -> list[FrontPoint]:
        """The Pareto front of size and training loss, and the champion, as fitted on the training rows."""
        to_metric = self.plan.parameters.objective_class.to_metric
        entry_ids = {id(entry) for entry in (*self.state.hall_of_fame.front, self.champion)}
        return [
            FrontPoint(
                entry.individual.size,
                to_metric(entry.loss),
                to_metric(entry.selection_loss) if entry.validation_bytes else None,
                self.build_model(entry),
            )
            for entry in self.state.hall_of_fame.members
            if id(entry) in entry_ids
        ]
