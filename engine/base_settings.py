"""The base class of every settings table."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from skerry.engine.errors import suggest_name


class SettingsModel(BaseModel):
    """Frozen, validated settings. The error for an unknown key suggests the closest valid one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_settings: Any) -> Any:
        for key in raw_settings if isinstance(raw_settings, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest_name(str(key), cls.model_fields)}")
        return raw_settings
