import pytest

from skerry.coordinator.config import AlgorithmConfig, validate_settings
from skerry.coordinator.storage.migrations import migrate_run_identity
from skerry.engine.errors import SkerryError


def load_island(table):
    return validate_settings(AlgorithmConfig, {"islands": [table]}).islands[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "mvll"}, "did you mean 'mvl'"),
        ({"population": 3}, "kind is required"),
        ({"kind": "mvl", "populaton": 3}, "did you mean 'population'"),
        ({"kind": "mvl", "population": 1}, r"^islands\.0\.population: .* 2, not 1$"),
        ({"kind": "gsgp", "greed": 1}, "gsgp island has no 'greed'"),
        ({"kind": "slim", "crossover": 1}, "slim island has no 'crossover'"),
        ({"kind": "svm", "max_terms": 7}, "at most 6"),
        ({"kind": "mvl", "primitives": ["sine"]}, "unknown primitive 'sine'"),
        ({"kind": "gsgp", "mutation": 0}, "rate is 0"),
    ],
)
def test_invalid_settings(table, message):
    with pytest.raises(SkerryError, match=message):
        load_island(table)


def test_run_identity_migration_restores_omitted_zero_rate():
    stored = {"kind": "mvl", "population": 16, "tournament": 3, "mutation": 0.7, "grow": 0.05, "greed": 0.05}
    migrated = migrate_run_identity({"settings": {"islands": [stored]}, "data": "hash"})
    expected = load_island({"kind": "mvl", "crossover": 0}).model_dump(mode="json", exclude_defaults=True)
    assert migrated["settings"]["islands"] == [expected] == [{"kind": "mvl", "crossover": 0}]
