"""The `report.html` of a factor analysis, rendered from the files in its output directory."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from skerry.coordinator.holdout.skill_test import SIGNIFICANCE_LEVEL
from skerry.coordinator.metrics.portfolio import compute_turnover_cost
from skerry.coordinator.report.page import (
    MUTED_COLOR,
    PALETTE,
    apply_plot_style,
    create_figure,
    escape_label,
    render_page,
    render_svg,
)
from skerry.coordinator.storage.factor_store import read_factor_summary
from skerry.coordinator.storage.run_store import REPORT_NAME
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import write_atomically

_MAX_PLOTTED_FACTORS = 12
_MAX_HEATMAP_FACTORS = 40
_MAX_LISTED_PAIRS = 15
_MAX_LINE_POINTS = 400


def write_factor_report(directory: Path) -> Path:
    """Render the report of the analysis in `directory`, and return its path."""
    try:
        periods, correlations = (
            pd.read_parquet(directory / f"{name}.parquet") for name in ("periods", "correlations")
        )
    except (OSError, ValueError) as error:
        raise SkerryError(
            f"cannot read the tables in {directory}: {error!s:.200}; repeat the command"
        ) from None
    summary = read_factor_summary(directory)
    assert summary is not None
    factors = pd.DataFrame(summary["factors"]).set_index("name")
    factors = factors.astype(dict.fromkeys(factors.columns.drop(["formula", "lookback", "periods"]), float))
    factors = factors.sort_values("ic_ratio", key=abs, ascending=False, kind="stable")
    measured = factors[factors["periods"] > 0]
    correlations.index = correlations.columns
    with apply_plot_style():
        figures = {
            name: render_svg(_plot_factor(metrics, periods[periods["name"] == name], summary["settings"]))
            for name, metrics in measured[:_MAX_PLOTTED_FACTORS].iterrows()
        }
        names = list(measured.index[:_MAX_HEATMAP_FACTORS])
        heatmap = render_svg(_plot_correlations(correlations.loc[names, names])) if len(names) > 1 else None
    page = render_page(
        "factors.html",
        title=f"{len(factors):,} factor{'s' * (len(factors) > 1)}",
        summary=summary,
        factors=factors.to_dict("index"),
        horizons=_list_horizons(factors.iloc[0]),
        significance_level=SIGNIFICANCE_LEVEL,
        figures=figures,
        heatmap=heatmap,
        pairs=_list_correlated_pairs(correlations),
    )
    write_atomically(path := directory / REPORT_NAME, page)
    return path


def _list_horizons(metrics: pd.Series[Any]) -> list[int]:
    return [int(name[3:]) for name in metrics.index if name.startswith("ic_") and name[3:].isdecimal()]


def _list_correlated_pairs(correlations: pd.DataFrame) -> list[tuple[str, str, float]]:
    """Return the pairs of factors with the largest absolute correlations."""
    values, names = correlations.to_numpy(), list(correlations)
    magnitudes = np.triu(np.nan_to_num(np.abs(values)), 1).ravel()
    count = min(_MAX_LISTED_PAIRS, int(np.count_nonzero(magnitudes)))
    largest = sorted(
        np.argpartition(-magnitudes, max(count - 1, 0))[:count], key=lambda index: (-magnitudes[index], index)
    )
    return [(names[index // len(names)], names[index % len(names)], values.flat[index]) for index in largest]


def _plot_factor(metrics: pd.Series[Any], periods: pd.DataFrame, settings: dict[str, Any]) -> Figure:
    """Plot the IC by horizon, the mean return by quantile, and the cumulative spread."""
    figure = create_figure(height=2.3)
    decay, quantiles, cumulative = figure.subplots(1, 3, width_ratios=(1, 1, 2))
    horizons = _list_horizons(metrics)
    decay.bar([str(horizon) for horizon in horizons], [metrics[f"ic_{horizon}"] for horizon in horizons])
    decay.set(title="IC by horizon", xlabel=f"{settings['every']}s")
    means = metrics.filter(like="quantile_").to_numpy(float)
    quantiles.bar([str(number) for number in range(1, len(means) + 1)], means - means.mean())
    quantiles.set(title="Return above average", xlabel="quantile, low to high")
    net_spread = periods["spread"] - periods["turnover"] * compute_turnover_cost(
        settings["cost_bps"], "fraction"
    )
    sampled = np.unique(np.linspace(0, len(periods) - 1, _MAX_LINE_POINTS).astype(int))
    for spread, label, color in (
        (periods["spread"], "before costs", PALETTE[0]),
        (net_spread, "after costs", PALETTE[1]),
    ):
        cumulative.plot(
            periods["period"].iloc[sampled],
            spread.cumsum().iloc[sampled] / settings["horizon"],
            color=color,
            label=label,
        )
    cumulative.set_title("Cumulative top-minus-bottom spread")
    cumulative.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    cumulative.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    cumulative.legend(loc="best")
    for axes in (decay, quantiles, cumulative):
        axes.axhline(0, color=MUTED_COLOR, linewidth=0.8)
        axes.grid(axes is cumulative, axis="x")
    quantiles.yaxis.set_major_formatter(PercentFormatter(1, 2))
    cumulative.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _plot_correlations(correlations: pd.DataFrame) -> Figure:
    side = min(8.0, 2.0 + 0.2 * len(correlations))
    figure, labels = (
        create_figure(height=side, width=side + 1.2),
        [escape_label(name, 20) for name in correlations],
    )
    axes = figure.subplots()
    image = axes.imshow(correlations.to_numpy(), cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none")
    axes.set_xticks(range(len(labels)), labels, rotation=90)
    axes.set_yticks(range(len(labels)), labels)
    axes.grid(False)
    figure.colorbar(image, shrink=0.7)
    return figure
