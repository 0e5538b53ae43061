"""A campaign changes only the files that it wrote, and trusts only undamaged ones."""

import json
import re
from importlib import metadata

import pytest

import skerry
from skerry.coordinator.campaign import outputs
from skerry.coordinator.campaign.store import UNRECORDED_RELEASE
from skerry.coordinator.cli.campaigns import report


@pytest.fixture
def config(config):
    return config | {"methods": {"linear": {"baseline": "linear"}}}


@pytest.fixture(autouse=True)
def omit_figures(monkeypatch):
    monkeypatch.setattr("skerry.coordinator.report.campaign_page.MAX_PLOTTED_DATASETS", 0)


def run_campaign(config, output_directory, report=False, **options):
    return skerry.campaign(config, output_directory, inline=True, report=report, **options).results


@pytest.mark.parametrize("has_earlier_run", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "results.parquet",
        "comparisons.csv",
        "report.html",
        "campaign.json",
        "campaign-outputs.json",
        "tables/costs.tex",
    ],
)
def test_user_file_is_not_overwritten(config, tmp_path, name, has_earlier_run):
    if has_earlier_run:
        run_campaign(config, tmp_path, report=True)
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text('{"author": "user"}')
    with pytest.raises(skerry.SkerryError, match=f"cannot replace .*{name}"):
        run_campaign(config, tmp_path, report=True)
    assert path.read_text() == '{"author": "user"}'


def test_user_files_are_not_deleted(config, tmp_path):
    paths = [tmp_path / name for name in ("report.html", "tables/ranks.csv", "figures/boxes-1-toy.pdf")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("user")
    for seed_count in (1, 2):
        run_campaign(config | {"seeds": seed_count}, tmp_path)
    with pytest.raises(skerry.SkerryError, match=r"report\.html"):
        report(tmp_path)
    assert [path.read_text() for path in paths] == ["user"] * 3


def test_campaign_output_is_rejected_as_input(config, tmp_path):
    run_campaign(config | {"seeds": 30}, tmp_path)
    expected = (path := tmp_path / "results.parquet").read_bytes()
    datasets = {"results": {"path": str(path), "target": "test_mae", "features": ["seed"]}}
    with pytest.raises(skerry.SkerryError, match="is an output of the campaign"):
        run_campaign(config | {"datasets": datasets}, tmp_path)
    assert path.read_bytes() == expected


def test_outputs_without_index_are_recognized_by_content(config, tmp_path):
    run_campaign(config, tmp_path, report=True)
    (tmp_path / "campaign-outputs.json").unlink()
    run_campaign(config | {"seeds": 4}, tmp_path)
    assert not [*tmp_path.glob("*.html"), *tmp_path.glob("tables/*")]
    (tmp_path / "campaign-outputs.json").unlink()
    (tmp_path / "report.html").write_text("user")
    run_campaign(config, tmp_path)
    assert (tmp_path / "report.html").read_text() == "user"


@pytest.mark.parametrize("write_count", range(1, 8))
def test_interrupted_publication_resumes(config, tmp_path, monkeypatch, write_count):
    run_campaign(config, tmp_path, report=True)
    remaining, write = iter(range(write_count)), outputs.write_atomically

    def write_until_interrupt(path, content):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_atomically", write_until_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_campaign(config | {"seeds": 4}, tmp_path, report=True)
    assert len(run_campaign(config | {"seeds": 5}, tmp_path, report=True)) == 5


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r'"test_mae":\d', '"test_mae":9'),
        ("train_mse", "train_mae"),
        ('"version":2', '"version":1'),
        ("sha256", "sha257"),
    ],
)
def test_altered_result_is_recomputed(config, tmp_path, pattern, replacement):
    expected, progress = run_campaign(config, tmp_path)["test_mae"], []
    path = next(tmp_path.rglob("result.json"))
    path.write_text(re.sub(pattern, replacement, path.read_text()))
    assert run_campaign(config, tmp_path, callback=progress.append)["test_mae"].equals(expected)
    assert len(progress) == 1


def test_report_rejects_altered_manifest(config, tmp_path):
    run_campaign(config, tmp_path)
    path = tmp_path / "campaign.json"
    path.write_text(path.read_text().replace('"alpha":0.05', '"alpha":0.95'))
    with pytest.raises(skerry.SkerryError, match="checksum"):
        report(tmp_path)


def test_mixed_releases_are_recorded_and_reported(config, tmp_path):
    assert set(run_campaign(config, tmp_path, report=True)["release"]) == {metadata.version("skerry")}
    assert "releases of Skerry" not in (tmp_path / "report.html").read_text()
    path = next(tmp_path.glob("runs/*/0/result.json"))
    record = json.loads(path.read_text())["result"]
    record = {"figures": record["metrics"], "curves": record["curves"], "model": record["model_hash"]}
    path.write_text(json.dumps({"format": "skerry-result", "version": 1, "result": record}))
    results = run_campaign(config, tmp_path, report=True, callback=pytest.fail)
    assert results["release"].tolist() == [UNRECORDED_RELEASE, *[metadata.version("skerry")] * 2]
    page = (tmp_path / "report.html").read_text()
    assert "2 releases of Skerry" in page
    assert UNRECORDED_RELEASE in page
