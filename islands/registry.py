"""The registry of island kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from skerry.islands.mining.island import FactorIsland, FactorSnapshot
from skerry.islands.problem import Problem
from skerry.islands.protocol import Island
from skerry.islands.semantic.island import SemanticIsland
from skerry.islands.semantic.lineage import SemanticSnapshot
from skerry.islands.settings import (
    CONFIGURABLE_KINDS,
    BaseSemanticSettings,
    EnsembleSettings,
    FactorSettings,
    IslandSettings,
    RetiredSettings,
)
from skerry.islands.syntactic.base import SyntacticSnapshot
from skerry.islands.syntactic.ensemble import EnsembleIsland
from skerry.islands.syntactic.island import SyntacticIsland
from skerry.islands.syntactic.retired import RetiredIsland

type Snapshot = SemanticSnapshot | SyntacticSnapshot | FactorSnapshot
type Archive = Literal["front", "ensemble", "refit"]


@dataclass(frozen=True)
class IslandKind:
    """The classes of a kind, and the `archive` that its candidates go to."""

    island_class: Callable[[Problem, Any, int, Any], Island]
    settings_class: type[IslandSettings]
    archive: Archive = "front"

    @property
    def trains_on_validation(self) -> bool:
        """Whether the island also fits the validation rows. Its models then never reach another island."""
        return self.archive == "refit"


ISLAND_KINDS: dict[str, IslandKind] = {
    **{
        kind: IslandKind(
            SemanticIsland if issubclass(settings_class, BaseSemanticSettings) else SyntacticIsland,
            settings_class,
        )
        for kind, settings_class in CONFIGURABLE_KINDS.items()
    },
    "factor": IslandKind(FactorIsland, FactorSettings),
    "committee": IslandKind(EnsembleIsland, EnsembleSettings, "ensemble"),
    "final ladder": IslandKind(RetiredIsland, RetiredSettings, "ensemble"),
    "final committee": IslandKind(EnsembleIsland, EnsembleSettings, "refit"),
}


def make_island_settings(kind: str, **keys: Any) -> Any:
    """Return the validated settings of `kind`, with its defaults for the keys that are not in `keys`."""
    return ISLAND_KINDS[kind].settings_class.model_validate({"kind": kind} | keys)


def create_island(
    problem: Problem, settings: IslandSettings, index: int, snapshot: Snapshot | None = None
) -> Island:
    """Create island number `index`, from `snapshot` or else with a new population."""
    return ISLAND_KINDS[settings.kind].island_class(problem, settings, index, snapshot)
