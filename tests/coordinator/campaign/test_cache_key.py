"""A stored run is reused exactly while its method is unchanged."""

import os
import subprocess
import sys
import threading
from types import ModuleType

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skerry
from skerry.coordinator.campaign.baseline_identities import BASELINE_IDENTITIES
from skerry.coordinator.campaign.baselines import BASELINES
from skerry.coordinator.campaign.cache_key import compute_cache_key
from skerry.coordinator.campaign.estimator_identity import identify_estimator
from skerry.coordinator.metrics.naive_baseline import NaiveRule

USER_SOURCE = """
import dataclasses, functools
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

POWER = 2
WEIGHTS = np.array([1.0, 3.0])
NAMES = {"alpha", "beta", "gamma", "delta"}
UNUSED = 1

@dataclasses.dataclass
class Options:
    offset: float = 0.25

OPTIONS = Options()

@functools.cache
def get_scale():
    return 7

def apply_power(X, depth=4):
    return apply_power(X, depth - 1) if depth else np.abs(X) ** POWER

def transform(X, low, high):
    return apply_power(X) * (lambda: WEIGHTS)() * get_scale() + OPTIONS.offset + len(NAMES) + low - high

class Base(BaseEstimator):
    SHRINKAGE = 0.5

    @property
    def intercept(self):
        return 11

class Model(Base):
    def fit(self, X, y):
        self.mean_ = self.SHRINKAGE * y.mean() + self.intercept
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)

estimator = make_pipeline(FunctionTransformer(transform, kw_args={"low": 0, "high": 1}), Model())
"""


def compute_key(estimator):
    return compute_cache_key(identify_estimator(estimator, "method"))


def load_estimator(source, **variables):
    namespace = {"__name__": "__main__", **variables}
    exec(source, namespace)
    return namespace["estimator"]


def test_builtin_baseline_keys_equal_those_of_stored_campaigns():
    assert BASELINE_IDENTITIES.keys() == BASELINES.keys()
    assert {
        name: compute_cache_key("data", {}, "median", value) for name, value in BASELINE_IDENTITIES.items()
    } == {
        "linear": "3ecb80fed99406c5496063b0",
        "lms": "1376f7c58cfee7c834f7d345",
        "rbf": "7fb9fbfe68b4e5505ded49f3",
        "isotonic": "7b9ecf92a751a5721b580053",
        "neural": "2700356def3895f3f1a72a03",
        "svm2": "c2ee6493ea320092b8ca9f2e",
        "svm3": "daff3a5f8e48dc055ae06067",
        "svm4": "8f7bf06c48506c539feef061",
        "svm5": "3e8da8a05a1d240340ab1ebf",
    }


def test_naive_rule_keys_equal_those_of_stored_campaigns():
    rules = NaiveRule("constant"), NaiveRule("feature", "a"), NaiveRule("previous", 2), NaiveRule("mean")
    assert [compute_cache_key(rule.get_identity()) for rule in rules] == [
        "98d31a3f3eb0ad667923c4a7",
        "cdbbb79805ad68e83173caa6",
        "587816a193f4b0c8f8810323",
        "56c6b90751c8541a75eaecb5",
    ]


def test_unfitted_sklearn_estimator_is_identified_by_class_and_parameters():
    expected = compute_cache_key(("sklearn.linear_model._ridge.Ridge", Ridge(3.0).get_params()))
    assert compute_key(Ridge(3.0)) == expected


def test_key_covers_nested_parameters_and_closures():
    def compute_pipeline_key(power=2, alpha=1.0, weights=(1, 2)):
        steps = FunctionTransformer(lambda X, w: X**power, kw_args={"w": np.array(weights)}), Ridge(alpha)
        return compute_key(make_pipeline(*steps))

    changes = {}, {}, {"power": 3}, {"alpha": 2.0}, {"weights": (1, 3)}
    assert len({compute_pipeline_key(**change) for change in changes}) == 4


def test_key_covers_state_outside_parameters():
    def freeze_line(slope):
        return FrozenEstimator(LinearRegression().fit([[0], [1]], [0, slope]))

    assert compute_key(freeze_line(1)) == compute_key(freeze_line(1)) != compute_key(freeze_line(2))
    assert compute_key(StandardScaler()) != compute_key(StandardScaler().set_output(transform="pandas"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("POWER = 2", "POWER = 3"),
        ("[1.0, 3.0]", "[1.0, 4.0]"),
        ('"delta"', '"epsilon"'),
        ("Options()", "Options(0.5)"),
        ("return 7", "return 8"),
        ("depth=4", "depth=5"),
        ("np.abs", "np.exp"),
        ("SHRINKAGE = 0.5", "SHRINKAGE = 0.6"),
        ("return 11", "return 12"),
        ("y.mean()", "y.max()"),
        ("X, low, high", "X, high, low"),
    ],
)
def test_edit_of_user_code_changes_key(old, new):
    assert compute_key(load_estimator(USER_SOURCE.replace(old, new))) != compute_key(
        load_estimator(USER_SOURCE)
    )


def test_key_of_user_code_is_stable_across_processes_and_unrelated_edits():
    edited = "# A comment.\n" + USER_SOURCE.replace("UNUSED = 1", "UNUSED = 2")
    script = (
        f"{edited}\nimport {identify_estimator.__module__} as m\nprint(m.identify_estimator(estimator, ''))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert output.strip() == identify_estimator(load_estimator(USER_SOURCE), "")


def test_key_covers_attributes_of_user_modules():
    settings = ModuleType("user_settings")
    estimator = FunctionTransformer(
        load_estimator("estimator = lambda X: X * settings.scale", settings=settings)
    )
    keys = []
    for settings.scale in (1, 1, 2):
        keys.append(compute_key(estimator))
    assert keys[0] == keys[1] != keys[2]


def test_key_covers_source_of_installed_packages(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages/installed_models").mkdir(parents=True)
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    estimator = load_estimator("def estimator(X):\n    import installed_models")
    keys = []
    for version in (1, 1, 2):
        (package / "core.py").write_text(f"VERSION = {version}")
        keys.append(compute_key(estimator))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "body",
    ["return lock", "return globals()['scale']", "import user_helpers", "return open('weights').read()"],
)
def test_unverifiable_estimator_never_shares_a_key(body, caplog):
    estimator = FunctionTransformer(load_estimator(f"def estimator(X):\n    {body}", lock=threading.Lock()))
    assert compute_key(estimator) != compute_key(estimator)
    assert "stored runs are not reused" in caplog.text


def test_campaign_repeats_runs_only_after_an_edit(config, tmp_path):
    def count_new_runs(source):
        progress, methods = [], {"user": load_estimator(source)}
        skerry.campaign(
            config | {"methods": methods}, tmp_path, inline=True, report=False, callback=progress.append
        )
        assert not any(update.failed for update in progress)
        return len(progress)

    edited = USER_SOURCE.replace("POWER = 2", "POWER = 3")
    assert [count_new_runs(source) for source in (USER_SOURCE, USER_SOURCE, edited, USER_SOURCE)] == [
        3,
        0,
        3,
        0,
    ]


def test_grid_over_frozen_estimators_gives_distinct_methods(config):
    lines = [LinearRegression().fit(np.eye(3, 2), [slope, 0, 0]) for slope in (1, 2)]
    lines[1].set_params(positive=True)  # Grid points are named after their repr.
    methods = {"frozen": {"estimator": FrozenEstimator(lines[0]), "grid": {"estimator": lines}}}
    results = skerry.campaign(config | {"seeds": 1, "methods": methods}, inline=True).results
    assert results["test_mae"].nunique() == 2
