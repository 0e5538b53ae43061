"""Conversions of a campaign's stored JSON bodies from earlier format versions."""

from typing import Any

from skerry.engine.file_format import rename_keys


def migrate_manifest(body: dict[str, Any]) -> dict[str, Any]:
    """Convert the body of `campaign.json` from version 1 to version 2."""
    return rename_keys(body, cells="experiments") | {
        "datasets": [
            rename_keys(dataset, features="feature_count", rows="row_counts") for dataset in body["datasets"]
        ],
        "experiments": [rename_keys(experiment, once="is_deterministic") for experiment in body["cells"]],
    }


def migrate_run_record(body: dict[str, Any]) -> dict[str, Any]:
    """Convert the body of `result.json` from version 1 to version 2."""
    return rename_keys(body, figures="metrics", model="model_hash")
