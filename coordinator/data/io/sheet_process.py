"""Loads one sheet of a workbook in a child process with a memory limit where the platform has one.

Calamine allocates the rectangle around a sheet's cells, and aborts the process if that allocation fails.
The child runs this module, so it imports neither the caller's main module nor NumPy, pandas or Arrow.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from skerry.coordinator.data.column_names import format_names, match_column
from skerry.coordinator.data.io import limits
from skerry.coordinator.data.io.limits import check_limit
from skerry.engine.errors import SkerryError

_ADVICE = "delete stray cells far from the table, set sheet, or use CSV or Parquet"


def load_sheet_rows(path: Path, sheet: str | int | None, notes: list[str]) -> list[list[object]]:
    """Return the cells of `sheet` (default: the largest visible one) as numbers, booleans and text."""
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(path), json.dumps(sheet)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if process.returncode or not process.stdout:  # The exit status is 0 if this process ignores SIGCHLD.
        raise SkerryError(
            f"the workbook is damaged, or needs more than {limits.MAX_WORKBOOK_MEMORY_BYTES:,} bytes; "
            f"{_ADVICE}"
        )
    result = json.loads(process.stdout)
    if "error" in result:
        raise SkerryError(result["error"])
    notes += result["notes"]
    return list(result["rows"])


def _select_sheet(workbook: CalamineWorkbook, requested: str | int | None, notes: list[str]) -> CalamineSheet:
    names, read_sheet = workbook.sheet_names, partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if requested is not None:
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        if name := match_column(str(requested), names) or numbered.get(str(requested)):
            return read_sheet(name)
        raise SkerryError(f"the workbook has no sheet {requested!r}, only {format_names(names)}")
    visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise SkerryError(f"all sheets are hidden; set sheet to one of {format_names(names)}")
    sheet = max(map(read_sheet, visible), key=lambda sheet: sheet.height * sheet.width)
    if len(names) > 1:
        notes.append(
            f"read {sheet.name!r}, the largest visible sheet of {format_names(names)}; set sheet for another"
        )
    return sheet


def _limit_resources() -> None:
    """Limit the address space and disable core dumps. Windows has no `resource` module."""
    with suppress(ImportError):
        import resource

        for kind, limit in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_AS, limits.MAX_WORKBOOK_MEMORY_BYTES),
        ):
            with suppress(ValueError):  # the inherited limit is lower
                resource.setrlimit(kind, (limit, limit))


def _write_sheet(path: str, requested: str | int | None) -> None:
    """Write the sheet's rows and notes, or an error, to stdout as JSON."""
    notes: list[str] = []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = _select_sheet(workbook, requested, notes)
        last_row, last_column = sheet.end or (0, 0)
        check_limit(
            (last_row + 1) * (last_column + 1), limits.MAX_SHEET_CELLS, f"cells in a sheet; {_ADVICE}"
        )
        print(json.dumps({"rows": sheet.to_python(skip_empty_area=False), "notes": notes}, default=str))
    except (SkerryError, CalamineError, OSError) as error:
        advice = f"; {_ADVICE}" if "Cell limit" in str(error) else ""  # calamine's own limit
        print(json.dumps({"error": f"{error}{advice}"}))


if __name__ == "__main__":
    _limit_resources()
    _write_sheet(sys.argv[1], json.loads(sys.argv[2]))
