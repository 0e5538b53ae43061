"""The work share of each default island. Shares depend on counts and never on the clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skerry.engine.model.output_bounds import MAX_READABLE_SIZE
from skerry.islands.settings import BaseSyntacticSettings, IslandSettings


@dataclass(frozen=True)
class WorkShareSettings:
    """Tuned constants of the work shares. An auxiliary island's share is a fraction of all work."""

    improving_island_weight: float = 3.0
    """The relative weight of the islands with the settings of the one that found a new best formula."""
    max_auxiliary_share: float = 0.9
    exploration_half_life: int = 7
    """The epochs after which an ensemble that is not the champion has half of its initial share."""
    min_exploration_share: float = 0.05
    champion_ensemble_share: float = 0.8
    """The share of the ensemble that would be delivered, while an ensemble is the champion."""
    validated_ensemble_share: float = 0.12
    """The share of the validated ensemble, while the refit ensemble has `champion_ensemble_share`."""


class SearchProgress(NamedTuple):
    """The inputs of the auxiliary islands' shares."""

    epoch: int
    formula_size: int
    is_ensemble_champion: bool


def compute_auxiliary_shares(
    kinds: Sequence[str], progress: SearchProgress, settings: WorkShareSettings
) -> list[float]:
    """Return the work share of each of the auxiliary islands `kinds`."""
    if progress.is_ensemble_champion:
        delivered = "final committee" if "final committee" in kinds else "committee"
        shares = {"committee": settings.validated_ensemble_share, delivered: settings.champion_ensemble_share}
    else:
        exploration_share = max(
            1 / (1 + progress.epoch / settings.exploration_half_life), settings.min_exploration_share
        )
        shares = {"committee": exploration_share * (progress.formula_size > MAX_READABLE_SIZE)}
    requested = [shares.get(kind, 0.0) for kind in kinds]
    scale = settings.max_auxiliary_share / max(settings.max_auxiliary_share, sum(requested))
    return [scale * share for share in requested]


def update_work_shares(
    islands: Sequence[IslandSettings],
    work_shares: Sequence[float],
    improving_index: int | None,
    auxiliary_shares: Sequence[float],
    settings: WorkShareSettings,
) -> tuple[float, ...]:
    """Return the shares of `islands`, followed by `auxiliary_shares`; `islands` divide the remainder.

    Each moves half way from `work_shares` to a target, which is uniform if `improving_index` is None.
    """
    improving_island = None if improving_index is None else islands[improving_index]
    weights = [settings.improving_island_weight if island == improving_island else 1.0 for island in islands]
    costs = [
        island.population * (island.tries if isinstance(island, BaseSyntacticSettings) else 1)
        for island in islands
    ]
    scale = sum(costs) / sum(weight * cost for weight, cost in zip(weights, costs, strict=True))
    old_remainder, remainder = 1 - sum(work_shares[len(islands) :]), 1 - sum(auxiliary_shares)
    shares = (
        remainder * (share / old_remainder + scale * weight) / 2
        for share, weight in zip(work_shares, weights, strict=False)
    )
    return (*shares, *auxiliary_shares)
