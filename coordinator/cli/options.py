"""Options that several commands share, and their conversion to a `RunConfig`."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skerry.coordinator.cli.data import READ_OPTIONS
from skerry.engine.errors import SkerryError

if TYPE_CHECKING:
    from skerry.coordinator.config import RunConfig

Target = Annotated[str | None, typer.Option(help="The column to predict.")]
Period = Annotated[str | None, typer.Option(help="The column of dates or period numbers.")]
Entity = Annotated[str | None, typer.Option(help="The column of entity IDs, such as tickers.")]
Features = Annotated[list[str] | None, typer.Option(help="The only features; repeat, or use commas.")]
Exclude = Annotated[
    list[str] | None, typer.Option(help="Columns to exclude from the features; repeat, or use commas.")
]
AllowLeaks = Annotated[
    list[str] | None, typer.Option(help="Features that the leak check skips; repeat, or use commas.")
]
TargetUnit = Annotated[str | None, typer.Option(help="fraction or percent: the target's unit, for costs.")]
CostBps = Annotated[float | None, typer.Option(help="The cost of each trade; 10 basis points by default.")]
Horizon = Annotated[int | None, typer.Option(help="The periods that the target looks ahead.")]
TestFrom = Annotated[
    str | None, typer.Option(help="The first test period; else the last quarter is the test.")
]
Objective = Annotated[str | None, typer.Option(help="arc, mse or mae.")]
Dialect = Annotated[str | None, typer.Option(help="alpha101 or qlib; the default is Skerry's own language.")]
Out = Annotated[Path | None, typer.Option(help="The output directory. A run that it contains is resumed.")]
Folds = Annotated[int | None, typer.Option(help="Walk forward through the test periods in folds.")]
NullRuns = Annotated[int | None, typer.Option(help="Repeat the search on permuted targets.")]
Generations = Annotated[int | None, typer.Option(help="A budget in generations.")]
Seconds = Annotated[float | None, typer.Option(help="A budget in seconds of search.")]
Evaluations = Annotated[int | None, typer.Option(help="A budget in candidates scored.")]
MaxFactors = Annotated[int | None, typer.Option(help="The most factors in a mined model; 100 by default.")]
Delay = Annotated[
    int | None, typer.Option(help="For raw prices: the bars from the signal to the target's start.")
]
Join = Annotated[
    Path | None, typer.Option(help="A table, such as fundamentals, to join by publication date.")
]
JoinDate = Annotated[str | None, typer.Option(help="That table's column of publication dates.")]
Seed = Annotated[int | None, typer.Option(help="The random seed.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", help="Any setting, such as migration.every=5; may be repeated.")
]
Workers = Annotated[int | None, typer.Option(help="The number of CPUs to use. The default is all.")]
Address = Annotated[str | None, typer.Option(help="Join the Ray cluster at this address.")]
Inline = Annotated[bool, typer.Option("--inline", help="Run in this process, without Ray.")]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write no report.html.")]
# Catches the `b` of `--exclude a b`, for a better message. The usage line says that only options follow.
UnexpectedArguments = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="OPTIONS")]

# The options that override configuration keys, by key prefix.
_CONFIG_OPTIONS = {
    "": ("seed",),
    "data.": (
        "target",
        "period",
        "entity",
        "features",
        "exclude",
        "allow_leaks",
        "target_unit",
        *READ_OPTIONS,
    ),
    "data.prices.": ("every", "delay", "close", "wide", "where"),
    "split.": ("horizon", "test_from", "folds"),
    "search.": ("objective", "generations", "seconds", "evaluations", "max_size", "max_factors"),
    "verdict.": ("null_runs",),
    "report.": ("cost_bps",),
}


def parse_assignments(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `key=value` `pairs` by dotted key. A value that is not valid TOML is a string."""
    values = {}
    for pair in pairs or ():
        key, separator, text = (part.strip() for part in pair.partition("="))
        if not separator:
            raise SkerryError(f"--set takes key=value, not {pair!r}")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
        except (ValueError, RecursionError) as error:
            raise SkerryError(f"--set {key} has an invalid value: {error!s:.80}") from None
    return values


def collect_given_options(arguments: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return those of `names` that are set in `arguments`, with lists of columns split at commas."""
    return {
        name: ",".join(value).split(",") if name in ("features", "exclude", "allow_leaks", "keep") else value
        for name in names
        if (value := arguments.get(name)) not in (None, (), []) and value is not False
    }


def get_base_config(source: Path) -> Path | dict[str, Any]:
    """Return the config that `source`, a TOML file or a data file, stands for."""
    return source if source.suffix.lower() == ".toml" else {"data": {"path": source}}


def build_config(source: Path, arguments: Mapping[str, Any]) -> RunConfig:
    """Load `source`, a TOML file or a data file, and override it with a command's `arguments`."""
    reject_unexpected_arguments(arguments["unexpected_arguments"])
    from skerry.coordinator.config import load_config

    overrides = {
        prefix + name: value
        for prefix, names in _CONFIG_OPTIONS.items()
        for name, value in collect_given_options(arguments, names).items()
    }
    return load_config(get_base_config(source), overrides | parse_assignments(arguments["settings"]))


def format_output_location(output_directory: Path, no_report: bool) -> str:
    return f"The results are in {output_directory}" + (
        "" if no_report else f"; open {output_directory / 'report.html'}"
    )


def reject_unexpected_arguments(arguments: Sequence[str] | None) -> None:
    if arguments:
        raise SkerryError(
            f"unexpected argument {arguments[0]!r}. An option takes one value: list columns with commas, "
            "as in --exclude a,b, repeat --set for each key, and quote a name or a formula with spaces"
        )
