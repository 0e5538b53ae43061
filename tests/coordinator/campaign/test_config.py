"""Loading and validation of a campaign's settings."""

from pathlib import Path

import pytest
from sklearn.linear_model import Ridge

import skerry
from skerry.coordinator.campaign.config import load_campaign
from skerry.coordinator.campaign.plan import plan_campaign

CONFIGS = Path(__file__).parents[3] / "configs"
LINEAR = {"baseline": "linear"}


def test_grid_expands_to_one_method_per_point(tmp_path):
    (path := tmp_path / "campaign.toml").write_text(
        'seeds = [4, 9]\n[datasets.d]\npath = "d.csv"\n[methods.m]\nislands = ["gsgp", "mvl"]\n'
        'grid = { "migration.every" = [5, 20], islands.1.population = [8] }'
    )
    config = load_campaign(path)
    assert (config.seeds, config.datasets["d"].path) == ((4, 9), tmp_path / "d.csv")
    assert {
        name: (method.migration.every, method.islands[1].population)
        for name, method in config.methods.items()
    } == {
        "m[migration.every=5, islands.1.population=8]": (5, 8),
        "m[migration.every=20, islands.1.population=8]": (20, 8),
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 3}, "did you mean 'seeds'"),
        ({"seeds": 0}, "number of seeds from 1"),
        ({"seeds": 10**15}, "number of seeds from 1 to 200,000"),
        ({"seeds": 150_000}, "at most 200,000 runs"),
        ({"seeds": [1, 1]}, "seed 1 is listed more than once"),
        ({"methods": {}}, "methods: .* at least 1"),
        ({"methods": {"m": "linear"}}, "methods.m: a method is a table.* not 'linear'"),
        ({"methods": {"m": {"baseline": "liner"}}}, "methods.m.*did you mean 'linear'"),
        ({"methods": {"m": LINEAR | {"islands": ["gsgp"]}}}, "not a mixture"),
        ({"methods": {"m": {"estimator": "os.system"}}}, "must be a scikit-learn regressor"),
        ({"methods": {"m": {"estimator": Ridge(), "grid": {"alfa": [1]}}}}, "Invalid parameter 'alfa'"),
        ({"methods": {"m": {"grid": {"migration.evry": [1]}}}}, "did you mean 'every'"),
        (
            {"methods": {"m": {"grid": {"migration.every": []}}}},
            r"a list of values.* grid.migration.every is \[\]",
        ),
        ({"methods": {"m": {"grid": {"migration.every": [1, 1]}}}}, "two methods would have the name"),
        ({"methods": {"m": {"grid": {f"key{n}": [1, 2, 3] for n in range(50)}}}}, "is too many"),
        ({"report": {"comparisons": [{"method": "gsg"}]}}, "did you mean 'gsgp'"),
        ({"report": {"metrics": ["tst_mae"]}}, "did you mean 'test_mae'"),
        ({"datasets": {"d": {"path": "absent.csv"}}}, "datasets.d: .*absent.csv"),
    ],
)
def test_invalid_settings_are_rejected_before_writing(config, tmp_path, change, message):
    with pytest.raises(skerry.SkerryError, match=message):
        skerry.campaign(config | change, tmp_path / "out", inline=True)
    assert not (tmp_path / "out").exists()


def test_target_leakage_is_rejected(config, panel):
    data = {"frame": panel, "target": "next_return", "period": "week", "entity": "stock"}
    with pytest.raises(skerry.SkerryError, match=r"datasets.d: .*'next_close'.*leak"):
        skerry.campaign(config | {"datasets": {"d": data}}, inline=True)


def test_migration_study_has_equal_evaluation_budgets():
    plans = plan_campaign(load_campaign(CONFIGS / "migration.toml")).search_plans.values()
    assert len(plans) >= 4
    assert len({(plan.last_generation + 1) * plan.population for plan in plans}) == 1
    assert all(plan.algorithm.migration.every for plan in plans)
