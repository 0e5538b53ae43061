"""Storage, reuse and invalidation of a campaign's runs."""

import errno
import json
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import skerry
from skerry.coordinator.campaign.config import load_campaign
from skerry.coordinator.campaign.results import CampaignTables
from skerry.coordinator.campaign.runner import count_pending_runs
from skerry.coordinator.campaign.store import CURVE_NAMES, CampaignStore, RunId
from skerry.coordinator.config import set_nested_value
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.coordinator.storage.directory import lock_directory


def run_campaign(config, output_directory):
    """Return the results without timings, and the number of executed runs."""
    progress = []
    result = skerry.campaign(config, output_directory, inline=True, report=False, callback=progress.append)
    return result.results.drop(columns="seconds"), len(progress)


def read_run_files(output_directory):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes())
        for path in output_directory.glob("runs/*/*/*.json")
    }


def test_results_match_stored_models(config, table, tmp_path):
    results, run_count = run_campaign(config, tmp_path)
    assert run_count == len(results) == 6
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "results.parquet").drop(columns="seconds"), results
    )
    dataset = load_dataset(DataSettings(frame=table, target="y"))
    for row in results.query("method == 'gsgp'").itertuples():
        model, test = (
            skerry.load(tmp_path / row.model),
            table.iloc[split_rows(dataset, SplitSettings(), row.seed).test],
        )
        assert row.test_mae == pytest.approx(abs(model.predict(test) - test["y"]).mean())
        assert (row.size, row.generations, row.evaluations) == (model.size, 5, 60)


def test_curves_follow_best_island(config, tmp_path):
    method = {"search": {"generations": 12, "population": 10}, "islands": ["gsgp", "hybrid"]}
    config = set_nested_value(config | {"methods": {"m": method}}, "datasets.toy.split.validation", 0)
    results, _ = run_campaign(config, tmp_path)
    store = CampaignStore(tmp_path)
    [experiment] = store.read_manifest().experiments
    curves = np.array([store.read_record(RunId(experiment.key, seed)).decode_curves() for seed in range(3)])
    assert curves[:, -1, CURVE_NAMES.index("train_mse")] == pytest.approx(results["train_mse"], rel=1e-3)
    generations, quartiles = CampaignTables(store, store.read_manifest()).read_curves(experiment)
    assert generations.tolist() == list(range(1, 13))
    assert quartiles[1] == pytest.approx(np.median(curves, axis=0))


def test_only_missing_runs_are_executed(config, tmp_path):
    expected, _ = run_campaign(config, tmp_path)
    before = read_run_files(tmp_path)
    assert run_campaign(config, tmp_path)[1] == 0
    renamed = {"again": config["methods"]["gsgp"], "naive": {"baseline": "naive"}}
    extended_config = config | {"seeds": 4, "methods": config["methods"] | renamed}
    assert count_pending_runs(load_campaign(extended_config), tmp_path)["to do"].tolist() == [1, 1, 1, 4]
    results, run_count = run_campaign(extended_config, tmp_path)
    assert (run_count, len(results)) == (6, 16)
    assert before.items() <= read_run_files(tmp_path).items()
    pd.testing.assert_frame_equal(run_campaign(config, tmp_path)[0], expected)


@pytest.mark.parametrize(
    ("key", "value", "stale_count"),
    [
        ("methods.gsgp.islands.0.population", 12, 3),
        ("methods.gsgp.search.generations", 6, 3),
        ("methods.gsgp.islands.0.tournament", 4, 0),  # the default
        ("datasets.toy.split.test", 0.3, 6),
        ("datasets.toy.blanks", "zero", 6),
        ("datasets.toy.exclude", ["b"], 6),
        ("report.alpha", 0.1, 0),
    ],
)
def test_stale_runs_are_neither_reused_nor_deleted(config, tmp_path, key, value, stale_count):
    run_campaign(config, tmp_path)
    assert run_campaign(set_nested_value(config, key, value), tmp_path)[1] == stale_count
    assert run_campaign(config, tmp_path)[1] == 0


def test_changed_data_value_invalidates_all_runs(config, table, tmp_path):
    run_campaign(config, tmp_path)
    table.loc[5, "a"] += 1e-9
    assert run_campaign(config, tmp_path)[1] == 6


def test_deterministic_baseline_on_fixed_split_runs_once(config, panel, tmp_path):
    data = {"frame": panel, "target": "next_return", "period": "week", "features": ["close", "noise"]}
    results, run_count = run_campaign(config | {"datasets": {"d": data}}, tmp_path)
    assert (run_count, results["seed"].tolist()) == (4, [0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    ("failure_mode", "cause"), [("raises", "RuntimeError: injected failure"), ("nan", "not finite")]
)
def test_failed_run_is_recorded_and_retried(config, tmp_path, monkeypatch, failure_mode, cause):
    config["methods"]["failing"] = Ridge()
    original_predict = Ridge.predict

    def predict(self, X):
        if self.random_state == 1 and failure_mode == "raises":
            raise RuntimeError("injected failure")
        return original_predict(self, X) * (np.nan if self.random_state == 1 else 1)

    monkeypatch.setattr(Ridge, "predict", predict)
    [failed] = run_campaign(config, tmp_path)[0].query("status != 'finished'").itertuples()
    assert (failed.method, failed.seed, failed.status) == ("failing", 1, "failed")
    assert cause in failed.error
    assert pd.read_csv(tmp_path / "comparisons.csv").query("method_b == 'failing'")["runs_b"].eq(2).all()
    monkeypatch.undo()
    results, run_count = run_campaign(config, tmp_path)
    assert (run_count, set(results["status"])) == (1, {"finished"})
    assert not list(tmp_path.rglob("failure.json"))


@pytest.mark.parametrize("pattern", ["runs/*/1/result.json", "runs/*/1/model.json", "campaign.json"])
def test_truncated_files_are_regenerated(config, tmp_path, pattern):
    expected, _ = run_campaign(config, tmp_path)
    path = next(tmp_path.glob(pattern))
    path.write_bytes(path.read_bytes()[:60])
    path.with_name(f".{path.name}.1.partial").touch()
    results, run_count = run_campaign(config, tmp_path)
    assert run_count == pattern.startswith("runs")
    pd.testing.assert_frame_equal(results, expected)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("write_count", [0, 3, 4, 10])
def test_full_disk_preserves_finished_runs(config, tmp_path, monkeypatch, write_count):
    remaining_writes = iter(range(write_count))

    def fail_fsync(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(skerry.SkerryError, match="No space left"):
        run_campaign(config, tmp_path)
    monkeypatch.undo()
    finished = len(list(tmp_path.rglob("result.json")))
    results, run_count = run_campaign(config, tmp_path)
    assert run_count == 6 - finished
    pd.testing.assert_frame_equal(results, run_campaign(config, None)[0])


@pytest.mark.parametrize("pattern", ["runs/*/1/result.json", "campaign.json"])
def test_newer_format_is_rejected_and_unmodified(config, tmp_path, pattern):
    run_campaign(config, tmp_path)
    path = next(tmp_path.glob(pattern))
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(skerry.SkerryError, match=r"format version 99.*upgrade"):
        run_campaign(config, tmp_path)
    assert path.read_text() == newer


def test_locked_directory_and_run_directory_are_rejected(config, tmp_path):
    with lock_directory(tmp_path), pytest.raises(skerry.SkerryError, match="another process"):
        run_campaign(config, tmp_path)
    (tmp_path / "run.json").touch()
    with pytest.raises(skerry.SkerryError, match="holds a single run"):
        run_campaign(config, tmp_path)
