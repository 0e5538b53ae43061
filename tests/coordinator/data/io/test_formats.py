"""Commented and aligned text, and Parquet and Arrow variants."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from skerry.coordinator.data.io.reader import read_table
from skerry.engine.errors import SkerryError

VALUES = np.random.default_rng(0).normal(0, 30, (150, 3))


@pytest.mark.parametrize("delimiter", [" ", "   ", "\t", ",", ", ", ";"])
@pytest.mark.parametrize("number_format", ["%.18e", "%10.4f"])
@pytest.mark.parametrize("title", ["", "Run 5, in air, at 300 K\n\n", "a setting\n" * 200], ids=range(3))
def test_savetxt_output(tmp_path, delimiter, number_format, title):
    path, header = tmp_path / "table.txt", title + delimiter.join(["t", "x", "v"])
    np.savetxt(path, VALUES, number_format, delimiter, header=header, footer="end, of, the run")
    table = read_table(path)
    assert list(table) == ["t", "x", "v"]
    np.testing.assert_array_equal(table, np.loadtxt(path, delimiter=delimiter.strip() or None))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("  a    b\n 1.5   2\n-3.5  40\n", ["a", "b"]),
        ("a\t\tb\n1.5\t\t2\n-3.5\t40\n", ["a", "b"]),
        ("# two words\na b\n1.5 2 # first\n\n# a b c\n-3.5 40\n", ["a", "b"]),
        ("# one, two\na,b\n1.5,2\n-3.5,40\n", ["a", "b"]),
        ("#a b\n#----- -----\n1.5 2\n-3.5 40\n", ["a", "b"]),
        ("# Time (s)   Speed (m/s)\n1.5 2\n-3.5 40\n", ["Time (s)", "Speed (m/s)"]),
        ("Time (s)   Speed (m/s)\n1.5   2\n-3.5  40\n", ["Time (s)", "Speed (m/s)"]),
        ("# a longer remark\n1.5 2\n-3.5 40\n", ["x1", "x2"]),
        ("#,b\n1.5,2\n-3.5,40\n", ["#", "b"]),
        ("a  b\n1,5  2\n-3,5  40\n", ["a", "b"]),
    ],
)
def test_comments_and_alignment(tmp_path, text, names):
    (tmp_path / "table.dat").write_text(text)
    table = read_table(tmp_path / "table.dat")
    assert (list(table), table.to_numpy().tolist()) == (names, [[1.5, 2], [-3.5, 40]])


def test_header_option_can_name_comment(tmp_path):
    (tmp_path / "table.dat").write_text("# title\n# a  b\n1.5  2\n")
    assert read_table(tmp_path / "table.dat", header=2).to_dict("list") == {"a": [1.5], "b": [2]}


def test_empty_cell_in_aligned_columns_is_rejected(tmp_path):
    (tmp_path / "table.dat").write_text("a  b  c\n1  2  3\n4     6\n7  8  9\n")
    with pytest.raises(SkerryError, match="not all lines have 3 cells"):
        read_table(tmp_path / "table.dat")


@pytest.mark.parametrize("name", ["table", "table.parquet"])
def test_partitioned_parquet(tmp_path, name):
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0], "year": [2020, 2020, 2021], "code": ["01", "02", "02"]})
    table.to_parquet(tmp_path / name, partition_cols=["year", "code"])
    assert read_table(tmp_path / name).to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("t.arrow", pa.ipc.new_stream),
        ("t.arrows", pa.ipc.new_stream),
        ("t.arrow", pa.ipc.new_file),
        ("t.parquet", parquet.ParquetWriter),
    ],
)
def test_streams_and_repeated_names(tmp_path, name, writer):
    table = pa.table([[1, 2], [0.5, 1.5]], names=["a", "a"])
    with writer(tmp_path / name, table.schema) as file:
        file.write_table(table)
    assert read_table(tmp_path / name).to_dict("list") == {"a": [1, 2], "a_2": [0.5, 1.5]}
