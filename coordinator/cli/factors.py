"""The `factors` command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from skerry.coordinator.cli import data, options

_MAX_PRINTED_FACTORS = 20
_PRINTED_FORMATS = {
    "ic": "{:.4f}",
    "ic_ratio": "{:.2f}",
    "p_adjusted": "{:.2g}",
    "annual_spread": "{:.1%}",
    "annual_net_spread": "{:.1%}",
    "turnover": "{:.0%}",
}


def factors(
    context: typer.Context,
    factor_file: Annotated[Path, typer.Argument(help="A text file with name = formula on each line.")],
    prices: data.Prices,
    out: Annotated[Path | None, typer.Option(help="The output directory.")] = None,
    dialect: options.Dialect = None,
    every: data.Every = "week",
    horizon: data.Horizon = 1,
    delay: data.Delay = 1,
    cost_bps: Annotated[float, typer.Option(help="The cost of each trade, in basis points.")] = 10.0,
    period: options.Period = None,
    entity: options.Entity = None,
    close: data.Close = None,
    wide: data.Wide = False,
    where: data.Where = None,
    no_report: options.NoReport = False,
    date_order: data.DateOrder = None,
    decimal: data.Decimal = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    header: data.Header = None,
    sheet: data.Sheet = None,
) -> None:
    """Compute factors on raw prices, and report how well each one ranks the following returns."""
    from skerry.coordinator.factors.analysis import analyze_factors

    output_directory = out or Path("runs", f"{factor_file.stem}-{time.strftime('%Y%m%d-%H%M%S')}")
    analysis = analyze_factors(
        factor_file,
        prices,
        output_directory,
        dialect=dialect,
        every=every,
        horizon=horizon,
        delay=delay,
        cost_bps=cost_bps,
        period=period,
        entity=entity,
        close=close,
        wide=wide,
        where=where,
        report=not no_report,
        **data.get_read_options(context),
    )
    strongest = analysis.factors.sort_values("ic_ratio", key=abs, ascending=False, kind="stable")[
        :_MAX_PRINTED_FACTORS
    ]
    formatters = {name: text.format for name, text in _PRINTED_FORMATS.items()}
    typer.echo(strongest[["name", *formatters]].to_string(index=False, formatters=formatters, na_rep="-"))
    typer.echo(
        f"\n{len(analysis.factors)} factors were measured and {len(analysis.summary['skipped'])} skipped."
    )
    typer.echo(options.format_output_location(output_directory, no_report))
