import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from skerry.coordinator.data import builtin_datasets
from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.simulated_market import HIDDEN_FORMULA, evaluate_hidden_formula, simulate_market
from skerry.coordinator.data.split import split_rows
from skerry.engine.errors import SkerryError


def load_builtin(name, **options):
    return load_dataset(DataSettings(dataset=name, **options))


def predict_least_squares(dataset, train):
    design = np.nan_to_num(dataset.columns.T)
    design = (design - design[train].mean(0)) / np.abs(design).max(0)
    mean = dataset.targets[train].mean()
    return mean + design @ np.linalg.lstsq(design[train], dataset.targets[train] - mean)[0]


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    """Serve a directory on loopback as the archive, and use an empty cache."""
    (directory := tmp_path / "archive" / "312").mkdir(parents=True)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory.parent)
    ) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(builtin_datasets, "ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(builtin_datasets, "user_cache_path", lambda name: tmp_path / "cache")
        yield directory
        server.shutdown()


def test_download_is_verified_and_cached(archive, monkeypatch):
    monkeypatch.delenv("SKERRY_DATA", raising=False)
    with pytest.raises(
        SkerryError, match=r"Fetch http.*zip, unzip it, and put dow_jones_index.data in .*cache"
    ):
        load_builtin("dow-jones")
    text = "stock,date,close,percent_change_next_weeks_price\nAA,1/14/2011,$1.50,2\n"
    with ZipFile(zip_path := archive / "dow+jones+index.zip", "w") as file:
        file.writestr("dow_jones_index.data", text)
    with pytest.raises(SkerryError, match="not the published"):
        load_builtin("dow-jones")
    zip_path.unlink()
    monkeypatch.setattr(builtin_datasets, "DOW_JONES_SHA256", hashlib.sha256(text.encode()).hexdigest())
    assert load_builtin("dow-jones").columns.tolist() == [[1.5]]


def test_archive_without_expected_member_is_rejected(archive, monkeypatch):
    monkeypatch.delenv("SKERRY_DATA", raising=False)
    with ZipFile(archive / "dow+jones+index.zip", "w") as file:
        file.writestr("other.txt", "text")
    with pytest.raises(SkerryError, match=r"dow_jones_index\.data could not be downloaded"):
        load_builtin("dow-jones")


def test_unknown_name_error_has_suggestion():
    with pytest.raises(SkerryError, match="did you mean 'dow-jones'"):
        load_builtin("dowjones")


def test_simulated_market_formula_outperforms_linear_fit():
    dataset = load_builtin("simulated-market")
    split = split_rows(dataset, SplitSettings(), 0)
    check_leaks(dataset, split.train)

    def compute_ic(predictions):
        ranks = pd.DataFrame({"e": predictions, "y": dataset.targets}).groupby(dataset.periods).rank()
        return ranks.iloc[split.test].corr().iloc[0, 1]

    table = simulate_market()
    np.testing.assert_allclose(table.eval(HIDDEN_FORMULA), evaluate_hidden_formula(table))
    assert 0.2 < compute_ic(evaluate_hidden_formula(table)) < 0.25
    assert 0.05 < compute_ic(predict_least_squares(dataset, split.train)) < 0.15


@pytest.mark.parametrize(
    ("target", "expected_errors"),
    [("next_weeks_close", [1.002, 1.134]), ("percent_change_next_weeks_price", [1.777, 2.159])],
)
def test_dow_jones_linear_errors_match_reference(real_data, target, expected_errors):
    default = load_builtin("dow-jones", target=target)
    assert not [name for name in default.feature_names if "next_weeks" in name]
    check_leaks(default, np.arange(360))
    dataset = load_builtin("dow-jones", target=target, features=builtin_datasets.PAPER_FEATURES)
    split = split_rows(dataset, SplitSettings(test_from="2011-04-01", validation=0), 0)
    absolute_errors = np.abs(predict_least_squares(dataset, split.train) - dataset.targets)
    assert [absolute_errors[split.train].mean(), absolute_errors[split.test].mean()] == pytest.approx(
        expected_errors, abs=5e-4
    )


def test_istanbul_target_is_next_day_return(real_data):
    dataset = load_builtin("istanbul")
    assert dataset.is_series
    assert len(dataset.feature_names) == 9
    np.testing.assert_array_equal(dataset.targets, [*dataset.columns[0, 1:], np.nan])
