"""Stored files: versioned JSON, written atomically. They are plain data, so reading one never runs code."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from skerry.engine.errors import SkerryError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file at `path` with `content`. After a failure, the previous content is unchanged."""
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces the one at `path` only if the block completes."""
    path = Path(path)
    partial_path = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise SkerryError(
            f"cannot write {path}: {error.strerror}; what was stored before is intact"
        ) from None
    finally:
        with suppress(OSError):
            partial_path.unlink()


def rename_keys(body: dict[str, Any], /, **new_names: str) -> dict[str, Any]:
    """Return a copy of the JSON object `body` in which each key of `new_names` is replaced by its value."""
    return {new_names.get(key, key): value for key, value in body.items()}


class NewerFormatError(SkerryError):
    """A file's format version is higher than this release supports."""


class FileFormat[Stored]:
    """A file format: `{"format": "skerry-NAME", "version": N, NAME: body}`.

    `migrations[N]` converts the JSON body of version N to that of version N + 1. A version without an entry
    only lacks fields that have defaults.
    """

    def __init__(
        self,
        name: str,
        version: int,
        value_type: type[Stored],
        migrations: Mapping[int, Callable[[Any], Any]] | None = None,
    ) -> None:
        self.name, self.version = name, version
        self._value_type: Any = value_type
        self._migrations = migrations or {}

    def migrate_body(self, body: Any, stored_version: int) -> Any:
        """Convert a JSON `body` of `stored_version` to the current version."""
        for version in range(stored_version, self.version):
            if migration := self._migrations.get(version):
                try:
                    body = migration(body)
                except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
                    raise ValueError(f"its body does not match format version {version}: {error!r}") from None
        return body

    def encode_value(self, value: Stored, indent: int | None = None, **extras: Any) -> bytes:
        """Serialize `value` as JSON. `extras` become top-level keys, which `decode_value` ignores."""
        body = _get_type_adapter(self._value_type).dump_python((value,), mode="json")[0]
        header = {"format": f"skerry-{self.name}", "version": self.version}
        return to_json(header | extras | {self.name: body}, indent=indent)

    def decode_value(self, content: bytes, source: object) -> Stored:
        """Parse, migrate and validate `content`. `source` identifies the file in error messages."""
        try:
            document = from_json(content)
            if not isinstance(document, dict) or document.get("format") != f"skerry-{self.name}":
                raise ValueError(f"its key 'format' is not 'skerry-{self.name}'")
            if type(version := document.get("version")) is not int or version < 1:
                raise ValueError(f"its format version is {version!r:.40}, not a positive integer")
            if version <= self.version:
                body = self.migrate_body(document.get(self.name), version)
                value: Stored = _get_type_adapter(self._value_type).validate_json(to_json([body]))[0]
                return value
        except ValidationError as error:
            first_error = max(
                error.errors(include_input=False), key=lambda detail: detail["type"] == "value_error"
            )
            location = ".".join(str(part) for part in first_error["loc"][1:6])[:200]
            raise SkerryError(
                f"{source} is a damaged Skerry {self.name}: {location}: {first_error['msg']}"
            ) from None
        except ValueError as error:
            raise SkerryError(f"{source} is not a Skerry {self.name}: {error}") from None
        raise NewerFormatError(
            f"{source} has format version {version}, and this release reads up to {self.version}; "
            "upgrade Skerry"
        )


@cache
def _get_type_adapter(value_type: Any) -> TypeAdapter[Any]:
    config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )
    return TypeAdapter(tuple[value_type], config=config)  # A dataclass alone accepts no config.
