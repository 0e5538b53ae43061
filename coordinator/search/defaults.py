"""The default islands. docs/benchmarks.md has the measurements behind their settings."""

from skerry.coordinator.config import SearchSettings
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.split import Split
from skerry.islands.registry import make_island_settings
from skerry.islands.settings import IslandSettings
from skerry.islands.syntactic.ensemble import ENSEMBLE_PRIMITIVES

DEFAULT_EPOCH = 5
DEFAULT_MINING_GENERATIONS = 100
_MINING_ISLAND_COUNT = 4
_TRIAL_COUNT = 4000
_MAX_TERMS, _MAX_COARSE_TERMS = 100, 24
_MIN_NODES_PER_TERM = 3
_MAX_AUXILIARY_ROWS = 20_000


def build_default_islands(ranks_periods: bool, search: SearchSettings) -> list[IslandSettings]:
    """Return islands with a high size penalty, for noisy data, and with a low one, for clean data.

    There are two of each, so that the load of two workers is equal for any work shares. Along the ring,
    formulas migrate from the small to the large. With `ranks_periods` the penalties are higher, since the
    rows of a period are correlated.
    """
    max_terms = _get_max_terms(search)
    common = {"population": 2, "tournament": 2, "tries": _TRIAL_COUNT, "max_depth": 7}
    coarse_keys = common | {
        "parsimony": 8 if ranks_periods else 3,
        "max_terms": min(max_terms, _MAX_COARSE_TERMS),
        "greed": 0.2,
    }
    single_term = make_island_settings(
        "reg", **coarse_keys | {"max_terms": 1, "tries": _TRIAL_COUNT // 3, "greed": 1.5}
    )
    coarse = make_island_settings("mvl", **coarse_keys)
    fine = make_island_settings(
        "mvl",
        **common,
        parsimony=2.5 if ranks_periods else 0.7,
        max_terms=min(max_terms, _MAX_COARSE_TERMS) if ranks_periods else max_terms,
    )
    return [single_term, single_term, coarse, coarse, fine, fine]


def build_mining_islands() -> list[IslandSettings]:
    """Return equal islands. Their errors differ, so a model over all their factors generalizes best."""
    return [make_island_settings("factor")] * _MINING_ISLAND_COUNT


def select_auxiliary_kinds(search: SearchSettings, dataset: Dataset, split: Split) -> tuple[str, ...]:
    """Return the kinds that join the default islands of a regression on a table with validation rows.

    Above `_MAX_AUXILIARY_ROWS` training rows, the time is better spent on one formula.
    """
    if dataset.periods is not None or not len(split.validation) or len(split.train) > _MAX_AUXILIARY_ROWS:
        return ()
    allows_ensemble = search.max_size is None and ENSEMBLE_PRIMITIVES.issubset(
        search.primitives or ENSEMBLE_PRIMITIVES
    )
    is_enabled = {
        "committee": allows_ensemble,
        "final committee": allows_ensemble and search.refit,
    }
    return tuple(kind for kind in is_enabled if is_enabled[kind])


def build_auxiliary_island(kind: str, search: SearchSettings) -> IslandSettings:
    """Return the settings of an auxiliary island of `kind`, within the limits of `search`."""
    settings: IslandSettings = make_island_settings(
        kind, max_terms=_get_max_terms(search), primitives=search.primitives
    )
    return settings


def _get_max_terms(search: SearchSettings) -> int:
    return min(search.max_size // _MIN_NODES_PER_TERM + 1, _MAX_TERMS) if search.max_size else _MAX_TERMS
