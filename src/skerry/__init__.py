"""Skerry finds readable formulas that rank and forecast individuals, period by period."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skerry.engine.errors import SkerryError as SkerryError

# Each name loads on first use, so that `skerry --help` imports neither NumPy nor Ray.
_MODULES = {
    "Model": "coordinator.model",
    "Ranker": "coordinator.estimators",
    "Regressor": "coordinator.estimators",
    "SkerryError": "engine.errors",
    "analyze_factors": "coordinator.factors.analysis",
    "arc_fitness": "engine.objectives.arc.objective",
    "campaign": "coordinator.campaign.runner",
    "compute_factors": "coordinator.factors.computation",
    "fit_wff": "coordinator.formulas",
    "load": "coordinator.model",
    "mine": "coordinator.mine",
    "prepare": "coordinator.data.prices.prepare",
    "read_table": "coordinator.data.io.reader",
    "run": "coordinator.run",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'skerry' has no attribute {name!r}")
    return getattr(import_module(f"skerry.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
