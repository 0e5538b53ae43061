"""Skerry, installed from a wheel or from a git URL, works outside the checkout."""

import os
import shutil
import subprocess
import sys
from email import message_from_bytes
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PACKAGES = ("engine", "islands", "coordinator")
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")

pytestmark = pytest.mark.skipif(
    not (find_spec("pip") and find_spec("setuptools")), reason="building needs pip and setuptools"
)


def run_command(*arguments, cwd, **variables):
    process = subprocess.run(arguments, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def site(request, tmp_path_factory):
    """The installation directory. It is built from a copy, since a build leaves files behind."""
    directory = tmp_path_factory.mktemp(request.param)
    source = directory / "source"
    for name in (*PACKAGES, "src"):
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if request.param == "wheel":
        run_command(*PIP, "wheel", *OFFLINE, source, cwd=directory)
        (origin,) = directory.glob("*.whl")
    else:
        git = shutil.which("git") or pytest.skip("git is not installed")
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add all"]):
            run_command(
                git, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments, cwd=source
            )
        origin = f"git+{source.as_uri()}"
    run_command(*PIP, "install", *OFFLINE, "--no-compile", "--target", "site", origin, cwd=directory)
    shutil.rmtree(source)
    return directory / "site"


def run_installed(site, *arguments):
    return run_command(
        *arguments, cwd=site.parent, PYTHONPATH=str(site), SKERRY_CACHE=str(site.parent / "cache")
    )


def test_every_module_and_template_is_run_installed(site):
    def list_files(root):
        paths = (file for name in PACKAGES for file in (root / name).rglob("*") if file.is_file())
        return {file.relative_to(root) for file in paths if "__pycache__" not in file.parts}

    assert list_files(site / "skerry") == list_files(ROOT)
    assert (site / "skerry" / "py.typed").exists()


def test_package_and_command_work(site):
    code = "import skerry, skerry.coordinator as c; print(skerry.__file__, c.__file__, sep='\\n')"
    paths = run_installed(site, sys.executable, "-c", code).splitlines()
    assert [Path(place).is_relative_to(site) for place in paths] == [True, True]
    (site.parent / "table.csv").write_text("price,volume\n1.5,2\n2.5,4\n")
    assert "volume" in run_installed(site, site / "bin" / "skerry", "inspect", "table.csv")


def test_install_on_unsupported_python_names_required_version(site):
    (metadata_path,) = site.glob("skerry-*.dist-info/METADATA")
    supported = SpecifierSet(message_from_bytes(metadata_path.read_bytes())["Requires-Python"])
    assert list(supported.filter(["3.13.9", "3.14.0", "3.14.7", "3.15.0"])) == ["3.14.0", "3.14.7"]


@pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="set SKERRY_SLOW_TESTS=1")
def test_run_writes_report(site):
    config = shutil.copy(ROOT / "configs" / "quickstart.toml", site.parent)
    run_installed(
        site, site / "bin" / "skerry", "run", config, "--seconds", "1", "--workers", "1", "--out", "out"
    )
    assert "</html>" in (site.parent / "out" / "report.html").read_text()
