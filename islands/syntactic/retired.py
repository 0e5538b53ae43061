"""The placeholder for an island of a checkpoint whose kind this release no longer has."""

from collections.abc import Sequence

from skerry.islands.individual import Candidate, Migrant
from skerry.islands.problem import Problem
from skerry.islands.settings import SyntacticSettings
from skerry.islands.syntactic.base import SyntacticSnapshot, WffIsland


class RetiredIsland(WffIsland):
    """Retains its population and does no work, so a resumed run keeps its island indices and its history."""

    def __init__(
        self, problem: Problem, settings: SyntacticSettings, index: int, snapshot: SyntacticSnapshot | None
    ) -> None:
        super().__init__(problem, settings, index, snapshot, settings.kind)

    def _run_generation(self, work_share: float) -> None:
        pass

    def accept_migrants(self, migrants: Sequence[Migrant]) -> list[bool]:
        return [False] * len(migrants)

    def get_candidates(self) -> list[Candidate]:
        return []
