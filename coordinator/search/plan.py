"""The complete, immutable plan of one search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from skerry.coordinator.config import MAX_ISLANDS, AlgorithmConfig, validate_settings
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.prices.bar_panel import BAR_PREPARATION
from skerry.coordinator.data.split import Split
from skerry.coordinator.metrics.portfolio import compute_trade_cost
from skerry.coordinator.search.budget_allocation import WorkShareSettings
from skerry.coordinator.search.defaults import (
    DEFAULT_EPOCH,
    DEFAULT_MINING_GENERATIONS,
    build_auxiliary_island,
    build_default_islands,
    build_mining_islands,
    select_auxiliary_kinds,
)
from skerry.coordinator.search.model_selection import SelectionSettings
from skerry.coordinator.search.topology import list_senders
from skerry.engine.errors import SkerryError
from skerry.engine.language.assignments import parse_statement
from skerry.engine.objectives.base import ObjectiveName
from skerry.engine.objectives.registry import OBJECTIVES, get_default_objective
from skerry.islands.problem import SearchParameters
from skerry.islands.registry import ISLAND_KINDS
from skerry.islands.settings import BaseSyntacticSettings, FactorSettings, IslandSettings

_EPOCH_GENERATIONS, _MAX_EPOCH_GENERATIONS = 10, 150


@dataclass(frozen=True)
class SearchPlan:
    """`config` is the user's configuration; `algorithm` is the same with its islands and objective resolved.

    The islands of `auxiliary_kinds` follow those of `algorithm`, and are outside the migration topology.
    """

    config: AlgorithmConfig
    algorithm: AlgorithmConfig
    parameters: SearchParameters
    auxiliary_kinds: tuple[str, ...] = ()
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    work_shares: WorkShareSettings = field(default_factory=WorkShareSettings)

    @property
    def adaptive(self) -> bool:
        """Whether the islands are the defaults, whose work shares adapt to the progress."""
        return self.config.islands is None

    @property
    def is_mining(self) -> bool:
        """Whether the islands evolve factors with panel operators, which one model then combines."""
        return "factor" in self.kinds

    @property
    def main_islands(self) -> tuple[IslandSettings, ...]:
        return self.algorithm.islands or ()

    @cached_property
    def islands(self) -> tuple[IslandSettings, ...]:
        search = self.algorithm.search
        return (*self.main_islands, *(build_auxiliary_island(kind, search) for kind in self.auxiliary_kinds))

    @cached_property
    def senders(self) -> list[list[int]]:
        """For each island, the indices of the islands that it receives migrants from."""
        migration = self.algorithm.migration
        senders = list_senders(migration.topology if migration.migrants else "none", len(self.main_islands))
        return senders + [[] for _ in self.auxiliary_kinds]

    @property
    def population(self) -> int:
        return sum(island.population for island in self.main_islands)

    @property
    def kinds(self) -> frozenset[str]:
        """The kinds whose kernels the search needs. Auxiliary islands use those of the default islands."""
        return frozenset(island.kind for island in self.main_islands)

    @property
    def trains_on_validation(self) -> bool:
        return any(ISLAND_KINDS[island.kind].trains_on_validation for island in self.islands)

    @property
    def last_generation(self) -> int | None:
        """The end of the budget in generations or evaluations. The initial population's evaluations count."""
        search = self.algorithm.search
        evaluation_limit = search.evaluations and max(1, search.evaluations // self.population - 1)
        return min(filter(None, (search.generations, evaluation_limit)), default=None)

    def get_epoch_end(self, start: int) -> int:
        """Return the last generation of the epoch after generation `start`.

        Without migration and `every`, epochs grow longer, which reduces the reporting overhead.
        """
        migration = self.algorithm.migration
        if migration.every or self.adaptive:
            return start + (migration.every or DEFAULT_EPOCH)
        if any(self.senders) or migration.hall_of_fame:
            return start + _EPOCH_GENERATIONS
        return start + min(max(_EPOCH_GENERATIONS, start), _MAX_EPOCH_GENERATIONS)


def resolve_objective(dataset: Dataset, objective_name: ObjectiveName | None) -> ObjectiveName:
    """Return `objective_name`, or the default objective of `dataset` if it is None."""
    if dataset.is_series and objective_name and OBJECTIVES[objective_name].is_ranking:
        raise SkerryError(
            "with one row in each period there is nothing to rank: use the objective mse or mae"
        )
    return objective_name or get_default_objective(dataset.periods is not None and not dataset.is_series).name


def _is_mining(config: AlgorithmConfig, dataset: Dataset) -> bool:
    """Return `search.panel_operators`, which defaults to true for raw prices and for factor islands."""
    search, kinds = config.search, {island.kind for island in config.islands or ()}
    is_default_on = "factor" in kinds or BAR_PREPARATION in dataset.preparation
    is_mining = is_default_on if search.panel_operators is None else search.panel_operators
    if not is_mining and (search.max_factors or search.cost_bps or "factor" in kinds):
        raise SkerryError("max_factors, search.cost_bps and factor islands need panel_operators = true")
    return is_mining


def _check_mining_settings(config: AlgorithmConfig, dataset: Dataset, is_ranking: bool) -> None:
    search = config.search
    if dataset.periods is None or dataset.entities is None or dataset.is_series:
        raise SkerryError("panel operators need a panel: set period and entity, with several entities")
    if not is_ranking:
        raise SkerryError(f"factors are mined for ranking, so objective must be arc, not {search.objective}")
    if (
        search.primitives
        or search.formulas
        or any(island.kind != "factor" for island in config.islands or ())
    ):
        raise SkerryError(
            "with panel operators, all islands have the kind factor, and primitives and formulas are unset"
        )
    if search.cost_bps and not dataset.target_unit:
        raise SkerryError("search.cost_bps needs data.target_unit: fraction or percent")


def make_plan(
    config: AlgorithmConfig,
    dataset: Dataset,
    split: Split,
    seed: int,
    auxiliary_kinds: Sequence[str] | None = None,
) -> SearchPlan:
    """Resolve every default of `config` for a search on `split`.

    To resume a search, pass the `auxiliary_kinds` of its checkpoint: another release may choose others.
    """
    search, migration = config.search, config.migration
    objective_name = resolve_objective(dataset, search.objective)
    is_ranking = OBJECTIVES[objective_name].is_ranking
    if is_mining := _is_mining(config, dataset):
        _check_mining_settings(config, dataset, is_ranking)
        default_islands = build_mining_islands()
        if not (search.generations or search.seconds or search.evaluations):
            search = search.model_copy(update={"generations": DEFAULT_MINING_GENERATIONS})
    else:
        default_islands = build_default_islands(is_ranking and dataset.periods is not None, search)
    islands = []
    for island in config.islands or default_islands:
        overrides: dict[str, Any] = {"population": search.population or island.population}
        if not isinstance(island, FactorSettings):
            overrides["primitives"] = island.primitives or search.primitives
        elif search.max_size:
            overrides["max_factor_size"] = min(search.max_size, island.max_factor_size)
        islands.append(island.model_dump() | overrides)
    if len(islands) * search.copies > MAX_ISLANDS:
        raise SkerryError(
            f"{search.copies} copies of {len(islands)} islands are too many; the limit is {MAX_ISLANDS}"
        )
    resolved_search = search.model_copy(update={"objective": objective_name, "copies": 1})
    algorithm = validate_settings(
        AlgorithmConfig,
        {"search": resolved_search, "migration": migration, "islands": islands * search.copies},
    )
    if search.formulas and not any(
        isinstance(island, BaseSyntacticSettings) for island in algorithm.islands or ()
    ):
        raise SkerryError("formulas start on islands of WFFs, and there is none: add one, such as mvl")
    formulas = tuple(parse_statement(text, dataset.feature_names) for text in search.formulas)
    if any(term.is_factor for wff in formulas for term in wff.terms):
        raise SkerryError(
            "search.formulas cannot contain panel operators; score it, or list it as a known factor"
        )
    if auxiliary_kinds is None:
        auxiliary_kinds = (
            () if config.islands or is_ranking else select_auxiliary_kinds(search, dataset, split)
        )
    return SearchPlan(
        AlgorithmConfig(search=search, migration=migration, islands=config.islands),
        algorithm,
        SearchParameters(
            seed,
            objective_name,
            search.order_weight,
            None if is_mining else search.max_size,
            formulas,
            trading_cost=compute_trade_cost(search.cost_bps, dataset.target_unit)
            if search.cost_bps and dataset.target_unit
            else 0.0,
        ),
        tuple(auxiliary_kinds),
    )
