"""Terminal output of a search: live progress on stderr, and the final summary."""

import re
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from skerry.coordinator.report.run_text import (
    FACTOR_HEADER,
    METRIC_LABELS,
    TRADING_HEADER,
    build_factor_rows,
    build_metric_rows,
    build_trading_rows,
    describe_factors,
    describe_null_runs,
    describe_style_free_ic,
    format_formula_lines,
    format_notes,
)
from skerry.coordinator.search.result import SearchResult
from skerry.engine.model.model import Model
from skerry.engine.objectives.registry import OBJECTIVES

_MAX_DISPLAYED_ISLANDS = 12
_MAX_DISPLAYED_FACTORS = 10
_FACTOR_COLUMN_WIDTHS = (14, 10, 9, 9, 10)
_LINE_WIDTH = 80
_METRIC_FORMATS = (".4f", ".4f", ".5g", ".5g")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # Possible in column names.


def _format_status(result: SearchResult) -> str:
    objective, last_generation = (
        OBJECTIVES[result.plan.parameters.objective_name],
        result.plan.last_generation,
    )
    text = f"generation {result.generations}" + (f"/{last_generation}" if last_generation else "")
    text += f", {result.seconds:.1f} s"
    if champion := result.champion:
        text += (
            f": size {champion.individual.size}, {objective.name} {objective.to_metric(champion.loss):.5g}"
        )
        if champion.validation_bytes:
            text += f", validation {objective.to_metric(champion.selection_loss):.5g}"
    return text


def _format_island_rows(result: SearchResult) -> list[list[str]]:
    """Return each island's label, best and median metric, and accepted and received migrants."""
    objective, migrations = OBJECTIVES[result.plan.parameters.objective_name], result.state.migrations[-1]
    rows = []
    for index, losses in enumerate(result.latest_losses[:_MAX_DISPLAYED_ISLANDS].tolist()):
        accepted = [migration.accepted for migration in migrations if migration.target == index]
        metrics = [f"{objective.to_metric(loss):.5g}" for loss in losses]
        label = f"{index} {result.plan.islands[index].kind}"
        rows.append([label, *metrics, f"{sum(accepted)}/{len(accepted)}"])
    return rows


def _build_progress_table(result: SearchResult) -> Group:
    table = Table("island", "best", "median", "migrants accepted", box=None, padding=(0, 2))
    for row in _format_island_rows(result):
        table.add_row(*row)
    if (hidden_count := len(result.plan.islands) - _MAX_DISPLAYED_ISLANDS) > 0:
        table.add_row(f"and {hidden_count} more")
    return Group(Text(_format_status(result)), table)


@contextmanager
def show_progress() -> Iterator[Callable[[SearchResult], None]]:
    """Yield an epoch callback that prints a live table on a terminal, and otherwise a line per second."""
    console, next_print_time = Console(stderr=True, markup=False, highlight=False), 0.0
    live = Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    is_live = console.is_terminal and not console.is_dumb_terminal

    def print_progress(result: SearchResult) -> None:
        nonlocal next_print_time
        if time.monotonic() < next_print_time and not result.stopped:
            return
        next_print_time = time.monotonic() + (0.1 if is_live else 1.0)
        if not is_live:
            islands = (f"{name} {best}" for name, best, *_ in _format_island_rows(result))
            console.print(" | ".join([_format_status(result), *islands]), soft_wrap=True)
            return
        live.start()
        live.update(_build_progress_table(result), refresh=True)
        if result.stopped:
            live.stop()

    try:
        yield print_progress
    finally:
        live.stop()


def _format_factors(summary: dict[str, Any]) -> str:
    rows = build_factor_rows(summary)
    lines = [
        "".join(f"{cell:>{width}}" for cell, width in zip(cells, _FACTOR_COLUMN_WIDTHS, strict=True))
        + f"  {formula}"
        for formula, *cells in [FACTOR_HEADER, *rows[:_MAX_DISPLAYED_FACTORS]]
    ]
    remainder = [f"  and {len(rows) - _MAX_DISPLAYED_FACTORS} more"] * (len(rows) > _MAX_DISPLAYED_FACTORS)
    return "\n".join([f"{describe_factors(summary)}:", *lines, *remainder])


def format_summary(model: Model, summary: dict[str, Any]) -> str:
    table = [f"{'':24}" + "".join(f"{name:>12}" for name in METRIC_LABELS.values())]
    for name, *values in build_metric_rows(summary):
        cells = (
            "-" if value is None else format(value, format_spec)
            for value, format_spec in zip(values, _METRIC_FORMATS, strict=True)
        )
        table.append(f"{name:24}" + "".join(f"{cell:>12}" for cell in cells))
    paragraphs = [" ".join(format_notes(summary)), "{headline}. {text}".format(**summary["verdict"])]
    paragraphs += [describe_null_runs(summary)] if "null_runs" in summary else []
    paragraphs.insert(1, describe_style_free_ic(summary))
    tables = ["\n".join(table)]
    if "mining" in summary and summary["trading"]:
        rows = [TRADING_HEADER, *build_trading_rows(summary["trading"])]
        tables.append(
            "\n".join(f"{label:24}" + "".join(f"{cell:>16}" for cell in cells) for label, *cells in rows)
        )
    blocks = [
        _format_factors(summary)
        if "mining" in summary
        else "\n  ".join([f"Formula of size {model.size}:", *format_formula_lines(model)]),
        *tables,
        *(
            textwrap.fill(paragraph, _LINE_WIDTH, break_on_hyphens=False)
            for paragraph in paragraphs
            if paragraph
        ),
    ]
    return _CONTROL_CHARACTERS.sub("?", "\n\n".join(blocks))
