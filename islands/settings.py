"""The settings of each island kind. A configuration's `[[islands]]` table is a union tagged by `kind`."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from skerry.engine.base_settings import SettingsModel
from skerry.engine.errors import suggest_name

MAX_POPULATION = 100_000
MAX_TERMS = 200

Population = Annotated[int, Field(ge=2, le=MAX_POPULATION)]
TournamentSize = Annotated[int, Field(ge=1, le=1000)]
Depth = Annotated[int, Field(ge=1, le=12)]
TermCount = Annotated[int, Field(ge=1, le=MAX_TERMS)]
TrialCount = Annotated[int, Field(ge=1, le=10**8)]
NonNegative = Annotated[float, Field(ge=0)]


def validate_primitives(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `names`, or raise ValueError if one is not a primitive."""
    from skerry.engine.expressions.primitives import PRIMITIVES

    choices = [primitive.name for primitive in PRIMITIVES if not primitive.is_partial]
    for name in names:
        if name not in choices:
            raise ValueError(f"unknown primitive {name!r}; choose from {' '.join(choices)}")
    return names


class _CommonSettings(SettingsModel):
    """The keys of every kind. Where a kind fixes a value, it is a class variable and not a key."""

    OPERATORS: ClassVar[tuple[str, ...]] = ("mutation", "crossover", "grow", "greed")

    kind: str
    population: Population
    tournament: TournamentSize
    mutation: NonNegative
    primitives: tuple[str, ...] | None = Field(default=None, min_length=1)
    max_depth: Depth

    @model_validator(mode="after")
    def _validate_operators(self) -> Self:
        if not any(getattr(self, operator, 0) for operator in self.OPERATORS):
            raise ValueError("every operator's rate is 0; give at least one a positive rate")
        validate_primitives(self.primitives or ())
        return self


class BaseSemanticSettings(_CommonSettings):
    population: Population = 200
    tournament: TournamentSize = 4
    mutation: NonNegative = 1.0
    max_depth: Depth = 6
    step: float | Literal["data"] = 1.0
    tree_pool: int = Field(default=0, ge=0, le=10**6)

    @model_validator(mode="after")
    def _validate_random_trees(self) -> Self:
        if self.step != "data" and self.step <= 0:
            raise ValueError(f'step must be above 0, or "data", not {self.step}')
        if self.tree_pool == 1:
            raise ValueError("tree_pool needs at least 2 trees, or 0 for a new tree in each mutation, not 1")
        return self


class _GeometricSettings(BaseSemanticSettings):
    crossover: NonNegative = 0.0
    local_search_generations: int = Field(default=0, ge=0)
    inflate: ClassVar[float] = 1.0


class GsgpSettings(_GeometricSettings):
    kind: Literal["gsgp"]


class HybridSettings(_GeometricSettings):
    kind: Literal["hybrid"]
    local_search_generations: int = Field(default=20, ge=0)


class SlimSettings(BaseSemanticSettings):
    kind: Literal["slim"]
    inflate: float = Field(default=0.2, gt=0, le=1)
    crossover: ClassVar[float] = 0.0
    local_search_generations: ClassVar[int] = 0


class BaseSyntacticSettings(_CommonSettings):
    population: Population = 16
    tournament: TournamentSize = 3
    mutation: NonNegative = 0.7
    max_depth: Depth = 5
    crossover: NonNegative = 0.2
    grow: NonNegative = 0.05
    greed: NonNegative = 0.05
    max_terms: TermCount = 12
    tries: TrialCount = 300
    parsimony: NonNegative = 1.0

    @model_validator(mode="after")
    def _validate_max_terms(self) -> Self:
        from skerry.engine.regressions.registry import GRAMMARS  # Deferred: it imports Numba.

        limit = GRAMMARS[self.kind].max_terms if self.kind in GRAMMARS else None
        if limit and self.max_terms > limit:
            raise ValueError(f"max_terms is at most {limit} on a {self.kind} island, not {self.max_terms}")
        return self


class _WithSvmSettings(BaseSyntacticSettings):
    c: float = Field(default=1.0, gt=0)
    epsilon: NonNegative = 0.1


class _WithoutSvmSettings(BaseSyntacticSettings):
    c: ClassVar[float] = 1.0
    epsilon: ClassVar[float] = 0.1


class RegSettings(_WithoutSvmSettings):
    kind: Literal["reg"]
    max_terms: TermCount = 1


class MvlSettings(_WithoutSvmSettings):
    kind: Literal["mvl"]


class FrmSettings(_WithoutSvmSettings):
    kind: Literal["frm"]


class PgmSettings(_WithoutSvmSettings):
    kind: Literal["pgm"]
    max_terms: TermCount = 4
    tries: TrialCount = 1


class SvmSettings(_WithSvmSettings):
    kind: Literal["svm"]
    population: Population = 12
    max_terms: TermCount = 4
    tries: TrialCount = 1


class OpenSettings(_WithSvmSettings):
    kind: Literal["open"]


class FactorSettings(SettingsModel):
    """`population` is the number of factors that the island keeps."""

    kind: Literal["factor"]
    population: Annotated[int, Field(ge=1, le=MAX_TERMS)] = 32
    tries: TrialCount = 60
    mutation: float = Field(default=0.3, ge=0, le=1)
    parsimony: NonNegative = 1.0
    restart_every: int = Field(default=25, ge=1)
    max_factor_size: int = Field(default=20, ge=4, le=30)
    max_lookback: int = Field(default=250, ge=1, le=10_000)


class _AuxiliarySettings(_WithoutSvmSettings):
    """`tries` counts a whole generation, and equals about that of the six default islands together."""

    max_depth: Depth = 7
    max_terms: TermCount = 100
    tries: TrialCount = 36_000


class EnsembleSettings(_AuxiliarySettings):
    """`population` is the number of formulas in the mean."""

    kind: Literal["committee", "final committee"]
    population: Population = 12
    parsimony: NonNegative = 0.4


class RetiredSettings(_AuxiliarySettings):
    """A kind that only checkpoints of earlier releases have."""

    kind: Literal["final ladder"]


type SemanticSettings = _GeometricSettings | SlimSettings
type SyntacticSettings = _WithSvmSettings | _WithoutSvmSettings
type IslandSettings = SemanticSettings | SyntacticSettings | FactorSettings

_ConfigurableSettings = (
    GsgpSettings
    | HybridSettings
    | SlimSettings
    | RegSettings
    | MvlSettings
    | SvmSettings
    | PgmSettings
    | FrmSettings
    | OpenSettings
    | FactorSettings
)

CONFIGURABLE_KINDS: dict[str, type[IslandSettings]] = {
    get_args(settings_class.model_fields["kind"].annotation)[0]: settings_class
    for settings_class in get_args(_ConfigurableSettings)
}
"""The settings class of each kind that a configuration can list. The search plan adds the other kinds."""
ROW_WISE_KINDS = {kind: value for kind, value in CONFIGURABLE_KINDS.items() if value is not FactorSettings}
"""The kinds whose terms read one row. They can share an archipelago."""


def _validate_kind(table: Any) -> Any:
    """Expand a bare kind name to a table, and reject an unknown kind or a key of another kind."""
    table = {"kind": table} if isinstance(table, str) else table
    if not isinstance(table, dict):
        return table
    if "kind" not in table:
        raise ValueError(f"kind is required; choose from {', '.join(CONFIGURABLE_KINDS)}")
    if (kind := str(table["kind"])) not in CONFIGURABLE_KINDS:
        raise ValueError(f"unknown kind {kind!r}; {suggest_name(kind, CONFIGURABLE_KINDS)}")
    keys = list(CONFIGURABLE_KINDS[kind].model_fields)
    for key in table:
        if key not in keys and any(key in other.model_fields for other in CONFIGURABLE_KINDS.values()):
            raise ValueError(f"a {kind} island has no {key!r}; its keys are {', '.join(keys[1:])}")
    return table


IslandTable = Annotated[_ConfigurableSettings, Field(discriminator="kind"), BeforeValidator(_validate_kind)]
"""One item of `islands` in a configuration: a table with a `kind`, or the name of a kind."""
