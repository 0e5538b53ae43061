"""The files of every release open, resume and report. Files of a later format version are rejected."""

import html
import json
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import skerry
from skerry.coordinator.campaign.store import CampaignStore, RunFailure
from skerry.coordinator.cli.campaigns import report
from skerry.engine.file_format import NewerFormatError
from skerry.engine.nodes import Node

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/run.toml"))


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def panel(request, tmp_path, monkeypatch):
    """The stored data. The test works in a copy of its release's directory."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return pd.read_csv("panel.csv")


@pytest.fixture
def no_damage(caplog):
    """Fail on warnings: an unreadable file is recomputed with only a warning."""
    yield
    warnings = [record.message for record in caplog.get_records("call") if record.levelno >= logging.WARNING]
    assert [text for text in warnings if "Compiling" not in text] == []


def resume_run(name, **options):
    return skerry.run("run.toml", name, inline=True, report=False, **options)


def resume_campaign(**options):
    return skerry.campaign("campaign.toml", "campaign", inline=True, report=False, **options)


def test_models_reproduce_stored_predictions(panel):
    for name, expected in pd.read_csv("models/expected.csv").items():
        actual = skerry.load(f"models/{name}.json").predict(panel[-24:], periods=panel.week[-24:])
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, err_msg=name)


def test_stored_models_cover_all_node_kinds():
    def find_concrete_classes(kind):
        classes = set() if kind.__abstractmethods__ else {kind}
        return classes.union(*map(find_concrete_classes, kind.__subclasses__()))

    files = Path(__file__).parent.glob("*/models/*.json")
    assert {type(node) for file in files for node in skerry.load(file).graph.nodes} == find_concrete_classes(
        Node
    )


@pytest.mark.usefixtures("no_damage")
def test_finished_run_is_loaded_and_rewritten_without_search(panel, caplog):
    caplog.set_level(logging.INFO, "skerry")
    summary = json.loads(Path("finished/summary.json").read_text())
    assert resume_run("finished", callback=pytest.fail).summary == summary
    Path("finished/.finished").unlink()
    assert resume_run("finished", callback=pytest.fail).summary["generations"] == summary["generations"]
    assert "Repeating" not in caplog.text


@pytest.mark.usefixtures("no_damage")
def test_unfinished_run_resumes(panel):
    before, updates = pd.read_parquet("unfinished/history.parquet"), []
    result = resume_run("unfinished", callback=lambda result: updates.append(result.generations))
    assert updates == [4]
    after = pd.read_parquet("unfinished/history.parquet")[: len(before)]
    pd.testing.assert_frame_equal(after, before, rtol=1e-15, atol=0)  # NumPy's exp depends on the processor.
    assert np.isfinite(result.model.predict(panel)).all()


@pytest.mark.usefixtures("no_damage")
def test_default_archipelago_resumes_with_stored_islands(panel):
    before = pd.read_parquet("table/history.parquet")
    assert skerry.run("table.toml", "table", inline=True, report=False).summary["generations"] == 10
    after = pd.read_parquet("table/history.parquet")
    assert after[: len(before)].equals(before)
    assert len(after) == 2 * len(before)


@pytest.mark.usefixtures("no_damage")
def test_campaign_repeats_only_missing_run(panel):
    before, updates = pd.read_parquet("campaign/results.parquet"), []
    pd.testing.assert_frame_equal(resume_campaign(callback=pytest.fail).results[before.columns], before)
    models = sorted(Path("campaign").glob("runs/*/*/model.json"))
    assert all(np.isfinite(skerry.load(file).predict(panel)).all() for file in models)
    shutil.rmtree(models[0].parent)
    resume_campaign(callback=updates.append)
    assert [(progress.total, progress.failed) for progress in updates] == [(1, 0)]


def render_report(name):
    """Return the text of the report on the directory `name`, and the cells of each table row."""
    report(Path(name))
    page = Path(name, "report.html").read_text()
    rows = [re.findall("<td[^>]*>(.*?)</td>", row) for row in re.findall("<tr>.*?</tr>", page, re.DOTALL)]
    return html.unescape(page), [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows]


def parse_numbers(rows, label):
    """Return the numbers in the first of `rows` that begins with `label`."""
    return [float(cell.replace(",", "")) for cell in next(row for row in rows if row[:1] == [label])[1:]]


@pytest.mark.usefixtures("no_damage")
@pytest.mark.parametrize("name", ["finished", "unfinished", "table"])
def test_run_report_matches_stored_summary(panel, name):
    summary = json.loads(Path(name, "summary.json").read_text())
    page, rows = render_report(name)
    assert "<strong>{headline}</strong>{text}".format(**summary["verdict"]) in page
    assert f"of size {summary['size']:,}<" in page
    assert ("stopped early" in page) == (name != "finished")
    parts = {"train": summary["train"], "validation": summary["validation"]}
    parts["test, folds joined" if name == "finished" else "test"] = summary["test"]
    parts |= {f"test, {baseline} baseline": metrics for baseline, metrics in summary["baselines"].items()}
    for label, metrics in parts.items():
        if metrics:
            expected = [metrics[key] for key in ("order", "ic", "mse", "mae")]
            assert parse_numbers(rows, label) == pytest.approx(expected, rel=1e-3)
    for fold in summary.get("folds", ()):
        assert [str(fold["fold"]), " to ".join(fold["span"]), str(fold["size"])] in [row[:3] for row in rows]


@pytest.mark.usefixtures("no_damage")
def test_campaign_report_matches_stored_results(panel):
    medians = pd.read_parquet("campaign/results.parquet").groupby("method").median(numeric_only=True)
    page, rows = render_report("campaign")
    metric_names = re.findall(r"<caption>Median (?:ARC )?(\w+) over the seeds", page)
    assert len(medians) == 3
    assert metric_names
    for index, name in enumerate(map(str.lower, metric_names)):
        table_rows = rows[index * (len(medians) + 1) :]  # Each table has a header and a row per method.
        for method, expected in medians[[f"train_{name}", f"test_{name}"]].iterrows():
            assert parse_numbers(table_rows, method) == pytest.approx(expected.tolist(), rel=1e-3)


@pytest.mark.parametrize(
    "pattern",
    [
        "finished/model.json",
        "finished/summary.json",
        "finished/run.json",
        "finished/checkpoint.json",
        "finished/search.json",
        "finished/folds/search-1.json",
        "campaign/campaign.json",
        "campaign/runs/*/0/result.json",
        "campaign/runs/*/0/failure.json",
    ],
)
def test_newer_format_is_rejected_and_unchanged(panel, pattern):
    store = CampaignStore(Path("campaign"))
    if "failure" in pattern:
        store.save_run(store.read_manifest().list_runs()[0], RunFailure("it failed"))
    if re.search("checkpoint|search", pattern):
        Path("finished/.finished").unlink()
    file = next(Path().glob(pattern))
    file.write_text(newer := json.dumps(json.loads(file.read_text()) | {"version": 999}))
    reopen = (lambda: resume_run("finished")) if "finished" in pattern else (lambda: report(store.path))
    with pytest.raises(NewerFormatError, match=f"{file.name} has format version 999.*upgrade Skerry"):
        reopen()
    assert file.read_text() == newer


def test_every_file_has_a_version_and_no_absolute_path(panel):
    for file in Path().rglob("*.json"):
        content = json.loads(text := file.read_text())
        assert content["format"].startswith("skerry-")
        assert content["version"] >= 1
        assert not re.search(r'"/\w+/[\w/-]*\.\w+"', text), file
