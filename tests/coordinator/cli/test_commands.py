import contextlib
import importlib.metadata
import io
import json
import logging
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import skerry
from skerry.coordinator.cli.main import main
from skerry.coordinator.data.simulated_market import simulate_market

COMMAND = [sys.executable, "-c", "from skerry.coordinator.cli.main import main; main()"]
ROLES = ["--target", "next_return", "--period", "date", "--entity", "ticker"]
SMALL_SEARCH = [
    "--set",
    "islands=['mvl', 'hybrid']",
    "--set",
    "search.population=4",
    "--set",
    "migration.every=2",
]
RUN = ["run", "panel.csv", *ROLES, *SMALL_SEARCH, "--out", "out"]


@pytest.fixture(autouse=True)
def market(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market = simulate_market(30, 40)
    market.to_csv("panel.csv", index=False)
    return market


@pytest.fixture
def command(capsys, monkeypatch):
    """Run a command in this process, and return its exit code, stdout and stderr."""
    log = logging.getLogger("skerry")
    monkeypatch.setattr(log, "level", log.level)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["skerry", *arguments])
        monkeypatch.setattr(log, "handlers", [])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run_command


def test_version(command):
    assert command("--version") == (0, f"skerry {importlib.metadata.version('skerry')}\n", "")


def test_run_prints_progress_to_stderr_and_verdict_to_stdout(command, tmp_path):
    code, out, err = command(
        *RUN, "--generations", "4", "--inline", "--no-report", "--exclude", "beta,log_size"
    )
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (code, summary["data"]["features"]) == (0, 6)
    assert "generation 4/4" in err
    assert "1 hybrid" in err
    for expected_text in (
        "next_return =",
        "naive baseline",
        "linear baseline",
        summary["verdict"]["headline"],
    ):
        assert expected_text in out
    assert f"{summary['test']['ic']:.4f}" in out
    assert not (tmp_path / "out/report.html").exists()


def test_reading_options_and_folds_reach_run_and_score(command, market, tmp_path):
    market.to_csv("panel.csv", sep="|", decimal=",", date_format="%d/%m/%Y", encoding="utf-16", index=False)
    options = ["--separator", "|", "--decimal", ",", "--date-order", "dmy", "--encoding", "utf-16"]
    options += ["--folds", "2", "--test-from", "2021-08-01"]
    code, out, _ = command(*RUN, "--generations", "2", "--inline", "--null-runs", "1", *options)
    assert code == 0
    assert "On permuted targets" in out
    assert (tmp_path / "out/report.html").exists()
    summary = json.loads(command("score", "regress momentum;", "panel.csv", *ROLES, "--json", *options)[1])
    assert summary["data"]["spans"]["test"] == ["2021-08-06", "2021-10-08"]
    assert summary["baselines"] == json.loads((tmp_path / "out/summary.json").read_text())["baselines"]


def test_predict_needs_only_model_columns(command, market):
    assert "kill" in command("score", "regress momentum;", "panel.csv", *ROLES, "--save", "model.json")[1]
    rows = pd.read_csv(io.StringIO(command("predict", "model.json", "panel.csv")[1]))
    assert list(rows) == ["period", "entity", "estimate", "rank"]
    np.testing.assert_allclose(rows["estimate"], skerry.load("model.json").predict(market), atol=1e-12)
    assert rows["rank"].tolist() == rows.groupby("period")["estimate"].rank(ascending=False).tolist()
    market[["momentum"]].to_csv("features_only.csv", index=False)
    features_only = pd.read_csv(io.StringIO(command("predict", "model.json", "features_only.csv")[1]))
    assert list(features_only) == ["estimate", "rank"]
    assert features_only["estimate"].equals(rows["estimate"])
    command("score", "frmregress(momentum);", "panel.csv", *ROLES, "--save", "model.json")
    assert "no column 'date'" in command("predict", "model.json", "features_only.csv")[2]


def test_names_are_escaped(command, market):
    market["ticker"] = market["ticker"].replace("S000", "=cmd()")
    market.rename(columns={"next_return": "[red]\x1b[2J"}).to_csv("panel.csv", index=False)
    roles = [*ROLES[2:], "--target", "[red]\x1b[2J"]
    assert "[red]?[2J =" in command("score", "regress beta;", "panel.csv", *roles, "--save", "model.json")[1]
    assert command("predict", "model.json", "panel.csv")[1].splitlines()[1].startswith("2021-01-08,'=cmd(),")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.csv", *ROLES], "absent.csv: no such file"),
        (["run", "absent.toml"], "cannot read absent.toml"),
        (["run", "panel.csv"], "set target"),
        (["run", "panel.csv", "--target", "next_retrun"], "did you mean 'next_return'?"),
        (["run", "short.csv", "--target", "next_return"], "too few rows"),
        ([*RUN, "--set", "search.generatons=3"], "did you mean 'generations'?"),
        ([*RUN, "--set", "seed"], "key=value"),
        ([*RUN, "--exclude", "beta", "log_size"], "--exclude a,b"),
        ([*RUN, "--folds", "11"], "too few periods"),
        ([*RUN, "--null-runs", "-1"], "null_runs"),
        ([*RUN, "--max-size", "9" * 30], "search.max_size: the number is too large"),
        ([*RUN, "--horizon", "9" * 400], "split.horizon: the number is too large"),
        ([*RUN, "--set", "seed=" + "9" * 5000], "--set seed has an invalid value"),
        ([*RUN, "--target-unit", "bp"], "'fraction' or 'percent'"),
        ([*RUN, "--allow-leaks", "beta,momentun"], "did you mean 'momentum'?"),
        ([*RUN, "--out", "panel.csv"], "cannot use panel.csv"),
        (["score", "mvlregress(momentum,, beta);", "panel.csv", *ROLES], "21"),
        (["score", "regress momentun;", "panel.csv", *ROLES], "momentum"),
        (["predict", "panel.csv", "panel.csv"], "not a Skerry model"),
    ],
)
def test_invalid_input_exits_with_2_and_one_message(command, market, tmp_path, arguments, message):
    market[:3].to_csv("short.csv", index=False)
    code, out, err = command(*arguments)
    assert (code, out, err.count("error: ")) == (2, "", 1)
    assert err.startswith("error: ")
    assert message in err
    assert sorted(os.listdir(tmp_path)) == ["panel.csv", "short.csv"]


def test_help_loads_no_heavy_library():
    check = "import sys, skerry.coordinator.cli.main; print({'numpy', 'ray', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_closed_pipe_prints_no_error(command):
    command("score", "regress momentum;", "panel.csv", *ROLES, "--save", "model.json")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", "model.json", "panel.csv"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("executor", ["--inline", "--workers=2"])
def test_signal_saves_model_and_leaves_no_process(command, tmp_path, stop, executor):
    arguments = [*COMMAND, *RUN, executor, "--seconds", "200"]
    arguments[2] = f"import signal; signal.signal(2, signal.default_int_handler); {arguments[2]}"
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("generation"))
            children = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, stop)
            err = process.communicate(timeout=100)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert "The best model so far" in err
    assert "Traceback" not in err
    for child in psutil.wait_procs(children, timeout=1)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert child.status() == psutil.STATUS_ZOMBIE
    assert skerry.load("out/model.json").size >= 1

    budget = [
        "--generations",
        str(json.loads((tmp_path / "out/summary.json").read_text())["generations"] + 2),
    ]
    assert "Resuming" in command(*RUN, *budget, "--inline", "--no-report")[2]
    command(*RUN, *budget, "--inline", "--no-report", "--out", "uninterrupted")
    assert (tmp_path / "out/model.json").read_bytes() == (tmp_path / "uninterrupted/model.json").read_bytes()
