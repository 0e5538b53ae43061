"""A campaign's comparisons, page, tables and figures."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import skerry
from skerry.coordinator.campaign.runner import write_results
from skerry.coordinator.campaign.store import CampaignStore
from skerry.coordinator.report.tables import FormattedCell, ReportTable

SPECIAL_TEXT = '_<script>"$\\x{$ & 5% | 株'
SPREADSHEET_FORMULA = "=1+1/../x"


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text)


def test_report_is_complete_reproducible_and_escapes_text(config, panel, tmp_path):
    weekly = {"frame": panel, "target": "next_return", "period": "week", "features": ["close", "noise"]}
    config["datasets"] = {SPREADSHEET_FORMULA: config["datasets"]["toy"], "weekly": weekly}
    config["methods"] |= {
        SPECIAL_TEXT: {"search": {"generations": 4, "population": 8}, "islands": ["hybrid"]}
    }
    config["report"] = {"title": SPECIAL_TEXT, "metrics": ["test_mae", "test_ic"]}
    results = skerry.campaign(config, tmp_path, inline=True).results
    page = ParsedPage(text := (tmp_path / "report.html").read_text())
    assert page.tags.count("svg") == 4
    assert "script" not in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert all(SPECIAL_TEXT in ParsedPage(figure).texts for figure in re.findall("<svg.*?</svg>", text, re.S))
    assert "only the randomness of the search" in text
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == [
        f"{kind}-{name}.pdf" for kind in ("boxes", "curves") for name in ("1-1-1-x", "2-weekly")
    ]
    medians = pd.read_csv(tmp_path / "tables/medians-mae.csv", index_col=0)
    expected = results.groupby(["method", "dataset"], sort=False)["test_mae"].median().unstack(sort=False)
    assert medians.columns.tolist() == [f"'{SPREADSHEET_FORMULA}, test", "weekly, test"]
    assert medians.to_numpy() == pytest.approx(expected.to_numpy())
    ranks = pd.read_csv(tmp_path / "tables/ranks.csv")["Test MAE"][:3]
    assert ranks.tolist() == expected.rank().mean(axis=1).tolist()

    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    write_results(CampaignStore(tmp_path))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == files


def test_comparisons_agree_with_scipy(config):
    config["methods"]["naive"] = {"baseline": "naive"}
    families = [{"method": "linear", "metrics": ["test_mae", "test_order"]}]
    report = {"correction": "bonferroni", "comparisons": families}
    result = skerry.campaign(config | {"seeds": 8, "report": report}, inline=True)
    assert result.comparisons["method_b"].tolist() == ["gsgp", "naive"] * 2
    for row in result.comparisons.itertuples():
        a, b = (
            result.results.set_index("method").loc[name, row.metric] for name in (row.method_a, row.method_b)
        )
        assert row.p_value == pytest.approx(stats.wilcoxon(a, b).pvalue)
        assert row.p_adjusted == min(1, 2 * row.p_value)
        assert row.effect_size == pytest.approx(stats.mannwhitneyu(a, b).statistic / 64)
    assert result.comparisons.query("method_b == 'naive'")["better"].tolist() == ["linear", "linear"]


def test_report_handles_one_method_one_seed_and_no_test_rows(config, tmp_path):
    config["datasets"]["toy"]["split"] = {"test": 0, "validation": 0}
    del config["methods"]["linear"]
    result = skerry.campaign(config | {"seeds": 1}, tmp_path, inline=True)
    assert result.comparisons.empty
    assert np.isnan(result.results["test_mae"].item())
    assert ParsedPage((tmp_path / "report.html").read_text()).tags.count("svg") == 2


def test_table_formats_escape_special_characters():
    rows = [["[a_b]|\n<i>", FormattedCell(0.0001234, "<0.001", True)], ["@x 5%\\", np.nan]]
    table = ReportTable("t", "A & B", ["Method", "p"], rows)
    assert table.format_csv() == 'Method,p\n"[a_b]|\n<i>",0.0001234\n\'@x 5%\\,\n'
    assert table.format_markdown().splitlines()[2:] == [
        "| Method | p |",
        "| :-- | --: |",
        r"| \[a\_b\]\| \<i\> | **\<0.001** |",
        "| \\@x 5%\\\\ | \N{EN DASH} |",
    ]
    assert table.format_latex().splitlines()[7:9] == [
        r"{[}a\_b{]}\textbar{} \textless{}i\textgreater{} & \textbf{\textless{}0.001} \\",
        r"@x 5\%\textbackslash{} & -- \\",
    ]
    assert table.format_html_rows()[0][1] == "<strong>&lt;0.001</strong>"
