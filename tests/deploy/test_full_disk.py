"""A full disk raises a clear error at any stage of a job, and corrupts no file."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skerry
from skerry.engine.errors import SkerryError


def run_on_growing_disk(kind, directory):
    """Run a job on a tmpfs that is enlarged after each failure. Needs a private mount namespace."""
    fault_injection = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fault_injection.py"))
    fault_injection["write_job_files"](directory, step_count=3)
    (disk := directory / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "disk", disk], check=True)
    output_directory, errors, previous_mtimes = disk / "output_directory", [], {}
    for attempt in range(40):
        size = f"remount,size={int(4 * 1.6**attempt)}k"
        subprocess.run(["mount", "-o", size, disk], check=True)
        try:
            getattr(skerry, kind)(directory / f"{kind}.toml", output_directory, inline=True, report=False)
            break
        except SkerryError as error:
            errors.append(str(error))
        mtimes = {path: path.stat().st_mtime_ns for path in output_directory.glob("runs/*/*/result.json")}
        assert previous_mtimes.items() <= mtimes.items()
        assert not [*output_directory.rglob("*.partial"), *output_directory.rglob("*.damaged")]
        previous_mtimes = mtimes
    assert all(text.startswith("cannot write") and "No space left" in text for text in errors), errors
    assert len(set(errors)) >= 2, errors
    assert fault_injection["read_outputs"](output_directory) == fault_injection["compute_inline_outputs"](
        kind, directory
    )


def test_full_disk_raises_error_and_preserves_stored_files(tmp_path):
    unshare = ["unshare", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs unshare and root")
    process = subprocess.run([*unshare, sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    for kind in ("run", "campaign"):
        (directory := Path(sys.argv[1], kind)).mkdir()
        run_on_growing_disk(kind, directory)
