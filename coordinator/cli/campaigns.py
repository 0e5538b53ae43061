"""The `campaign` and `report` commands."""

import logging
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skerry.coordinator.cli import options
from skerry.engine.errors import SkerryError

if TYPE_CHECKING:
    import pandas as pd

    from skerry.coordinator.campaign.runner import CampaignProgress

_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 2.0

_log = logging.getLogger("skerry")


def campaign(
    source: Annotated[Path, typer.Argument(help="A campaign's TOML file.")],
    out: Annotated[
        Path | None,
        typer.Option(
            help="The output directory (default: runs/NAME for NAME.toml). Its finished runs are reused."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Validate the settings and count the pending runs.")
    ] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Any setting, such as seeds=2; may be repeated.")
    ] = None,
    no_report: options.NoReport = False,
    workers: options.Workers = None,
    address: options.Address = None,
    inline: options.Inline = False,
) -> None:
    """Compare methods on datasets over many seeds. Exits with 1 if a run failed."""
    from skerry.coordinator.campaign.config import load_campaign

    config, out = load_campaign(source, options.parse_assignments(settings)), out or Path("runs", source.stem)

    from skerry.coordinator.campaign import runner

    if dry_run:
        counts = runner.count_pending_runs(config, out, not no_report)
        totals = f"{counts['runs'].sum():,} runs, {counts['to do'].sum():,} to do"
        typer.echo(f"{counts.to_string(index=False)}\n\n{totals}")
        return
    callback = _make_progress_printer()
    try:
        results = runner.campaign(config, out, workers, address, inline, not no_report, callback).results
    except KeyboardInterrupt:
        _log.warning("\nInterrupted. The finished runs are in %s; the same command resumes.", out)
        raise
    typer.echo(f"{_format_medians(results)}\n\n{options.format_output_location(out, no_report)}")
    if failure_count := int((results["status"] == "failed").sum()):
        location = "results.parquet" if no_report else "The report"
        _log.warning(
            "Failed runs: %d. %s has their causes, and the same command retries them.",
            failure_count,
            location,
        )
        raise typer.Exit(1)


def report(
    directory: Annotated[
        Path, typer.Argument(help="The output directory of a run, a campaign or `factors`.")
    ],
) -> None:
    """Regenerate the report of an output directory from its stored files."""
    from skerry.coordinator.campaign.runner import write_results
    from skerry.coordinator.campaign.store import CampaignStore
    from skerry.coordinator.storage.directory import lock_directory
    from skerry.coordinator.storage.factor_store import read_factor_summary

    store = CampaignStore(directory)
    if read_factor_summary(directory):
        from skerry.coordinator.report.factor_page import write_factor_report

        typer.echo(write_factor_report(directory))
    elif (directory / "summary.json").is_file() and (
        (directory / "run.json").is_file() or not store.is_campaign()
    ):
        from skerry.coordinator.report.run_page import write_run_report

        typer.echo(write_run_report(directory))
    elif store.is_campaign():
        with lock_directory(directory):
            write_results(store)
        typer.echo(directory / "report.html")
    else:
        raise SkerryError(f"{directory} is not the output directory of a campaign or of a finished run")


def _make_progress_printer() -> Callable[[CampaignProgress], None]:
    """Return a rate-limited callback that prints the progress. On a terminal, it overwrites one line."""
    is_terminal, next_print_time = sys.stderr.isatty(), 0.0
    interval_seconds = _TERMINAL_INTERVAL_SECONDS if is_terminal else _LOG_INTERVAL_SECONDS

    def print_progress(progress: CampaignProgress) -> None:
        nonlocal next_print_time
        is_last = progress.done == progress.total
        if time.monotonic() < next_print_time and not is_last:
            return
        next_print_time = time.monotonic() + interval_seconds
        elapsed, eta = (timedelta(seconds=round(seconds)) for seconds in (progress.seconds, progress.eta))
        line = f"{progress.done:,}/{progress.total:,} runs in {elapsed}, ETA {eta}"
        if progress.failed:
            line += f", {progress.failed:,} failed"
        line_ending = "\r" if is_terminal and not is_last else "\n"
        print(f"{line:60}" if is_terminal else line, end=line_ending, file=sys.stderr)

    return print_progress


def _format_medians(results: pd.DataFrame) -> str:
    columns = ["train_mae", "test_mae", "train_mse", "test_mse", "test_ic", "seconds"]
    medians = results.groupby(["dataset", "method"], sort=False)[columns].median().dropna(axis=1, how="all")
    if medians.empty:
        return "No run has finished."
    return f"Medians over the seeds:\n{medians.to_string(float_format='{:.4g}'.format, na_rep='-')}"
