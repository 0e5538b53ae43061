"""The output directory of a factor analysis."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from skerry.coordinator.data.io.csv_writer import format_csv
from skerry.coordinator.holdout.evaluation import to_json_safe
from skerry.coordinator.storage.directory import lock_directory
from skerry.engine.arrays import Floats
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import NewerFormatError, open_atomically, write_atomically

_FORMAT, _VERSION = "skerry-factors", 1
_FILE_NAMES = (
    "summary.json",
    "values.parquet",
    "factors.csv",
    "periods.parquet",
    "correlations.parquet",
    "report.html",
)
_ROW_GROUP_CELLS = 1 << 24


def read_factor_summary(directory: Path) -> dict[str, Any] | None:
    """Return the `summary.json` in `directory` if a factor analysis wrote it."""
    summary: Any = None
    with suppress(OSError, ValueError, RecursionError):
        summary = json.loads((directory / "summary.json").read_bytes())
    if not isinstance(summary, dict) or summary.get("format") != _FORMAT:
        return None
    if summary.get("version") != _VERSION:
        raise NewerFormatError(
            f"{directory} has format version {summary.get('version')}, "
            f"and this release reads {_VERSION}; upgrade Skerry"
        )
    return summary


@dataclass(frozen=True)
class FactorStore:
    """Values are computed by factor and written by row, so they wait in `spill_file` and not in memory."""

    path: Path
    spill_file: IO[bytes]

    def add_values(self, factor_index: int, values: Floats) -> None:
        self.spill_file.seek(factor_index * values.nbytes)
        self.spill_file.write(values.data)

    def write_results(
        self,
        summary: dict[str, Any],
        row_labels: pd.DataFrame,
        factors: pd.DataFrame,
        periods: pd.DataFrame,
        correlations: pd.DataFrame,
    ) -> None:
        """Replace the directory's results. The summary comes first, because it marks the others as ours."""
        for name in _FILE_NAMES[1:]:
            (self.path / name).unlink(missing_ok=True)
        content = {"format": _FORMAT, "version": _VERSION} | to_json_safe(summary)
        write_atomically(self.path / "summary.json", json.dumps(content, indent=1, allow_nan=False).encode())
        write_atomically(self.path / "factors.csv", format_csv(factors).encode())
        write_atomically(self.path / "periods.parquet", periods.to_parquet(index=False))
        write_atomically(self.path / "correlations.parquet", correlations.to_parquet(index=False))
        self._write_values(pa.Table.from_pandas(row_labels, preserve_index=False), list(factors["name"]))

    def _write_values(self, row_labels: pa.Table, names: list[str]) -> None:
        schema = pa.schema([*row_labels.schema, *(pa.field(name, pa.float64()) for name in names)])
        row_count, group_size = len(row_labels), _ROW_GROUP_CELLS // len(names)
        with (
            open_atomically(self.path / "values.parquet") as file,
            pyarrow.parquet.ParquetWriter(
                file,
                schema,
                use_dictionary=row_labels.column_names[:2],
                write_statistics=row_labels.column_names,
            ) as writer,
        ):
            for start in range(0, row_count, group_size):
                labels = row_labels.slice(start, group_size)
                values = np.empty((len(names), len(labels)))
                for index, column in enumerate(values):
                    self.spill_file.seek(8 * (index * row_count + start))
                    self.spill_file.readinto(column.data)  # type: ignore[attr-defined]
                writer.write_table(pa.table([*labels.columns, *values], schema=schema))


@contextmanager
def open_factor_store(directory: Path, input_paths: Sequence[Path]) -> Iterator[FactorStore]:
    """Lock `directory`. Refuse it if the results would replace an input or another program's file."""
    with lock_directory(directory):
        existing = [path for name in _FILE_NAMES if (path := directory / name).exists()]
        is_analysis = read_factor_summary(directory) is not None
        for path in existing:
            if not is_analysis or any(source.exists() and source.samefile(path) for source in input_paths):
                raise SkerryError(
                    f"cannot replace {path}: it is an input, or no factor analysis wrote it; "
                    "move it, or set --out to another directory"
                )
        with TemporaryFile(dir=directory) as spill_file:
            yield FactorStore(directory, spill_file)
