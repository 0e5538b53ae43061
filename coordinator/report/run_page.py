"""A run's `report.html`, rendered from the files in its output directory."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from skerry.coordinator.holdout.skill_test import MIN_LEVEL_IC
from skerry.coordinator.metrics.portfolio import LongShortBacktest
from skerry.coordinator.report import run_plots, run_text
from skerry.coordinator.report.page import apply_plot_style, escape_label, render_page, render_svg
from skerry.coordinator.storage.run_store import REPORT_NAME, is_generated_report
from skerry.coordinator.storage.summary import read_summary
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import write_atomically
from skerry.engine.model.serialization import load_model
from skerry.engine.objectives.registry import OBJECTIVES

_MAX_FORMULA_LINES = 40
_MAX_CONFIG_LENGTH = 20_000
_MAX_NUMBERED_ISLANDS = 8  # Above this count, migrations are aggregated by island kind.
_STANDARD_COSTS_BPS = (0.0, 5.0, 10.0, 25.0)


def write_run_report(output_directory: Path) -> Path:
    """Write the report of the run in `output_directory`, and return its path."""
    if (path := output_directory / REPORT_NAME).exists() and not is_generated_report(path):
        raise SkerryError(
            f"cannot replace {path}: no run wrote it; move it, then run `skerry report {output_directory}`"
        )
    summary, model = read_summary(output_directory), load_model(output_directory / "model.json")
    periods, history = _read_table(output_directory, "periods"), _read_table(output_directory, "history")
    data, config = summary["data"], summary["config"]
    figures, backtest, costs_bps = {}, None, []
    with apply_plot_style():
        if len(periods):
            test_predictions = None
            if data["shape"] != "panel":
                test_predictions = _read_table(output_directory, "predictions", [("split", "==", "test")])
            figures["test"] = run_plots.plot_test_results(periods, test_predictions)
        if summary["verdict"]["statistic"] == "ic" and summary["baselines"]["naive"]["ic"] < MIN_LEVEL_IC:
            backtest = LongShortBacktest(periods, data["horizon"], data.get("target_unit"))
            if backtest.has_costs:
                costs_bps = sorted({*_STANDARD_COSTS_BPS, config["report"]["cost_bps"]})
            figures["backtest"] = run_plots.plot_backtest(backtest, costs_bps)
        if "null_runs" in summary:
            figures["null_runs"] = run_plots.plot_null_runs(summary)
        figures["search"] = run_plots.plot_search(summary["front"], history, OBJECTIVES[summary["objective"]])
        svg_figures = {name: render_svg(figure) for name, figure in figures.items()}
    page = render_page(
        "run.html",
        title=f"{'Factors' if 'mining' in summary else 'A formula'} for {escape_label(data['target'], 80)}",
        summary=summary,
        figures=svg_figures,
        backtest=backtest,
        costs_bps=costs_bps,
        formula="\n".join(run_text.format_formula_lines(model, _MAX_FORMULA_LINES)),
        run_text=run_text,
        escape_label=escape_label,
        migrations=_count_migrations(_read_table(output_directory, "migrations"), len(config["islands"])),
        config=json.dumps(config, indent=1, ensure_ascii=False)[:_MAX_CONFIG_LENGTH],
    )
    write_atomically(path, page)
    return path


def _read_table(
    directory: Path, name: str, filters: list[tuple[str, str, str]] | None = None
) -> pd.DataFrame:
    path = directory / f"{name}.parquet"
    try:
        return pd.read_parquet(path, filters=filters)
    except (OSError, ValueError) as error:
        raise SkerryError(f"cannot read {path}: {error!s:.200}; repeat the run's command") from None


def _count_migrations(migrations: pd.DataFrame, island_count: int) -> dict[str, Any] | None:
    """Return the accepted (`sum`) and sent (`size`) migrants for each source and target island."""
    if migrations.empty:
        return None
    labels = {}
    for endpoint in ("source", "target"):
        kinds = migrations[f"{endpoint}_kind"].str.replace("_", " ")
        is_numbered = (migrations[endpoint] >= 0) & (island_count <= _MAX_NUMBERED_ISLANDS)
        labels[endpoint] = kinds.mask(is_numbered, migrations[endpoint].astype(str) + " " + kinds)
    counts = migrations.assign(**labels).groupby(["source", "target"])["accepted"].agg(["sum", "size"])
    return {
        "sources": sorted(set(labels["source"])),
        "targets": sorted(set(labels["target"])),
        "counts": counts.to_dict("index"),
        "max_accepted": max(1, counts["sum"].max()),
    }
