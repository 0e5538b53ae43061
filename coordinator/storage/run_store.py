"""Reading and writing of the files in a run's output directory."""

import json
import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skerry.coordinator.holdout.evaluation import HoldoutEvaluation
from skerry.coordinator.holdout.repeated_searches import SearchJobResult
from skerry.coordinator.holdout.run_context import SearchJob
from skerry.coordinator.model import Model, load
from skerry.coordinator.search.result import SearchResult
from skerry.coordinator.search.state import SearchState
from skerry.coordinator.search.stopping import StopReason
from skerry.coordinator.storage import migrations
from skerry.coordinator.storage.checksums import append_checksum, has_valid_checksum
from skerry.coordinator.storage.directory import create_directory
from skerry.coordinator.storage.run_identity import RunIdentity, check_resumable
from skerry.coordinator.storage.summary import build_predictions_table, read_summary
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import FileFormat, NewerFormatError, write_atomically

REPORT_NAME = "report.html"
_RESULT_NAMES = (
    "model.json",
    "summary.json",
    "history.parquet",
    "migrations.parquet",
    "predictions.parquet",
    "periods.parquet",
)
_CHECKPOINT_NAMES = ("checkpoint.json", "checkpoint.previous.json")
_JOB_PATTERNS = ("folds/model-*.json", "folds/search-*.json", "nulls/search-*.json")
_OUTPUT_PATTERNS = (*_RESULT_NAMES, REPORT_NAME, *_CHECKPOINT_NAMES, "search.json", *_JOB_PATTERNS)
_MIN_CHECKPOINT_INTERVAL_SECONDS = 1.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.02

_log = logging.getLogger("skerry")


@dataclass(frozen=True)
class FinalSearchState:
    """The state in which `budget` ended the search. It may lie inside an epoch, so it is no checkpoint."""

    budget: str
    state: SearchState
    stopped: StopReason | None


_IDENTITY_FORMAT = FileFormat("run", 2, RunIdentity, {1: migrations.migrate_run_identity})
_CHECKPOINT_FORMAT = FileFormat("checkpoint", 4, SearchState, {3: migrations.migrate_checkpoint})
_FINAL_STATE_FORMAT = FileFormat("search", 4, FinalSearchState, {3: migrations.migrate_final_state})
_JOB_RESULT_FORMAT = FileFormat("trial", 3, SearchJobResult, {2: migrations.migrate_job_result})


def is_generated_report(path: Path) -> bool:
    """Return whether `path` is a page that Skerry wrote, in any release."""
    return path.is_file() and b'<p class="brand">Skerry</p>' in path.read_bytes()


class RunStore:
    """The files of the run in the output directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unsaved_state: SearchState | None = None
        self._next_checkpoint_time = 0.0

    def read_identity(self) -> RunIdentity | None:
        path = self.path / "run.json"
        return _IDENTITY_FORMAT.decode_value(path.read_bytes(), path) if os.path.isfile(path) else None

    def check_identity(self, identity: RunIdentity) -> None:
        """Raise if the directory has output files that the run `identity` may not replace."""
        if output := next((path for pattern in _OUTPUT_PATTERNS for path in self.path.glob(pattern)), None):
            if not (stored := self.read_identity()):
                raise SkerryError(
                    f"{self.path} contains a {output.relative_to(self.path)} that no run wrote; "
                    "use another output directory"
                )
            check_resumable(stored, identity, self.path)

    def write_identity(self, identity: RunIdentity) -> None:
        (self.path / ".finished").unlink(missing_ok=True)
        write_atomically(self.path / "run.json", _IDENTITY_FORMAT.encode_value(identity, indent=1))

    def load_checkpoint(self) -> SearchState | None:
        """Return the latest undamaged checkpoint, if any."""
        checkpoints = (self._read_verified(name, _CHECKPOINT_FORMAT) for name in _CHECKPOINT_NAMES)
        return next(filter(None, checkpoints), None)

    def save_checkpoint(self, state: SearchState) -> None:
        """Write `state` if the checkpoint interval has elapsed, and otherwise on `flush_checkpoint`."""
        self._unsaved_state = state
        if time.monotonic() >= self._next_checkpoint_time:
            self.flush_checkpoint()

    def flush_checkpoint(self) -> None:
        if self._unsaved_state is None:
            return
        start_time, temporary_name = time.monotonic(), ".checkpoint.new"
        latest, previous = (self.path / name for name in _CHECKPOINT_NAMES)
        self._write_verified(temporary_name, _CHECKPOINT_FORMAT, self._unsaved_state)
        if latest.exists():
            latest.replace(previous)
        (self.path / temporary_name).replace(latest)
        interval = (time.monotonic() - start_time) / _MAX_CHECKPOINT_TIME_FRACTION
        self._next_checkpoint_time = time.monotonic() + max(_MIN_CHECKPOINT_INTERVAL_SECONDS, interval)
        self._unsaved_state = None

    def load_final_state(self) -> FinalSearchState | None:
        return self._read_verified("search.json", _FINAL_STATE_FORMAT)

    def save_final_state(self, final_state: FinalSearchState) -> None:
        self._write_verified("search.json", _FINAL_STATE_FORMAT, final_state)

    def load_job_result(self, job: SearchJob) -> SearchJobResult | None:
        return self._read_verified(_get_job_file_name(job), _JOB_RESULT_FORMAT)

    def save_job_result(self, job: SearchJob, result: SearchJobResult) -> None:
        self._write_verified(_get_job_file_name(job), _JOB_RESULT_FORMAT, result)

    def save_model(self, model: Model) -> None:
        model.save(self.path / "model.json")

    def save_results(
        self, search: SearchResult, evaluation: HoldoutEvaluation, summary: dict[str, Any]
    ) -> None:
        """Write the fold models, the tables and `summary`, and delete the outdated report."""
        if is_generated_report(report_path := self.path / REPORT_NAME):
            report_path.unlink()
        for number, fold in enumerate(evaluation.folds, 1):
            fold.model.save(self.path / "folds" / f"model-{number}.json")
        tables = {
            "history": search.history,
            "migrations": search.migrations,
            "periods": evaluation.period_table,
            "predictions": build_predictions_table(evaluation),
        }
        for name, table in tables.items():
            write_atomically(self.path / f"{name}.parquet", table.to_parquet(index=False))
        write_atomically(self.path / "summary.json", json.dumps(summary, indent=1, allow_nan=False).encode())

    def mark_finished(self) -> None:
        write_atomically(self.path / ".finished", b"")

    def load_results(self) -> tuple[Model, dict[str, Any]] | None:
        """Return the model and summary of a finished run, or None if it is unfinished or they are damaged."""
        try:
            if all((self.path / name).exists() for name in (".finished", *_RESULT_NAMES)):
                return load(self.path / "model.json"), read_summary(self.path)
        except NewerFormatError:
            raise
        except SkerryError as error:
            _log.warning("writing the results again: %s", error)
        return None

    def _write_verified[Stored](self, name: str, file_format: FileFormat[Stored], value: Stored) -> None:
        create_directory((self.path / name).parent)
        write_atomically(self.path / name, append_checksum(file_format.encode_value(value)))

    def _read_verified[Stored](self, name: str, file_format: FileFormat[Stored]) -> Stored | None:
        """Return the value in the file `name`, or None. A damaged file is renamed to `*.damaged`."""
        if not (path := self.path / name).exists():
            return None
        content = path.read_bytes()
        try:
            value = file_format.decode_value(content, path)
            if has_valid_checksum(content):
                return value
        except NewerFormatError:
            raise
        except SkerryError, LookupError:  # A corrupt expression can have out-of-range indices.
            pass
        _log.warning("%s is damaged; its content is recomputed.", path)
        path.replace(path.with_suffix(".damaged"))
        return None


def _get_job_file_name(job: SearchJob) -> str:
    return f"{job.kind}s/search-{job.number}.json"
