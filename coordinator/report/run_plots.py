"""The plots of a run's report. The number of points in each is bounded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from skerry.coordinator.metrics.portfolio import LongShortBacktest
from skerry.coordinator.report.page import (
    FIGURE_WIDTH_INCHES,
    LOG_SCALE_MIN_RATIO,
    MUTED_COLOR,
    PALETTE,
    TEXT_COLOR,
    escape_label,
)
from skerry.engine.objectives.base import Objective
from skerry.islands.settings import CONFIGURABLE_KINDS

_MAX_POINTS = 600
_MAX_LABELED_ISLANDS = len(PALETTE)
_MAX_HISTORY_POINTS = 200
_MAX_LINES_PER_KIND = 64
_BLUE, _ORANGE, _GREEN = PALETTE[:3]


def plot_test_results(periods: pd.DataFrame, test_predictions: pd.DataFrame | None) -> Figure:
    """Plot the IC by period, or `test_predictions` if given, and the mean target by quantile."""
    figure, (left, right) = _create_subplots(2.2, 1)
    if test_predictions is None:
        _plot_ic_by_period(left, periods)
    elif "period" in test_predictions:
        _plot_series(left, test_predictions)
    else:
        _plot_scatter(left, test_predictions)
    means = periods.filter(like="quantile_").mean().to_numpy()
    right.bar(np.arange(len(means)) + 1, means - means.mean(), color=_BLUE, width=0.7)
    right.axhline(0, color=MUTED_COLOR, linewidth=0.8)
    right.set(title="Mean target, above average", xlabel="quantile of the prediction, low to high")
    right.set_xticks(np.arange(len(means)) + 1)
    right.grid(False, axis="x")
    return figure


def plot_backtest(backtest: LongShortBacktest, costs_bps: Sequence[float]) -> Figure:
    """Plot the cumulative spread and the turnover. The line with the ID `net-N` is net of `costs_bps[N]`."""
    figure, (left, *right) = _create_subplots(2.2, 1) if backtest.has_turnover else _create_subplots(1)
    labels, indices = backtest.periods["period"], _sample_indices(len(backtest.periods))
    left.axhline(0, color=MUTED_COLOR, linewidth=0.8)
    left.plot(
        indices, backtest.compute_cumulative_returns(0).iloc[indices], color=_BLUE, label="before costs"
    )
    for index, cost in enumerate(costs_bps[1:], 1):
        name = "after costs" if index == 1 else None
        left.plot(
            indices,
            backtest.compute_cumulative_returns(cost).iloc[indices],
            color=_ORANGE,
            label=name,
            gid=f"net-{index}",
        )
    left.set_title("Cumulative top-minus-bottom spread")
    left.legend(loc="best")
    _set_period_ticks(left, labels)
    for axes in right:
        axes.plot(indices, backtest.periods["turnover"].iloc[indices], color=_BLUE, linewidth=1)
        axes.set(title="Turnover", ylim=(0, 1.02))
        _set_period_ticks(axes, labels, tick_count=2)
    return figure


def plot_search(front: Sequence[dict[str, Any]], history: pd.DataFrame, objective: type[Objective]) -> Figure:
    """Plot the Pareto `front`, and each island's best training metric by generation."""
    figure, (left, right) = _create_subplots(1, 1, right=0.83)  # The right margin holds the legend.
    if front:
        _plot_front(left, pd.DataFrame(front).astype({"train": float, "validation": float}), objective)
    direction = "higher" if objective.is_higher_better else "lower"
    left.set(
        title="Size against fitness",
        xlabel="size",
        ylabel=f"{objective.metric_label} ({direction} is better)",
    )
    is_inactive = ~history["kind"].isin(CONFIGURABLE_KINDS) & (
        history["best"] == history.groupby("island")["best"].transform("first")
    )
    history = history[~is_inactive]
    best = history.pivot(index="generation", columns="island", values="best").replace(np.inf, np.nan)
    best, kinds = (
        best.iloc[_sample_indices(len(best), _MAX_HISTORY_POINTS)],
        history.groupby("island")["kind"].first(),
    )
    has_island_labels = len(kinds) <= _MAX_LABELED_ISLANDS
    groups = kinds.groupby(kinds.index.astype(str) + " " + kinds if has_island_labels else kinds, sort=False)
    for index, (name, members) in enumerate(groups):
        style: dict[str, Any] = {
            "color": PALETTE[index % len(PALETTE)],
            "linewidth": 1.5 if has_island_labels else 0.7,
        }
        lines = right.plot(
            best[members.index[:_MAX_LINES_PER_KIND]], marker="o" if len(best) == 1 else "", **style
        )
        lines[0].set_label(name if has_island_labels else f"{name} ({len(members)})")
    right.set(title="Each island's best, on training rows", xlabel="generation")
    right.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    _choose_metric_scale(right, best.to_numpy(), objective)
    if len(kinds):
        right.legend(loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure


def plot_null_runs(summary: dict[str, Any]) -> Figure:
    """Plot the run's training and test IC among those of the null runs."""
    figure, subplots = _create_subplots(1, 1, height=2.3)
    for axes, (part, title) in zip(
        subplots, {"train": "Training IC", "test": "Test IC"}.items(), strict=True
    ):
        values = [run[part]["ic"] for run in summary["null_runs"]["runs"]]
        axes.plot(
            values, np.linspace(0.1, 0.6, len(values)), "o", color=MUTED_COLOR, alpha=0.6, label="null runs"
        )
        axes.axvline(summary[part]["ic"], color=_ORANGE, label="this run")
        axes.set(title=title, yticks=[], ylim=(0, 1))
    subplots[0].legend(loc="upper center", ncols=2)
    return figure


def _create_subplots(*widths: float, height: float = 2.9, right: float = 0.97) -> tuple[Figure, list[Axes]]:
    """Create subplots with the relative `widths`. Fixed margins take half the time of a layout engine."""
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, height))
    margins = {
        "left": 0.095,
        "right": right,
        "bottom": 0.45 / height,
        "top": 1 - 0.3 / height,
        "wspace": 0.22,
    }
    subplots = list(
        figure.subplots(1, len(widths), squeeze=False, width_ratios=widths, gridspec_kw=margins)[0]
    )
    for axes in subplots:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.6g}"))
    return figure, subplots


def _sample_indices(count: int, max_count: int = _MAX_POINTS) -> list[int]:
    """Return up to `max_count` evenly spaced indices below `count`, including the first and the last."""
    return [round(index) for index in np.linspace(0, count - 1, min(count, max_count))]


def _set_period_ticks(axes: Axes, labels: pd.Series[Any], tick_count: int = 4) -> None:
    indices = _sample_indices(len(labels), tick_count)
    axes.set_xticks(indices, [escape_label(text, 19) for text in labels.iloc[indices].astype(str)])
    if len(indices) > 1:
        axes.get_xticklabels()[-1].set_horizontalalignment("right")


def _plot_ic_by_period(axes: Axes, periods: pd.DataFrame) -> None:
    periods_per_bar = -(-len(periods) // _MAX_POINTS)
    bars = periods["ic"].groupby(np.arange(len(periods)) // periods_per_bar).mean().fillna(0)
    axes.stairs(bars, np.arange(len(bars) + 1) * periods_per_bar - 0.5, fill=True, color=_BLUE, alpha=0.35)
    indices = _sample_indices(len(periods))
    for column, name, color in (("ic", "cumulative mean", _BLUE), ("linear_ic", "linear baseline", _GREEN)):
        axes.plot(indices, periods[column].expanding().mean().iloc[indices], color=color, label=name)
    axes.axhline(0, color=MUTED_COLOR, linewidth=0.8)
    axes.set_title("IC by period" + f", in means of {periods_per_bar}" * (periods_per_bar > 1))
    axes.margins(x=0.01, y=0.2)
    axes.legend(loc="upper right", ncols=2)
    _set_period_ticks(axes, periods["period"])


def _plot_series(axes: Axes, test_predictions: pd.DataFrame) -> None:
    test_predictions, indices = test_predictions.sort_values("period"), _sample_indices(len(test_predictions))
    axes.plot(
        indices, test_predictions["score"].iloc[indices], color=MUTED_COLOR, linewidth=0.9, label="target"
    )
    axes.plot(
        indices, test_predictions["estimate"].iloc[indices], color=_BLUE, linewidth=1.2, label="prediction"
    )
    axes.set_title("Target and prediction")
    axes.margins(y=0.2)
    axes.legend(loc="upper right", ncols=2)
    _set_period_ticks(axes, test_predictions["period"])


def _plot_scatter(axes: Axes, test_predictions: pd.DataFrame) -> None:
    sample = test_predictions.iloc[_sample_indices(len(test_predictions))]
    limits = [sample["score"].min(), sample["score"].max()]
    axes.plot(limits, limits, color=MUTED_COLOR, linewidth=0.8)
    axes.plot(sample["score"], sample["estimate"].clip(-1e300, 1e300), ".", color=_BLUE, alpha=0.5)
    axes.set(title="Prediction against target", xlabel="target", ylabel="prediction")


def _plot_front(axes: Axes, front: pd.DataFrame, objective: type[Objective]) -> None:
    selection_part = "validation" if front["validation"].notna().any() else "train"
    axes.plot(front["size"], front["train"], ".-", color=_BLUE, label="training")
    if selection_part == "validation":
        axes.plot(front["size"], front["validation"], ".-", color=_ORANGE, label="validation")
    champion = front[front["champion"]]
    axes.plot(
        champion["size"],
        champion[selection_part],
        "o",
        markersize=11,
        fillstyle="none",
        color=TEXT_COLOR,
        label="champion" if len(champion) else None,
    )
    if front["size"].max() > LOG_SCALE_MIN_RATIO * front["size"].min():
        _set_log_scale(axes, "x")
    _choose_metric_scale(axes, front[["train", selection_part]].to_numpy(), objective)
    axes.legend()


def _choose_metric_scale(axes: Axes, values: Any, objective: type[Objective]) -> None:
    positive = values[values > 0]
    if (
        not objective.is_higher_better
        and positive.size
        and positive.max() > LOG_SCALE_MIN_RATIO * positive.min()
    ):
        _set_log_scale(axes, "y")


def _set_log_scale(axes: Axes, axis_name: str) -> None:
    axes.set(**{f"{axis_name}scale": "log"})
    axis = axes.xaxis if axis_name == "x" else axes.yaxis
    axis.set_major_locator(LogLocator(numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())
