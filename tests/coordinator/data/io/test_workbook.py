"""Sheet selection, and the child process that loads a sheet."""

import subprocess
import sys

import openpyxl
import pytest

from skerry.coordinator.data.io import sheet_process
from skerry.coordinator.data.io.reader import read_table
from skerry.engine.errors import SkerryError

EXPECTED = {"a": [1, 3], "b": [2, 4]}


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    for row in [("a", "b"), (1, 2), (3, 4)]:
        workbook.active.append(row)
    return workbook


def test_hidden_sheet_is_read_only_on_request(workbook, tmp_path):
    hidden = workbook.create_sheet("cache")
    hidden.sheet_state = "hidden"
    for row in [("c", "d"), *[(5, 6)] * 9]:
        hidden.append(row)
    workbook.save(tmp_path / "table.xlsx")
    assert list(read_table(tmp_path / "table.xlsx")) == ["a", "b"]
    assert list(read_table(tmp_path / "table.xlsx", sheet="cache")) == ["c", "d"]


def test_distant_cell_is_rejected(workbook, tmp_path):
    workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "table.xlsx")
    with pytest.raises(SkerryError, match="stray cells"):
        read_table(tmp_path / "table.xlsx")


@pytest.fixture
def workbook_path(workbook, tmp_path):
    workbook.save(tmp_path / "table.xlsx")
    return tmp_path / "table.xlsx"


def test_workbook_is_read_without_resource_module(workbook_path, tmp_path, monkeypatch):
    marker = tmp_path / "import_blocked"
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules['resource'] = None\nopen({str(marker)!r}, 'w').close()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert read_table(workbook_path).to_dict("list") == EXPECTED
    assert marker.exists()


def test_workbook_is_read_with_path_object_in_sys_path(workbook_path, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    assert read_table(workbook_path).to_dict("list") == EXPECTED


def test_script_without_main_guard_runs_once(workbook_path, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import skerry\nprint(skerry.read_table({str(workbook_path)!r}).to_dict('list'))\n")
    assert subprocess.check_output([sys.executable, script], text=True) == f"{EXPECTED}\n"


def test_child_process_imports_no_array_library():
    code = f"import sys, {sheet_process.__name__}; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "python_calamine" in modules
    assert not modules & {"numpy", "pandas", "pyarrow", "numba", "ray"}
