"""The `inspect` and `prepare` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

# The reading options, for every command that reads a table.
DateOrder = Annotated[str | None, typer.Option(help="dmy, mdy or ymd, for dates such as 01/02/03.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark: . or ,")]
Encoding = Annotated[str | None, typer.Option(help="Text encoding, if not UTF-8: cp1252, utf-16, ...")]
Separator = Annotated[str | None, typer.Option(help="The character between cells, or tab.")]
Header = Annotated[int | None, typer.Option(help="The line that names the columns, from 1; 0 if none does.")]
Sheet = Annotated[str | None, typer.Option(help="A workbook's sheet, by name or by number from 1.")]
READ_OPTIONS = ("date_order", "decimal", "encoding", "separator", "header", "sheet")

# The options of commands that read raw prices.
Prices = Annotated[
    Path, typer.Argument(help="A long table, a wide table of closes, or a directory of files.")
]
Close = Annotated[str | None, typer.Option(help="The column of closing prices.")]
Wide = Annotated[bool, typer.Option("--wide", help="Read every numeric column as one ticker's closes.")]
Every = Annotated[str, typer.Option(help="hour, day, week or month.")]
Horizon = Annotated[int, typer.Option(help="The periods that the target looks ahead.")]
Delay = Annotated[int, typer.Option(help="The source bars between the signal and the target's start.")]
Where = Annotated[
    list[str] | None, typer.Option(help="COLUMN=VALUE: keep the matching source rows; may be repeated.")
]


def get_read_options(context: typer.Context) -> dict[str, Any]:
    """Return the values of `READ_OPTIONS` in `context`."""
    return {name: context.params[name] for name in READ_OPTIONS}


def inspect(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, Arrow or a workbook.")],
    date_order: DateOrder = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    separator: Separator = None,
    header: Header = None,
    sheet: Sheet = None,
) -> None:
    """Show how a file is read: its columns, their types, and all that was skipped or assumed."""
    from skerry.coordinator.cli.table_description import describe_table
    from skerry.coordinator.data.io.reader import read_table

    typer.echo(describe_table(read_table(path, **get_read_options(context))))


def prepare(
    context: typer.Context,
    source: Prices,
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")] = Path("panel.parquet"),
    period: Annotated[str | None, typer.Option(help="The column of dates.")] = None,
    entity: Annotated[str | None, typer.Option(help="The column of tickers.")] = None,
    close: Close = None,
    wide: Wide = False,
    every: Every = "week",
    horizon: Horizon = 1,
    delay: Delay = 1,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to copy to the panel; may be repeated.")
    ] = None,
    where: Where = None,
    rank: Annotated[
        bool, typer.Option("--rank", help="Turn features into percentiles within periods.")
    ] = False,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    separator: Separator = None,
    header: Header = None,
    sheet: Sheet = None,
) -> None:
    """Turn prices into a panel of features and forward returns, ready for `skerry run`."""
    from skerry.coordinator.cli.table_description import describe_table
    from skerry.coordinator.data.prices import prepare as preparation

    panel = preparation.prepare(
        source,
        period=period,
        entity=entity,
        every=every,
        horizon=horizon,
        delay=delay,
        close=close,
        wide=wide,
        keep=keep or (),
        where=where,
        rank=rank,
        out=out,
        **get_read_options(context),
    )
    typer.echo(f"{describe_table(panel)}\n\nWrote {out}")
