"""The data and parameters that an island is constructed with."""

from dataclasses import dataclass, field
from functools import cached_property

from skerry.engine.evaluation.term_cache import TermCache
from skerry.engine.language.parser import Wff
from skerry.engine.objectives.base import DEFAULT_ORDER_WEIGHT, Objective, ObjectiveName
from skerry.engine.objectives.registry import OBJECTIVES
from skerry.engine.panel.panel import Panel
from skerry.islands.hyperparameters import (
    EnsembleTraining,
    LocalSearchSettings,
    MiningSettings,
    MutationWeights,
    PopulationSettings,
)
from skerry.islands.mining.history import FactorHistory
from skerry.islands.mining.workspace import MiningWorkspace

_UNLIMITED_SIZE = 10**15


@dataclass(frozen=True)
class SearchParameters:
    """The settings that all islands of a run share."""

    seed: int
    objective_name: ObjectiveName
    order_weight: float = DEFAULT_ORDER_WEIGHT
    max_size: int | None = None
    formulas: tuple[Wff, ...] = ()
    mutation_weights: MutationWeights = field(default_factory=MutationWeights)
    local_search: LocalSearchSettings = field(default_factory=LocalSearchSettings)
    population: PopulationSettings = field(default_factory=PopulationSettings)
    mining: MiningSettings = field(default_factory=MiningSettings)
    trading_cost: float = 0.0  # Of one purchase or sale, in the target's unit.
    ensemble: EnsembleTraining = field(default_factory=EnsembleTraining)

    @property
    def objective_class(self) -> type[Objective]:
        return OBJECTIVES[self.objective_name]

    def create_objective(self, panel: Panel) -> Objective:
        return self.objective_class(panel, self.order_weight)


@dataclass(frozen=True, eq=False)
class Problem:
    """The training rows and the search parameters. The islands on one worker share it.

    Factor islands read their series from `history`, and `panel` then has no columns.
    """

    panel: Panel
    parameters: SearchParameters
    history: FactorHistory | None = None

    @cached_property
    def mining_workspace(self) -> MiningWorkspace:
        assert self.history is not None
        parameters = self.parameters
        return MiningWorkspace(self.history, self.panel.targets, parameters.trading_cost, parameters.mining)

    @cached_property
    def objective(self) -> Objective:
        return self.parameters.create_objective(self.panel)

    @cached_property
    def term_cache(self) -> TermCache:
        return TermCache(self.panel.columns)

    @property
    def max_size(self) -> int:
        return self.parameters.max_size or _UNLIMITED_SIZE
