"""Text about a run that the terminal summary and the HTML report share."""

from typing import Any

from skerry.engine.language.formatter import format_expression
from skerry.engine.model.formatter import format_bounds, format_graph
from skerry.engine.model.model import Model
from skerry.engine.nodes import WeightedSumNode

METRIC_LABELS = {"order": "order", "ic": "IC", "mse": "MSE", "mae": "MAE"}
FACTOR_HEADER = ["factor", "contribution", "weight", "IC", "test IC", "turnover"]
TRADING_HEADER = ["top less bottom fifth", "spread a year", "Sharpe ratio", "max drawdown"]

_COMBINER_LABELS = {
    "mvl": "a weighted sum of their ranks",
    "pgm": "a weighted sum of their ranks and by grids over pairs of them (PGM)",
    "svm": "a weighted sum of their ranks and by a cubic SVM on the strongest",
}
_MAX_TERM_LINES = 24
_MAX_LINE_LENGTH = 600


def format_formula_lines(model: Model, max_lines: int = 8) -> list[str]:
    """Format `model` in about `max_lines` lines. A weighted sum has one rounded term per line."""
    root, graph = model.graph.root, model.graph
    if model.origins and model.origins.birth.operator == "committee":
        return [
            f"{model.target} = the mean of {len(graph.terms)} formulas, which beat any one on validation",
            *_format_bounds(model),
            "(`skerry export` prints them; set max_size for one formula that can be read)",
        ]
    if len(graph.nodes) == 1 and isinstance(root, WeightedSumNode):
        lines = [f"{model.target} = {root.intercept:.{6 if abs(root.intercept) < 1e4 else 15}g}"]
        lines += [
            f"  {'-+'[weight >= 0]} {abs(weight):.6g} * {format_expression(term, model.column_names, 3)}"
            for weight, term in zip(root.weights, graph.terms, strict=True)
        ]
        max_lines = max(max_lines, 1 + _MAX_TERM_LINES) if graph.grammar else max_lines
    else:
        lines = format_graph(graph, model.column_names).splitlines()
    truncated = [*map(_truncate_line, lines[:max_lines])]
    if truncated != lines:
        truncated.append("... (`skerry export` prints all of it)")
    return truncated + _format_bounds(model)


def _format_bounds(model: Model) -> list[str]:
    """Return the line that shows the output bounds of `model`, if it has any."""
    if not (bounds := model.output_bounds.bounds):
        return []
    return [_truncate_line(f"bounded: {format_bounds(model.target, bounds, model.column_names)}")]


def _truncate_line(line: str) -> str:
    return line if len(line) < _MAX_LINE_LENGTH else line[:_MAX_LINE_LENGTH] + " ..."


def build_metric_rows(summary: dict[str, Any]) -> list[list[Any]]:
    """Return a label and the values of `METRIC_LABELS` for each part of the split and each baseline."""
    test_label = "test, folds joined" if summary["data"]["folds"] else "test"
    parts = {"train": summary["train"], "validation": summary["validation"], test_label: summary["test"]}
    parts |= {f"test, {name} baseline": metrics for name, metrics in summary["baselines"].items()}
    return [[label, *(metrics[key] for key in METRIC_LABELS)] for label, metrics in parts.items() if metrics]


def format_notes(summary: dict[str, Any]) -> list[str]:
    """Return the sentences that explain the rows of `build_metric_rows`."""
    notes = []
    if naive := summary["baselines"].get("naive"):
        inputs = summary["baselines"]["linear"].get("inputs", "the features")
        notes.append(f"The naive baseline is {naive['rule']}; the linear one is least squares on {inputs}.")
    if (mining := summary.get("mining")) and mining["training_end"]:
        notes.append(
            "The tested model was fitted on the training and validation periods. "
            * (not summary["data"]["folds"])
            + f"The delivered model is fitted up to {mining['training_end']}, "
            f"and needs {mining['lookback'] + 1} periods of prices."
        )
    if summary["data"]["folds"]:
        notes.append(
            "Each fold was predicted from the rows before it. The formula shown is the walk-forward step "
            "after the last fold, for use on new rows."
        )
    return notes


def describe_factors(summary: dict[str, Any]) -> str:
    count, combiner = len(summary["factors"]), summary["mining"]["combiner"]
    return f"{count} factor{'s' * (count != 1)}, combined by {_COMBINER_LABELS[combiner]}"


def build_factor_rows(summary: dict[str, Any]) -> list[list[str]]:
    """Return the cells of `FACTOR_HEADER` for each factor, by descending contribution."""
    formats = {"contribution": ".1%", "weight": "+.2g", "ic": "+.4f", "test_ic": "+.4f", "turnover": ".0%"}
    return [
        [
            factor["formula"],
            *("-" if factor[key] is None else format(factor[key], spec) for key, spec in formats.items()),
        ]
        for factor in sorted(summary["factors"], key=lambda factor: -factor["contribution"])
    ]


def build_trading_rows(trading: dict[str, Any]) -> list[list[str]]:
    """Return the cells of `TRADING_HEADER`, before and after costs. Returns are in percent of one side."""
    scale, labels = (
        1 if trading["unit"] == "percent" else 100,
        {"gross": "before costs", "net": f"after {trading['cost_bps']:g} bp a trade"},
    )
    return [
        [
            label,
            f"{scale * result['annual_spread']:.1f}%",
            "-" if result["sharpe"] is None else f"{result['sharpe']:.2f}",
            f"{scale * result['max_drawdown']:.1f}%",
        ]
        for key, label in labels.items()
        if None not in ((result := trading[key])["annual_spread"], result["max_drawdown"])
    ]


def describe_style_free_ic(summary: dict[str, Any]) -> str:
    if (mining := summary.get("mining")) is None or mining["style_free_ic"] is None:
        return ""
    styles = ", ".join(dict.fromkeys(style.split()[0] for style in mining["styles"]))
    styles, ic = " and ".join(styles.rsplit(", ", 1)), summary["test"]["ic"]
    return f"Of the test IC of {ic:.4f}, {mining['style_free_ic']:.4f} is left without {styles}."


def describe_null_runs(summary: dict[str, Any]) -> str:
    null_runs = summary["null_runs"]
    train_ic, test_ic = (max(run[part]["ic"] for run in null_runs["runs"]) for part in ("train", "test"))
    return (
        f"On permuted targets, the search reached an IC of up to {train_ic:.4f} in training and "
        f"{test_ic:.4f} in the test. Of {null_runs['count']} null runs, {null_runs['as_good']} matched this "
        f"run's test IC and {null_runs['claimed_skill']} passed the test for skill."
    )
