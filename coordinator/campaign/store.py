"""Storage of a campaign's manifest and runs in its output directory.

campaign.json                 the latest command's datasets, methods and seeds
campaign-outputs.json         the hashes of the results, comparisons and report files
runs/KEY/SEED/model.json      an archipelago's champion
runs/KEY/SEED/result.json     written last: the run has finished, and its files never change again
runs/KEY/SEED/failure.json    the error of the latest attempt
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from skerry.coordinator.campaign.migrations import migrate_manifest, migrate_run_record
from skerry.coordinator.storage.checksums import append_checksum, has_checksum, has_valid_checksum
from skerry.coordinator.storage.directory import clear_partial_files, create_directory
from skerry.engine.arrays import Floats
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import FileFormat, NewerFormatError, write_atomically

CURVE_NAMES = ("best", "train_mae", "train_mse", "test_mae", "test_mse")
UNRECORDED_RELEASE = "0.2.5 or earlier"

_log = logging.getLogger("skerry")


class RunId(NamedTuple):
    key: str
    seed: int

    def __str__(self) -> str:
        return f"run {self.key}/{self.seed}"


@dataclass(frozen=True)
class Experiment:
    """One method on one dataset. `kind` is an archipelago's objective, a baseline's name, or `estimator`."""

    dataset: str
    method: str
    key: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    kind: str
    is_deterministic: (
        bool  # Neither the method nor the split depends on the seed, so one run serves all seeds.
    )

    def get_run_id(self, seed: int) -> RunId:
        return RunId(self.key, 0 if self.is_deterministic else seed)


@dataclass(frozen=True)
class DatasetMetadata:
    name: str
    target: str
    feature_count: int
    row_counts: tuple[int, int, int]  # Training, validation and test rows.
    shuffled: bool  # Whether the split depends on the seed.
    naive: str


@dataclass(frozen=True)
class Manifest:
    """The description of a campaign, from which a report is written without the data or the config."""

    seeds: tuple[int, ...]
    datasets: tuple[DatasetMetadata, ...]
    experiments: tuple[Experiment, ...]
    report: dict[str, Any]

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(experiment.method for experiment in self.experiments))

    def list_runs(self) -> list[RunId]:
        """Return the distinct runs in order of seed, so that an interrupted campaign is balanced."""
        return list(
            dict.fromkeys(
                experiment.get_run_id(seed) for seed in self.seeds for experiment in self.experiments
            )
        )


@dataclass(frozen=True)
class RunRecord:
    """A finished run. `curves` is a float64 buffer of shape (generations, `CURVE_NAMES`)."""

    metrics: dict[str, float]
    curves: bytes = b""
    model_hash: str | None = None
    release: str = UNRECORDED_RELEASE  # The version of Skerry that made the run.

    def decode_curves(self) -> Floats:
        return np.frombuffer(self.curves).reshape(-1, len(CURVE_NAMES))


@dataclass(frozen=True)
class RunFailure:
    cause: str
    traceback: str = ""


class RunSuccess(NamedTuple):
    record: RunRecord
    encoded_model: bytes | None


type RunOutcome = RunSuccess | RunFailure


_MANIFEST_FORMAT = FileFormat("campaign", 2, Manifest, {1: migrate_manifest})
_RECORD_FORMAT = FileFormat("result", 2, RunRecord, {1: migrate_run_record})
_FAILURE_FORMAT = FileFormat("failure", 1, RunFailure)


class CampaignStore:
    def __init__(self, path: Path) -> None:
        self.path, self._manifest_path = path, path / "campaign.json"

    @cached_property
    def _release(self) -> str:
        return metadata.version("skerry")

    def is_campaign(self) -> bool:
        return self._manifest_path.is_file()

    def check_directory(self) -> None:
        """Raise SkerryError if the directory has a single run, or a foreign or newer `campaign.json`."""
        if (self.path / "run.json").exists():
            raise SkerryError(
                f"{self.path} holds a single run, not a campaign; set --out to another directory"
            )
        self.require_replaceable(_MANIFEST_FORMAT, self._manifest_path)
        read_stored_file(_MANIFEST_FORMAT, self._manifest_path)

    def require_replaceable(self, file_format: FileFormat[Any], path: Path) -> None:
        """Raise SkerryError unless `path` is absent, or is a possibly damaged file of `file_format`."""
        if not path.exists() or f'"skerry-{file_format.name}"'.encode() in (content := path.read_bytes()):
            return
        if _is_json(content) or not any(self.path.glob("runs/*/*/result.json")):
            raise SkerryError(
                f"cannot replace {path}: no campaign wrote it; move it, or set --out to another directory"
            )

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self._manifest_path, append_checksum(_MANIFEST_FORMAT.encode_value(manifest)))

    def read_manifest(self) -> Manifest:
        return _decode_verified(_MANIFEST_FORMAT, self._manifest_path)

    def get_run_directory(self, run: RunId) -> Path:
        return self.path / f"runs/{run.key}/{run.seed}"

    def get_model_path(self, run: RunId) -> Path:
        return self.get_run_directory(run) / "model.json"

    def read_record(self, run: RunId) -> RunRecord | None:
        return read_stored_file(_RECORD_FORMAT, self.get_run_directory(run) / "result.json")

    def read_failure(self, run: RunId) -> RunFailure | None:
        return read_stored_file(_FAILURE_FORMAT, self.get_run_directory(run) / "failure.json")

    def find_missing_runs(self, runs: list[RunId]) -> Iterator[RunId]:
        """Yield those of `runs` that have not finished, or whose files are damaged."""
        for run in runs:
            record, model_path = self.read_record(run), self.get_model_path(run)
            if record is None:
                yield run
            elif record.model_hash and not (
                model_path.is_file() and _compute_hash(model_path.read_bytes()) == record.model_hash
            ):
                _log.warning("%s is damaged or absent, so its run will be repeated", model_path)
                yield run

    def save_run(self, run: RunId, outcome: RunOutcome) -> None:
        directory = self.get_run_directory(run)
        if is_retry := directory.is_dir():
            clear_partial_files(directory)
            (directory / "result.json").unlink(missing_ok=True)  # A finished run is repeated only if damaged.
        create_directory(directory)
        if isinstance(outcome, RunFailure):
            write_atomically(directory / "failure.json", _FAILURE_FORMAT.encode_value(outcome, indent=1))
            return
        record, encoded_model = outcome
        if encoded_model is not None:
            write_atomically(self.get_model_path(run), encoded_model)
            record = replace(record, model_hash=_compute_hash(encoded_model))
        content = _RECORD_FORMAT.encode_value(replace(record, release=self._release))
        write_atomically(directory / "result.json", append_checksum(content))
        if is_retry:
            (directory / "failure.json").unlink(missing_ok=True)


def read_stored_file[Stored](file_format: FileFormat[Stored], path: Path) -> Stored | None:
    """Return the content of `path`, or None if it is absent or damaged."""
    try:
        return _decode_verified(file_format, path)
    except FileNotFoundError, NotADirectoryError:
        return None
    except NewerFormatError:
        raise
    except SkerryError as error:
        _log.warning("ignoring a damaged file: %s", error)
        return None


def _decode_verified[Stored](file_format: FileFormat[Stored], path: Path) -> Stored:
    value = file_format.decode_value(content := path.read_bytes(), path)
    # Releases up to 0.2.5 wrote neither a checksum nor their version number.
    requires_checksum = isinstance(value, RunRecord) and value.release != UNRECORDED_RELEASE
    if (requires_checksum or has_checksum(content)) and not has_valid_checksum(content):
        raise SkerryError(f"{path} is damaged: its content does not match its checksum")
    return value


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
