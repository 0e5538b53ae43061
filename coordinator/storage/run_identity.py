"""The identity of a run, which decides whether a configuration may resume a stored run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skerry.coordinator.config import BUDGETS, RunConfig
from skerry.engine.errors import SkerryError

_SEARCH_INDEPENDENT_PREFIXES = ("verdict.", "report.", "data.allow_leaks", "data.target_unit")
_DEFAULT = "the default"


@dataclass(frozen=True)
class RunIdentity:
    """The content of `run.json`: the non-default settings by dotted key, and the hash of the data."""

    settings: dict[str, Any]
    data_hash: str

    @classmethod
    def from_config(cls, config: RunConfig, data_hash: str) -> RunIdentity:
        settings = config.model_dump(mode="json", exclude_defaults=True, exclude={"data": {"path"}})
        return cls(_flatten_keys(settings), data_hash)


def check_resumable(stored: RunIdentity, current: RunIdentity, output_directory: Path) -> None:
    """Raise unless `current` differs from `stored` only by larger budgets and search-independent settings."""
    budget_keys = {f"search.{name}" for name in BUDGETS}
    for key in sorted(stored.settings | current.settings):
        old, new = stored.settings.get(key, _DEFAULT), current.settings.get(key, _DEFAULT)
        if key in budget_keys:
            is_compatible = _DEFAULT in (old, new) or new >= old
        elif key == "split.horizon":
            is_compatible = old == new or {old, new} == {1, _DEFAULT}
        else:
            is_compatible = old == new or key.startswith(_SEARCH_INDEPENDENT_PREFIXES)
        if not is_compatible:
            raise SkerryError(
                f"{output_directory} contains a run in which {key} is {old!s:.200}, not {new!s:.200}. "
                "Only a larger budget continues a run; use another output directory"
            )
    if stored.data_hash != current.data_hash:
        raise SkerryError(
            f"{output_directory} contains a run on other data: its data hash is {stored.data_hash[:12]}, not "
            f"{current.data_hash[:12]}; restore the data, or use another output directory"
        )


def _flatten_keys(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flatten_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
