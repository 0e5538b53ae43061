"""The keys of stored runs. A key changes with every input that its runs depend on."""

import hashlib
from collections.abc import Mapping
from typing import Any


def compute_cache_key(*settings: Any) -> str:
    """Hash nested mappings, sequences and scalars. The result is the same in every process and release."""
    return hashlib.sha256(repr(_canonicalize_value(settings)).encode()).hexdigest()[:24]


def _canonicalize_value(value: Any) -> Any:
    match value:
        case None | str() | bytes() | int() | float():
            return value
        case Mapping():
            return {"items": sorted({repr(_canonicalize_value(item)) for item in value.items()}, key=repr)}
        case list() | tuple():
            return [_canonicalize_value(item) for item in value]
    raise TypeError(f"a run key cannot contain a value of type {type(value).__name__}")
