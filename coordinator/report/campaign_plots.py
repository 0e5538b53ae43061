"""A campaign's plots: median learning curves, as in figures 5 and 6 of Castelli et al., and box plots."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from skerry.coordinator.campaign.config import is_error_metric
from skerry.coordinator.campaign.results import CampaignTables
from skerry.coordinator.campaign.store import CURVE_NAMES, Experiment
from skerry.coordinator.report.campaign_tables import format_metric_title, group_by_metric_name
from skerry.coordinator.report.page import (
    LOG_SCALE_MIN_RATIO,
    MUTED_COLOR,
    PALETTE,
    TEXT_COLOR,
    create_figure,
    escape_label,
)
from skerry.engine.arrays import Floats
from skerry.engine.objectives.registry import OBJECTIVES

MAX_CURVES = 2 * len(PALETTE)
MAX_BOXES = 30


def plot_curves(results: CampaignTables, experiments: list[Experiment]) -> Figure | None:
    """Plot the quartiles of one dataset's searches by generation, and the naive forecast as a line."""
    colors = _assign_colors(experiments)
    curves = {
        experiment: curve
        for experiment in list(colors)[:MAX_CURVES]
        if (curve := results.read_curves(experiment))
    }
    quartiles_by_metric: dict[str, dict[Experiment, Floats]] = {}
    for (column, name), experiment in product(enumerate(CURVE_NAMES), curves):
        quartiles, metric = (
            curves[experiment][1][:, :, column],
            name.replace("best", f"train_{OBJECTIVES[experiment.kind].metric_name}"),
        )
        if np.isfinite(quartiles).any():
            quartiles_by_metric.setdefault(metric, {})[experiment] = quartiles
    metric_names = {
        *group_by_metric_name(results.metrics),
        *(OBJECTIVES[experiment.kind].metric_name for experiment in curves),
    }
    ordered_metrics = [
        f"{part}_{name}"
        for name in sorted(objective.metric_name for objective in OBJECTIVES.values())
        if name in metric_names
        for part in ("train", "test")
    ]
    if not (metrics := [metric for metric in ordered_metrics if metric in quartiles_by_metric]):
        return None
    figure, axes = _create_grid(metrics, 2.7, 0.22 * (len(curves) // 3 + 1))
    lines = {}
    for metric, axis in axes.items():
        plotted_values = []
        for experiment, (low, median, high) in quartiles_by_metric[metric].items():
            generations, line_style = (
                curves[experiment][0],
                "-" if list(curves).index(experiment) < len(PALETTE) else "-.",
            )
            axis.fill_between(generations, low, high, color=colors[experiment], alpha=0.16, linewidth=0)
            [lines[experiment]] = axis.plot(
                generations,
                median,
                line_style,
                color=colors[experiment],
                marker="o" * (len(generations) == 1),
            )
            plotted_values += [low[len(generations) // 20 :], high[len(generations) // 20 :]]
        for experiment in experiments:
            if experiment.kind == "naive" and not np.isnan(
                naive := results.get_median(experiment.dataset, experiment.method, metric)
            ):
                lines[experiment] = axis.axhline(naive, color=MUTED_COLOR, linestyle="--", linewidth=1)
                plotted_values.append(np.array([naive]))
        axis.set(xlabel="Generation", xmargin=0, ylim=_compute_limits(np.concatenate(plotted_values)))
        axis.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    names = [escape_label(experiment.method, 60) for experiment in lines]
    column_count = max(1, 130 // (max(map(len, names)) + 10))
    legend = figure.legend(lines.values(), ["x"] * len(names), loc="outside upper center", ncols=column_count)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # As a label, a name that starts with an underscore would be omitted.
    return figure


def plot_boxes(results: CampaignTables, experiments: list[Experiment]) -> Figure | None:
    """Plot one dataset's final metrics over the seeds, with a box for each method."""
    experiments = experiments[:MAX_BOXES]
    colors = [_assign_colors(experiments).get(experiment, MUTED_COLOR) for experiment in experiments]
    metrics = [metric for group in group_by_metric_name(results.metrics).values() for metric in group]
    if not metrics:
        return None
    figure, axes = _create_grid(metrics, 0.7 + 0.19 * len(experiments), share_y=True)
    for metric, axis in axes.items():
        outliers = {
            row: _draw_box(axis, row, finite_values, colors[row])
            for row, experiment in enumerate(experiments)
            if len(finite_values := results.get_finite_values(experiment.dataset, experiment.method, metric))
        }
        low, high = axis.dataLim.intervalx
        margin = (high - low) / 2 or np.inf
        for row, values in outliers.items():
            _draw_outliers(axis, row, values, colors[row], low - margin, high + margin)
        axis.set_yticks(
            range(len(experiments)), [escape_label(experiment.method, 48) for experiment in experiments]
        )
        axis.set(
            ylim=(len(experiments) - 0.4, -0.6),
            xlabel=f"{'Lower' if is_error_metric(metric) else 'Higher'} is better",
        )
        axis.tick_params(axis="y", length=0, labelcolor=TEXT_COLOR)
        axis.locator_params(axis="x", nbins=6)
        if is_error_metric(metric) and 0 < LOG_SCALE_MIN_RATIO * low < high:
            axis.set_xscale("log")
            axis.xaxis.set_major_formatter("{x:g}")
            axis.minorticks_off()
    return figure


def _draw_box(axis: Axes, row: int, values: Floats, color: str) -> Floats:
    """Draw the quartiles of `values`, with whiskers up to 1.5 interquartile ranges. Return the outliers."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    is_inlier = (low - 1.5 * (high - low) <= values) & (values <= high + 1.5 * (high - low))
    axis.plot([values[is_inlier].min(), values[is_inlier].max()], [row, row], color=color, linewidth=1)
    axis.fill_between([low, high], row - 0.3, row + 0.3, color=color, alpha=0.45, linewidth=0)
    axis.plot([median, median], [row - 0.3, row + 0.3], color=TEXT_COLOR, solid_capstyle="butt")
    return values.compress(~is_inlier)


def _draw_outliers(axis: Axes, row: int, values: Floats, color: str, low: float, high: float) -> None:
    """Draw the outliers in `values`. Those below `low` or above `high` become one triangle at that limit."""
    masks = {"o": (low <= values) & (values <= high), "<": values < low, ">": values > high}
    for marker, mask in masks.items():
        if len(positions := np.unique(values[mask].clip(low, high))):
            axis.plot(
                positions,
                np.full(len(positions), row),
                marker,
                color=color,
                markersize=2.2 if marker == "o" else 4,
            )


def _assign_colors(experiments: list[Experiment]) -> dict[Experiment, str]:
    searches = (experiment for experiment in experiments if experiment.kind in OBJECTIVES)
    return {experiment: PALETTE[index % len(PALETTE)] for index, experiment in enumerate(searches)}


def _create_grid(
    metrics: list[str], height: float, legend_height: float = 0, share_y: bool = False
) -> tuple[Figure, dict[str, Axes]]:
    """Create a titled subplot of `height` inches for each of `metrics`, in two columns."""
    column_count, row_count = min(2, len(metrics)), -(-len(metrics) // 2)
    figure = create_figure(row_count * height + legend_height)
    subplots = figure.subplots(row_count, column_count, sharey=share_y, squeeze=False).ravel()
    for unused in subplots[len(metrics) :]:
        unused.remove()
    for metric, axis in zip(metrics, subplots, strict=False):
        axis.set_title(format_metric_title(metric))
    return figure, dict(zip(metrics, subplots, strict=False))


def _compute_limits(values: Floats) -> tuple[float, float] | None:
    """Return axis limits that contain the finite `values`, or None if these are constant."""
    values = values[abs(values) < 1e300]
    if not len(values) or np.ptp(values) <= 1e-9 * abs(values).max():
        return None
    return values.min() - 0.06 * np.ptp(values), values.max() + 0.12 * np.ptp(values)
