"""The `mine` command."""

from pathlib import Path
from typing import Annotated

import typer

from skerry.coordinator.cli import data, options
from skerry.coordinator.cli.runs import execute_run

_NON_CONFIG_OPTIONS = (
    "source",
    "unexpected_arguments",
    "out",
    "no_report",
    "settings",
    "workers",
    "address",
    "inline",
)


def mine(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(help="Prices, as for prepare, or a TOML config.")],
    unexpected_arguments: options.UnexpectedArguments = None,
    out: options.Out = None,
    every: Annotated[str | None, typer.Option(help="hour, day, week or month; week by default.")] = None,
    horizon: options.Horizon = None,
    delay: options.Delay = None,
    universe: Annotated[
        str | None, typer.Option(help='The rows to rank, such as "rank(ts_mean(close*volume, 20)) > 0.3".')
    ] = None,
    neutralize: Annotated[
        list[str] | None,
        typer.Option(help="A column of groups, or a formula, to be neutral to; may be repeated."),
    ] = None,
    known_factors: Annotated[
        Path | None, typer.Option(help="A factor file: search for and test only what it lacks.")
    ] = None,
    dialect: Annotated[str | None, typer.Option(help="That file's dialect, if it is not detected.")] = None,
    join: options.Join = None,
    join_date: options.JoinDate = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="Further columns to mine; repeat, or use commas.")
    ] = None,
    max_factors: options.MaxFactors = None,
    cost_bps: Annotated[
        float | None,
        typer.Option(help="Price each trade in the search too. The report assumes 10 by default."),
    ] = None,
    period: options.Period = None,
    entity: options.Entity = None,
    close: data.Close = None,
    wide: data.Wide = False,
    where: data.Where = None,
    features: options.Features = None,
    exclude: options.Exclude = None,
    allow_leaks: options.AllowLeaks = None,
    test_from: options.TestFrom = None,
    folds: options.Folds = None,
    null_runs: options.NullRuns = None,
    generations: options.Generations = None,
    seconds: options.Seconds = None,
    evaluations: options.Evaluations = None,
    max_size: Annotated[int | None, typer.Option(help="The maximum size of one factor.")] = None,
    seed: options.Seed = None,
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
    """Mine factors from raw prices, combine them, and evaluate the model on held-out test periods."""
    options.reject_unexpected_arguments(unexpected_arguments)
    from skerry.coordinator.mine import build_mining_config

    given = options.collect_given_options(context.params, context.params.keys() - _NON_CONFIG_OPTIONS)
    config = build_mining_config(options.get_base_config(source), given, options.parse_assignments(settings))
    execute_run(config, source, out, workers, address, inline, no_report)
