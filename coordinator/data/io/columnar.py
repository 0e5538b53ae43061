"""Parquet and Arrow input: files, streams and partitioned directories."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as arrow_dataset
import pyarrow.parquet as parquet

from skerry.coordinator.data.column_names import deduplicate_names
from skerry.coordinator.data.io import limits
from skerry.coordinator.data.io.limits import check_limit

COLUMNAR_FORMATS = {".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys(
    (".arrow", ".arrows", ".feather", ".ipc"), "ipc"
)
_TO_PANDAS_OPTIONS = {"date_as_object": False, "split_blocks": True, "self_destruct": True}


def is_columnar_dataset(path: Path) -> bool:
    """Return whether `path` is a directory that stores one table, as pandas, Spark and Arrow write it."""
    patterns = ("*=*/", "part[-.]*.parquet")
    return path.is_dir() and (
        path.suffix.lower() in COLUMNAR_FORMATS or any(any(path.glob(p)) for p in patterns)
    )


def read_columnar(path: Path, notes: list[str]) -> pd.DataFrame:
    """Read a file with a suffix in `COLUMNAR_FORMATS`, or a directory of Parquet files."""
    file_format = COLUMNAR_FORMATS.get(path.suffix.lower(), "parquet")
    if path.is_dir():
        table = _read_directory(path, file_format)
    elif file_format == "parquet":
        with parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            _check_size(len(names), file.metadata.num_rows)
            if len(set(names)) == len(names):  # through pandas, which restores `attrs`
                return pd.read_parquet(
                    path, engine="pyarrow", to_pandas_kwargs=_TO_PANDAS_OPTIONS, pre_buffer=False
                )
            table = file.read()
    else:
        table = _read_ipc(path)
    if len(set(table.column_names)) < table.num_columns:
        table = table.rename_columns(deduplicate_names(table.column_names, notes)).replace_schema_metadata()
    frame: pd.DataFrame = table.to_pandas(**_TO_PANDAS_OPTIONS)
    return frame


def _read_directory(path: Path, file_format: str) -> Any:
    """Read all files with the union of their columns. Partition keys such as 0005 stay text."""
    partitioning = arrow_dataset.dataset(path, format=file_format, partitioning="hive").partitioning
    has_keys = any(path.glob("*=*/"))
    keys = pa.schema(dict.fromkeys(partitioning.schema.names if has_keys else (), pa.string()))
    options = {"format": file_format, "partitioning": arrow_dataset.partitioning(keys, flavor="hive")}
    schemas = [file.physical_schema for file in arrow_dataset.dataset(path, **options).get_fragments()]
    schema = pa.unify_schemas([*schemas, keys], promote_options="permissive")
    dataset = arrow_dataset.dataset(path, schema=schema, **options)
    _check_size(len(schema), dataset.count_rows())
    table = dataset.to_table()
    for name in keys.names:
        if table[name].unique().to_pandas().dropna().str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            table = table.set_column(schema.get_field_index(name), name, table[name].cast(pa.int64()))
    return table


def _read_ipc(path: Path) -> Any:
    with pa.OSFile(str(path)) as file:
        if file.read_at(6, 0) == b"ARROW1":
            file.seek(0)
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            batches = reader = pa.ipc.open_stream(file)
        loaded, row_count = [], 0
        for batch in batches:
            _check_size(batch.num_columns, row_count := row_count + batch.num_rows)
            loaded.append(batch)
        return pa.Table.from_batches(loaded, reader.schema)


def _check_size(column_count: int, row_count: int) -> None:
    check_limit(column_count, limits.MAX_COLUMNS, "columns")
    check_limit(column_count * row_count, limits.MAX_CELLS, "cells")
