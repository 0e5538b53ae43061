import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import skerry
from skerry import SkerryError
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.jobs import MAX_RETRIES, run_jobs
from skerry.coordinator.cluster.pool import WorkerLostError
from skerry.coordinator.config import load_config
from skerry.coordinator.data.simulated_market import simulate_market
from skerry.coordinator.holdout import repeated_searches
from skerry.coordinator.report.run_page import write_run_report
from skerry.coordinator.storage.directory import lock_directory

ROLES = {"target": "next_return", "period": "date", "entity": "ticker", "target_unit": "fraction"}
ISLANDS = [{"kind": "mvl", "population": 4}, {"kind": "hybrid", "population": 10, "step": "data"}]
FOLDS = {"split.folds": 3, "verdict.null_runs": 2}


@pytest.fixture
def market():
    return simulate_market(40, 48)


@pytest.fixture
def run(market, tmp_path):
    """Return a function that runs a small search in the directory `name`, with dotted `overrides`."""

    def run_search(name="run", overrides=None, frame=market, roles=ROLES, **options):
        keys = {"data": {"frame": frame, **roles}, "search": {"generations": 6}, "migration": {"every": 2}}
        config = load_config(keys | {"islands": ISLANDS}, overrides)
        return skerry.run(config, tmp_path / name, **{"inline": True, "report": False} | options)

    return run_search


def read_table(result, name="predictions"):
    return pd.read_parquet(result.out / f"{name}.parquet")


def read_model_bytes(result):
    return (result.out / "model.json").read_bytes()


def assert_results_equal(result, other):
    assert read_model_bytes(result) == read_model_bytes(other)
    for name in ("predictions", "history", "migrations", "periods"):
        pd.testing.assert_frame_equal(read_table(result, name), read_table(other, name), check_exact=True)
    for key in ("verdict", "test", "folds", "null_runs"):
        assert result.summary.get(key) == other.summary.get(key)


def interrupt_at(generation):
    def raise_interrupt(result):
        if result.generations == generation:
            raise KeyboardInterrupt

    return raise_interrupt


def test_summary_metrics_match_model_predictions(run, market):
    shuffled = market.sample(frac=1, random_state=0)
    result = run(frame=shuffled)
    summary = json.loads((result.out / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary == result.summary
    rows = read_table(result)
    np.testing.assert_array_equal(rows["estimate"], skerry.load(result.out / "model.json").predict(shuffled))
    assert rows["entity"].tolist() == shuffled["ticker"].tolist()
    for part, part_rows in rows.groupby("split"):
        ics = part_rows.groupby("period").apply(
            lambda week: week["estimate"].corr(week["score"], method="spearman")
        )
        assert summary[part]["ic"] == pytest.approx(ics.mean())
        assert summary[part]["mse"] == pytest.approx(
            ((part_rows["estimate"] - part_rows["score"]) ** 2).mean()
        )
    assert summary["verdict"]["mean"] == pytest.approx(read_table(result, "periods")["ic"].mean())
    assert list(summary["baselines"]) == ["naive", "linear"]


def test_result_is_independent_of_date_order(run, market):
    days = np.random.default_rng(0).integers(1, 40, 48).cumsum().repeat(40)
    market["date"] = pd.Timestamp("2020-01-31") + pd.to_timedelta(days, "D")
    oldest_first, newest_first = run("a"), run("b", frame=market[::-1])
    assert read_model_bytes(oldest_first) == read_model_bytes(newest_first)
    assert oldest_first.summary["verdict"] == newest_first.summary["verdict"]


def test_model_is_independent_of_test_rows(run, market):
    first, is_test = run("a"), market.index >= 36 * 40
    market.loc[is_test, ["momentum", "leverage", "next_return"]] *= -1e6
    market.loc[is_test, "volatility"] = np.nan
    second = run("b", frame=market.drop(index=market.index[-45:-38]))
    assert read_model_bytes(first) == read_model_bytes(second)
    assert first.summary["test"] != second.summary["test"]


def test_imputation_uses_training_rows_and_skips_missing_targets(run, market):
    market.loc[::5, "momentum"] = market.loc[3::50, "next_return"] = np.nan
    result = run(overrides={"split.horizon": 3})
    rows = read_table(result)
    assert result.model.imputation_values[0] == market.loc[rows["split"] == "train", "momentum"].median()
    assert np.isfinite(rows["estimate"]).all()
    assert set(rows.loc[market["next_return"].isna(), "split"]) == {"gap"}
    spans = (rows.index // 40).to_series().groupby(rows["split"].to_numpy()).agg(["min", "max"])
    assert spans.loc["validation", "min"] - spans.loc["train", "max"] == 3
    assert spans.loc["test", "min"] - spans.loc["validation", "max"] == 3


def test_duplicate_row_is_noted_and_predicted(run, market):
    result = run(frame=pd.concat([market, market[:1]]))
    assert "rows dropped as exact repeats: 1" in result.summary["notes"]
    assert read_table(result).iloc[-1].equals(read_table(result).iloc[0])


def test_leak_is_rejected_unless_allowed(run, market, tmp_path):
    market["leaked_target"] = 100 * market["next_return"]
    with pytest.raises(SkerryError, match="read off 'leaked_target'"):
        run()
    assert not (tmp_path / "run").exists()
    with pytest.raises(SkerryError, match="read off 'leaked_target'"):
        run(overrides={"data.features": ["leaked_target", "beta"]})
    assert run(overrides={"data.allow_leaks": ["leaked_target"]}).summary["test"]["ic"] == pytest.approx(1)


def test_finished_run_is_not_repeated(run):
    first = run()
    modification_times = {
        file: file.stat().st_mtime_ns for file in first.out.glob("*.*") if file.name != ".lock"
    }
    assert run(callback=pytest.fail, report=True).summary == first.summary
    assert modification_times == {file: file.stat().st_mtime_ns for file in modification_times}
    assert (first.out / "report.html").exists()


def test_interrupted_run_saves_model_and_resumes(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(callback=interrupt_at(4))
    assert skerry.load(tmp_path / "run/model.json").size > 1
    assert json.loads((tmp_path / "run/summary.json").read_text())["stopped"] == "interrupted"
    generations = []
    assert_results_equal(
        run(callback=lambda result: generations.append(result.generations)), run("uninterrupted")
    )
    assert generations == [6]


@pytest.mark.parametrize("overrides", [{}, FOLDS])
def test_larger_budget_continues_run(run, overrides):
    run(overrides=overrides | {"search.generations": 3})
    generations = []
    assert_results_equal(
        run(overrides=overrides, callback=lambda result: generations.append(result.generations)),
        run("b", overrides),
    )
    assert generations == [4, 6]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, "seed is the default, not 1"),
        ({"search.generations": 4}, "Only a larger budget"),
        ({"search.generations": None, "search.evaluations": 30}, "already at generation 6"),
        ({"data.frame": simulate_market(40, 48, seed=1)}, "other data"),
    ],
)
def test_incompatible_settings_are_rejected(run, overrides, message):
    first = run()
    with pytest.raises(SkerryError, match=message):
        run(overrides=overrides)
    assert run(callback=pytest.fail).summary == first.summary


def test_locked_or_unrelated_directory_is_rejected(run, tmp_path):
    with lock_directory(tmp_path / "run"), pytest.raises(SkerryError, match="another process"):
        run()
    (tmp_path / "run/report.html").write_text("mine")
    with pytest.raises(SkerryError, match="that no run wrote"):
        run()


def test_adding_null_runs_and_cost_reuses_search(run):
    first = run(overrides={"search.generations": None, "search.seconds": 0.1})
    overrides = {
        "search.generations": None,
        "search.seconds": 0.1,
        "verdict.null_runs": 1,
        "report.cost_bps": 7,
    }
    second = run(overrides=overrides, callback=pytest.fail, report=True)
    assert (second.model, second.summary["null_runs"]["count"]) == (first.model, 1)
    assert "checked> 7 bp" in (second.out / "report.html").read_text()


def corrupt_digit(content):
    """Change one digit, which leaves the checkpoint valid JSON."""
    index = re.search(rb'"loss":0\.(\d)', content).start(1)
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize("damage", [corrupt_digit, lambda content: content[:999], lambda content: b""])
def test_damaged_checkpoint_falls_back_to_previous(run, tmp_path, caplog, damage):
    with pytest.raises(KeyboardInterrupt):
        run(callback=interrupt_at(4))
    file, generations = tmp_path / "run/checkpoint.json", []
    file.write_bytes(damage(file.read_bytes()))
    assert_results_equal(
        run(callback=lambda result: generations.append(result.generations)), run("uninterrupted")
    )
    assert generations == [4, 6]
    assert "checkpoint.json is damaged" in caplog.text


def test_newer_summary_is_rejected_and_truncated_summary_is_rewritten(run):
    first = run()
    file = first.out / "summary.json"
    file.write_text(json.dumps(first.summary | {"version": 99}))
    for read in (run, lambda: write_run_report(first.out)):
        with pytest.raises(SkerryError, match=r"format version 99.*upgrade"):
            read()
    file.write_text("{")
    assert run(callback=pytest.fail).summary == first.summary


def test_folds_use_only_earlier_periods(run, market):
    result = run("a", FOLDS)
    rows = read_table(result)
    assert rows["fold"].tolist() == np.repeat([0, 1, 2, 3], [1440, 160, 160, 160]).tolist()
    for number in (1, 2, 3):
        model, part_rows = skerry.load(result.out / f"folds/model-{number}.json"), rows["fold"] == number
        np.testing.assert_array_equal(rows.loc[part_rows, "estimate"], model.predict(market[part_rows]))
    folds = result.summary["folds"]
    assert result.summary["verdict"]["mean"] == pytest.approx(np.mean([fold["test"]["ic"] for fold in folds]))
    assert result.summary["data"]["spans"]["validation"][1] == "2021-12-03"
    market.loc[rows["fold"] >= 2, "next_return"] *= -1
    changed = read_table(run("b", FOLDS))
    assert changed.loc[rows["fold"].isin([1, 2]), "estimate"].equals(
        rows.loc[rows["fold"].isin([1, 2]), "estimate"]
    )


def test_null_runs_have_no_test_ic(run):
    summary = run(overrides={"verdict.null_runs": 6}, frame=simulate_market(100, 48)).summary
    ics = [null["test"]["ic"] for null in summary["null_runs"]["runs"]]
    assert len(ics) == 6
    assert abs(np.mean(ics)) < 0.04 < summary["test"]["ic"]
    assert summary["null_runs"]["as_good"] == 0


def test_finished_folds_are_reused(run, monkeypatch):
    original_task, started_jobs = repeated_searches.run_search_task, []

    def run_faulty_task(worker_state, context, job, resume):
        started_jobs.append(str(job))
        if len(started_jobs) == 3:
            raise KeyboardInterrupt
        if len(started_jobs) == 5:
            raise WorkerLostError("it died")
        return original_task(worker_state, context, job, resume)

    uninterrupted = run("uninterrupted", FOLDS)
    monkeypatch.setattr(repeated_searches, "run_search_task", run_faulty_task)
    with pytest.raises(KeyboardInterrupt):
        run(overrides=FOLDS)
    assert_results_equal(run(overrides=FOLDS, callback=pytest.fail), uninterrupted)
    assert started_jobs == ["fold 1", "fold 2", "fold 3", "fold 3", "null run 1", "null run 1", "null run 2"]


def test_job_fails_after_max_retries():
    pool, attempts = InlinePool(), []

    def lose_worker(worker_state, job):
        attempts.append(job)
        raise WorkerLostError("it died")

    with pytest.raises(SkerryError, match="fold 1"):
        list(run_jobs(pool, ["fold 1"], lambda worker, job: pool.submit(worker, lose_worker, job)))
    assert len(attempts) == 1 + MAX_RETRIES


def test_fold_results_are_independent_of_workers(run):
    assert_results_equal(run("ray", FOLDS, inline=False, workers=2), run("inline", FOLDS))


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((result.out / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_report_has_all_sections_and_escapes_names(run, market):
    names = {"momentum": "<script>", "leverage": "=cmd()", "next_return": "<img src=x>$a_$"}
    overrides = FOLDS | {"data.features": ["<script>", "=cmd()"], "data.target": names["next_return"]}
    result = run(overrides=overrides, frame=market.rename(columns=names), report=True)
    page = Page(result)
    parts = [
        *(
            result.summary["verdict"]["headline"],
            "The formula",
            "linear baseline",
            "IC by period",
            "quantile",
        ),
        *(
            "Break-even cost",
            "Cumulative top-minus-bottom",
            "Turnover",
            "terms that recur",
            "Null runs",
        ),
        *("Size against fitness", "Each island's best", "Migration"),
    ]
    offsets = [page.text.index(part) for part in parts]
    assert offsets == sorted(offsets)
    assert all(name in page.text for name in names.values())
    assert not {"script", "img"} & set(page.tags)
    before = (result.out / "report.html").read_bytes()
    assert write_run_report(result.out).read_bytes() == before


@pytest.mark.parametrize(
    ("roles", "overrides", "present", "absent"),
    [
        ({}, {}, "Prediction against target", "IC by period"),
        ({"period": "week"}, {"split.folds": 2}, "Target and prediction", "spread"),
        ({"period": "date"}, {}, "need an entity column", "Break-even"),
        (ROLES, {"split.test": 0, "split.validation": 0}, "No verdict", "On the test rows"),
        (ROLES, {"islands": [{"kind": "gsgp", "population": 2}] * 64}, "gsgp (64)", "63 gsgp"),
        (ROLES, {"search.max_size": 1, "migration.topology": "none"}, "No migrants", "Migrants accepted"),
    ],
)
def test_report_sections_depend_on_run(run, market, roles, overrides, present, absent):
    result = run(
        "a", overrides, market.assign(week=market.index), {"target": "next_return"} | roles, report=True
    )
    text = Page(result).text.partition("Provenance of")[0] + Page(result).text.partition("Migration")[2]
    assert present in text
    assert absent not in text


def test_overflowing_errors_give_strict_json(run):
    x = np.r_[np.linspace(0, 1, 30), np.linspace(1, 2, 10) * 1e200]
    frame = pd.DataFrame({"t": range(40), "x": x, "y": np.sin(np.arange(40)) + 9 * x.clip(max=1)})
    overrides = {"islands": [{"kind": "reg", "primitives": ["+"]}], "data.features": ["x"]}
    result = run("a", overrides, frame, {"target": "y", "period": "t"}, report=True)
    summary = json.loads((result.out / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["test"]["mse"], summary["verdict"]["skill"]) == (None, False)
