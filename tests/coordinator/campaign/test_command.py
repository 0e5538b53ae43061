"""The `campaign` and `report` commands, including resumption after SIGKILL."""

import os
import random
import subprocess
import sys
import time

import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from typer.testing import CliRunner

import skerry
from skerry.coordinator.cli.main import app

SLOW = pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="set SKERRY_SLOW_TESTS=1")
CONFIG = """
seeds = 30
datasets.toy = { path = "toy.csv", target = "y" }
methods.naive.baseline = "naive"
[methods.pair]
search = { generations = 20, population = 20 }
islands = ["gsgp", "hybrid"]
"""


@pytest.fixture
def config_path(table, tmp_path):
    table.to_csv(tmp_path / "toy.csv", index=False)
    (tmp_path / "toy.toml").write_text(CONFIG)
    return tmp_path / "toy.toml"


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(
    "pool_options",
    [
        ["--inline", "--inline", "--workers=2"],
        pytest.param(["--workers=2", "--workers=1", "--workers=3", "--inline", "--workers=2"], marks=SLOW),
    ],
)
def test_killed_campaign_resumes_to_identical_results(config_path, tmp_path, pool_options):
    expected_directory, out, rng = tmp_path / "expected", tmp_path / "out", random.Random(0)
    skerry.campaign(config_path, expected_directory, inline=True, report=False)
    command = [sys.executable, "-c", "from skerry.coordinator.cli.main import main; main()"]
    command += ["campaign", config_path, "--out", out]

    def read_finished_runs():
        return {path: path.read_bytes() for path in out.glob("runs/*/*/result.json")}

    for pool_option in pool_options[:-1]:
        target_count = len(read_finished_runs()) + rng.randint(1, 8)
        with subprocess.Popen([*command, pool_option], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and len(read_finished_runs()) < target_count:
                time.sleep(rng.uniform(0, 0.01))
            process.kill()
    before = read_finished_runs()
    last_process = subprocess.run([*command, pool_options[-1]], capture_output=True, text=True, check=True)
    assert before
    assert f"60 runs, of which {60 - len(before)} are to do" in last_process.stderr
    assert before.items() <= read_finished_runs().items()
    actual, expected = (
        pd.read_parquet(directory / "results.parquet").drop(columns="seconds")
        for directory in (out, expected_directory)
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    for name in ["comparisons.csv", *actual["model"].dropna()]:
        assert (out / name).read_bytes() == (expected_directory / name).read_bytes()


def test_dry_run_writes_no_files(config_path, tmp_path):
    result = invoke_cli("campaign", config_path, "--dry-run", "--set", "seeds=4", "--out", tmp_path / "out")
    assert result.stdout.endswith("8 runs, 8 to do\n")
    assert not (tmp_path / "out").exists()


def test_report_command_completes_no_report_campaign(config_path, tmp_path):
    result = invoke_cli(
        "campaign", config_path, "--inline", "--set", "seeds=2", "--no-report", "--out", tmp_path / "out"
    )
    assert (result.exit_code, "report" in result.stdout.replace(str(tmp_path), "")) == (0, False)
    assert len(pd.read_parquet(tmp_path / "out/results.parquet")) == 4
    assert not (tmp_path / "out/report.html").exists()
    assert invoke_cli("report", tmp_path / "out").exit_code == 0
    assert (tmp_path / "out/report.html").exists()


def test_no_report_deletes_stale_report_files(config_path, tmp_path):
    out, command = tmp_path / "out", ("campaign", config_path, "--inline", "--out", tmp_path / "out")
    invoke_cli(*command, "--set", "seeds=2")
    (out / "tables/user.csv").touch()
    assert invoke_cli(*command, "--set", "seeds=3", "--no-report").exit_code == 0
    remaining = [*out.glob("*.html"), *out.glob("tables/*"), *out.glob("figures/*")]
    assert remaining == [out / "tables/user.csv"]


def test_failed_runs_set_exit_code(config_path, table, tmp_path):
    table.assign(y=1e200 * table["y"]).to_csv(tmp_path / "toy.csv", index=False)
    result = invoke_cli("campaign", config_path, "--inline", "--set", "seeds=2", "--out", tmp_path / "out")
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert "4/4 runs" in result.stderr
    assert "ETA 0:00:00, 4 failed" in result.stderr
    assert "rescale it" in (tmp_path / "out/report.html").read_text()


def test_interrupted_campaign_is_reported_without_data(config_path, tmp_path):
    def raise_interrupt(progress):
        if progress.done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        skerry.campaign(config_path, tmp_path / "out", inline=True, callback=raise_interrupt)
    (tmp_path / "toy.csv").unlink()
    assert invoke_cli("report", tmp_path / "out").exit_code == 0
    assert "Results still missing: 57." in (tmp_path / "out/report.html").read_text()
    assert "not the output directory of a campaign" in str(invoke_cli("report", tmp_path).exception)


@SLOW
def test_estimator_crash_on_ray_fails_only_its_run(config):
    class CrashingRegressor(Ridge):
        def fit(self, X, y):
            return os._exit(1) if self.random_state == 1 else super().fit(X, y)

    cubic = make_pipeline(FunctionTransformer(lambda X: X**3), Ridge())
    config["methods"] = {"crashing": CrashingRegressor(), "cubic": cubic}
    results = skerry.campaign(config, workers=2).results
    assert results["status"].tolist() == ["finished", "failed", *["finished"] * 4]
    assert "after 3 retries" in results["error"][1]
    inline_results = skerry.campaign(config | {"methods": {"cubic": cubic}}, inline=True).results
    assert results["test_mae"][3:].tolist() == inline_results["test_mae"].tolist()
