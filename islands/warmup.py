"""Kernel compilation before a search, once per machine."""

import logging
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
from filelock import Timeout

from skerry.engine.factors.evaluator import compile_panel_operators
from skerry.engine.jit.cache import create_file_lock, get_cache_directory
from skerry.engine.objectives.registry import get_default_objective
from skerry.engine.panel.panel import Panel
from skerry.islands.messages import ArrowPanel
from skerry.islands.mining.history import FactorHistory
from skerry.islands.problem import Problem, SearchParameters
from skerry.islands.registry import ISLAND_KINDS, create_island, make_island_settings
from skerry.islands.settings import ROW_WISE_KINDS


@cache
def log_pending_compilation(kinds: frozenset[str]) -> None:
    """Log a warning if the kernels of any of `kinds` are not in this machine's cache."""
    if not all((get_cache_directory() / f"{kind}.ready").exists() for kind in kinds):
        logging.getLogger("skerry").warning("Compiling kernels. This takes up to a minute, once per machine.")


@cache
def warm_up(kinds: frozenset[str] = frozenset(ROW_WISE_KINDS)) -> None:
    """Compile or load the kernels of the island kinds `kinds`.

    Workers on one machine share the work: each postpones the kinds whose class another is compiling.
    """
    postponed = []
    for kind in sorted(kinds):
        try:
            with create_file_lock(ISLAND_KINDS[kind].island_class.__name__).acquire(blocking=False):
                _compile_kind(kind)
        except Timeout:
            postponed.append(kind)
    for kind in reversed(postponed):
        _compile_kind(kind)


def _compile_kind(kind: str) -> None:
    rng = np.random.default_rng(0)
    panel = Panel.from_arrays(rng.normal(size=(2, 24)), rng.normal(size=24), np.arange(24) // 12)
    panel = ArrowPanel.from_panel(panel).to_panel()  # Arrow imports modules on first use.
    settings, history = make_island_settings(kind, population=5), None
    if kind == "factor":
        compile_panel_operators()
        series, cells = rng.normal(size=(40, 8)), np.arange(64, 320)
        panel = Panel.from_arrays(np.empty((0, len(cells))), series.ravel()[cells], cells // 8)
        arrays = pa.array(series.ravel()), slice(8, 40, 1), pa.array(cells - 64), pa.array(panel.targets)
        history = FactorHistory(("x",), (0,), series.shape, *arrays, holding_lag=1)
    # All kinds need the ranking kernels. They come last, so the worker that finishes first compiles them.
    for has_cross_sections in (True,) if history else (False, True):
        objective_name = get_default_objective(has_cross_sections).name
        island = create_island(
            Problem(panel, SearchParameters(0, objective_name), history), settings, 0, None
        )
        island.run_generations(2, 1.0 if history else 0.01)
        island.get_candidates()
    with suppress(OSError):  # The cache may have been cleared meanwhile.
        (get_cache_directory() / f"{kind}.ready").touch()
