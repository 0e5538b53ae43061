"""The commands that fit a model: `run` and `score`."""

import json
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skerry.coordinator.cli import data, options

if TYPE_CHECKING:
    from skerry.coordinator.config import RunConfig


def run(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(help="A TOML config, or a data file.")],
    unexpected_arguments: options.UnexpectedArguments = None,
    out: options.Out = None,
    target: options.Target = None,
    period: options.Period = None,
    entity: options.Entity = None,
    features: options.Features = None,
    exclude: options.Exclude = None,
    allow_leaks: options.AllowLeaks = None,
    target_unit: options.TargetUnit = None,
    horizon: options.Horizon = None,
    test_from: options.TestFrom = None,
    folds: options.Folds = None,
    null_runs: options.NullRuns = None,
    objective: options.Objective = None,
    generations: options.Generations = None,
    seconds: options.Seconds = None,
    evaluations: options.Evaluations = None,
    max_size: Annotated[int | None, typer.Option(help="The maximum size of the formula.")] = None,
    max_factors: options.MaxFactors = None,
    seed: options.Seed = None,
    cost_bps: options.CostBps = None,
    no_report: options.NoReport = False,
    settings: options.Set = None,
    workers: options.Workers = None,
    address: options.Address = None,
    inline: options.Inline = False,
    date_order: data.DateOrder = None,
    decimal: data.Decimal = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    header: data.Header = None,
    sheet: data.Sheet = None,
) -> None:
    """Search for a formula, and evaluate it on held-out test rows."""
    execute_run(
        options.build_config(source, context.params), source, out, workers, address, inline, no_report
    )


def execute_run(
    config: RunConfig,
    source: Path,
    out: Path | None,
    workers: int | None,
    address: str | None,
    inline: bool,
    no_report: bool,
) -> None:
    """Run `config` with a progress display, and print the summary. `source` names the default `out`."""
    out = out or Path("runs", f"{source.stem}-{time.strftime('%Y%m%d-%H%M%S')}")

    from skerry.coordinator.cli.display import format_summary, show_progress
    from skerry.coordinator.run import run as run_config

    try:
        with show_progress() as callback:
            result = run_config(config, out, workers, address, inline, not no_report, callback)
    except KeyboardInterrupt:
        status = "No model had been found yet."
        if (out / "model.json").exists():
            status = f"The best model so far and the checkpoint are in {out}; resume with --out {out}."
        logging.getLogger("skerry").warning("Interrupted. %s", status)
        raise
    typer.echo(
        f"{format_summary(result.model, result.summary)}\n\n{options.format_output_location(out, no_report)}"
    )


def score(
    context: typer.Context,
    formula: Annotated[str, typer.Argument(help='Such as "mvlregress(momentum, log(volume));".')],
    source: Annotated[Path, typer.Argument(help="A data file, raw prices, or a TOML config.")],
    unexpected_arguments: options.UnexpectedArguments = None,
    target: options.Target = None,
    period: options.Period = None,
    entity: options.Entity = None,
    features: options.Features = None,
    exclude: options.Exclude = None,
    allow_leaks: options.AllowLeaks = None,
    target_unit: options.TargetUnit = None,
    horizon: options.Horizon = None,
    test_from: options.TestFrom = None,
    folds: Annotated[
        int | None, typer.Option(help="The number of walk-forward folds, each with a refit.")
    ] = None,
    objective: options.Objective = None,
    seed: options.Seed = None,
    cost_bps: options.CostBps = None,
    settings: options.Set = None,
    dialect: options.Dialect = None,
    every: Annotated[str | None, typer.Option(help="For raw prices: hour, day, week or month.")] = None,
    delay: options.Delay = None,
    close: data.Close = None,
    wide: data.Wide = False,
    where: data.Where = None,
    save: Annotated[Path | None, typer.Option(help="Write the fitted model to this file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    date_order: data.DateOrder = None,
    decimal: data.Decimal = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    header: data.Header = None,
    sheet: data.Sheet = None,
) -> None:
    """Fit the coefficients of a formula, and evaluate it on held-out test rows."""
    config = options.build_config(source, context.params)

    from skerry.coordinator.cli.display import format_summary
    from skerry.coordinator.holdout.formula_evaluation import evaluate_formula
    from skerry.coordinator.storage.summary import summarize_evaluation

    evaluation = evaluate_formula(formula, config, dialect)
    model, summary = evaluation.main_fit.model, summarize_evaluation(evaluation)
    if save:
        model.save(save)
    typer.echo(json.dumps(summary, indent=1) if as_json else format_summary(model, summary))
