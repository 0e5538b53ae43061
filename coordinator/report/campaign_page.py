"""A campaign's report: the HTML page, and a file for each table and figure."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from skerry.coordinator.campaign.outputs import REPORT_NAME
from skerry.coordinator.campaign.results import MAX_CURVE_RUNS, CampaignTables
from skerry.coordinator.report import campaign_tables as tables
from skerry.coordinator.report.campaign_plots import MAX_BOXES, MAX_CURVES, plot_boxes, plot_curves
from skerry.coordinator.report.page import apply_plot_style, render_page, render_pdf, render_svg

MAX_PLOTTED_DATASETS = 40
_MAX_TABLE_ROWS = 2000


def render_campaign_report(results: CampaignTables, comparisons: pd.DataFrame) -> dict[str, bytes]:
    """Return the report's files, by their path in the output directory."""
    manifest, files = results.manifest, dict[str, bytes]()
    medians, tests = (
        list(tables.build_median_tables(results)),
        list(tables.build_comparison_tables(results, comparisons)),
    )
    ranks, details = (
        tables.build_rank_table(results),
        [tables.build_quartile_table(results), tables.build_cost_table(results)],
    )
    for table in filter(None, [*medians, *tests, ranks, *details]):
        files |= {f"tables/{name}": content for name, content in table.render_files().items()}
    with apply_plot_style():
        sections = list(_render_dataset_sections(results, files))
    failed = results.table[results.table["status"] == "failed"]
    causes = Counter(zip(failed["dataset"], failed["method"], failed["error"], strict=True))
    files[REPORT_NAME] = render_page(
        "campaign.html",
        title=results.settings.title,
        manifest=manifest,
        statuses=Counter(results.table["status"]),
        releases=results.table.groupby(["release", "method"]).size().reset_index().to_numpy().tolist(),
        release_count=results.table["release"].nunique(),
        failures=[(*cause, count) for cause, count in causes.most_common(20)],
        medians=medians,
        tests=tests,
        ranks=ranks,
        details=details,
        sections=sections,
        limits={"runs": MAX_CURVE_RUNS, "curves": MAX_CURVES, "boxes": MAX_BOXES, "rows": _MAX_TABLE_ROWS},
    )
    return files


def _render_dataset_sections(results: CampaignTables, files: dict[str, bytes]) -> Iterator[dict[str, Any]]:
    """Yield each dataset's figures as SVG, and add them to `files` as PDF."""
    for number, dataset in enumerate(results.manifest.datasets[:MAX_PLOTTED_DATASETS], 1):
        experiments = [
            experiment for experiment in results.manifest.experiments if experiment.dataset == dataset.name
        ]
        slug = "-".join(re.findall("[a-z0-9]+", dataset.name.lower()))[:40]
        section: dict[str, Any] = {"dataset": dataset}
        for kind, plot in (("curves", plot_curves), ("boxes", plot_boxes)):
            if figure := plot(results, experiments):
                section[kind] = render_svg(figure)
                figure.set_layout_engine("none")  # Reuse the SVG's layout, which is half the cost.
                files[f"figures/{kind}-{number}-{slug}.pdf"] = render_pdf(figure)
        yield section
