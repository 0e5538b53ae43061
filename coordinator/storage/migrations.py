"""Conversions of a run's stored JSON from one format version to the next.

`tests/stored` has a run of each version. Version 1 of each format, and version 2 of a checkpoint, lack only
fields that have defaults.
"""

from typing import Any

from skerry.engine.file_format import rename_keys
from skerry.engine.model.serialization import migrate_model
from skerry.islands.settings import CONFIGURABLE_KINDS

type JsonObject = dict[str, Any]

_OMITTED_ISLAND_VALUES = {
    "mutation": 0,
    "crossover": 0,
    "grow": 0,
    "greed": 0,
    "local_search_generations": 0,
    "inflate": 1,
}
_STATE_KEYS = {
    "annotation": "origins",
    "committee": "ensemble",
    "efforts": "work_shares",
    "finals": "refit_individuals",
    "founders": "imported_individuals",
    "hall": "hall_of_fame",
    "helpers": "auxiliary_kinds",
    "improved": "improvement_generation",
    "leader": "best_individual",
    "passages": "migrations",
    "pieces": "validation_bytes",
    "record": "best_validation_loss",
    "seats": "slots",
    "steps": "records",
}


def _rename_state_keys(value: Any) -> Any:
    """Apply `_STATE_KEYS` at every depth. No key in a search state is a user's text."""
    if isinstance(value, dict):
        return {_STATE_KEYS.get(key, key): _rename_state_keys(item) for key, item in value.items()}
    return [_rename_state_keys(item) for item in value] if isinstance(value, list) else value


def migrate_checkpoint(body: JsonObject) -> JsonObject:
    """Convert a checkpoint from format 3 to 4."""
    state: JsonObject = _rename_state_keys(body)
    state.pop("example", None)  # A copy of a hall of fame entry.
    return state


def migrate_final_state(body: JsonObject) -> JsonObject:
    """Convert `search.json` from format 3 to 4."""
    return body | {"state": migrate_checkpoint(body["state"])}


def migrate_job_result(body: JsonObject) -> JsonObject:
    """Convert the result of a fold or a null run from format 2 to 3."""
    checkpoint = body["checkpoint"] and migrate_checkpoint(body["checkpoint"])
    return rename_keys(body, findings="metrics") | {
        "model": migrate_model(body["model"]),
        "checkpoint": checkpoint,
    }


def migrate_run_identity(body: JsonObject) -> JsonObject:
    """Convert `run.json` from format 1 to 2."""
    settings = body["settings"]
    if "islands" in settings:
        settings = settings | {"islands": [_migrate_island(island) for island in settings["islands"]]}
    return rename_keys(body | {"settings": settings}, data="data_hash")


def _migrate_island(island: JsonObject) -> JsonObject:
    """Omit the defaults of the island's kind. Format 1 omitted `_OMITTED_ISLAND_VALUES` instead."""
    settings_class = CONFIGURABLE_KINDS[island["kind"]]
    omitted = {
        key: value for key, value in _OMITTED_ISLAND_VALUES.items() if key in settings_class.model_fields
    }
    return settings_class.model_validate(omitted | island).model_dump(mode="json", exclude_defaults=True)
