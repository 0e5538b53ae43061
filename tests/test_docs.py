"""The documented examples run as written."""

import re
from pathlib import Path

import pytest

import skerry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_readme_example_finds_formula():
    printed = []
    exec(read_code_blocks("README.md", "python")[0], {"print": printed.append})
    assert re.fullmatch(r"(1|1\.0000.*|0\.9999.*) \+ (2|2\.0000.*|1\.9999.*)\*\(x1\*log\(x2\)\)", printed[0])


def test_search_page_config_runs(tmp_path):
    (tmp_path / "run.toml").write_text(read_code_blocks("docs/search.md", "toml")[0])
    summary = skerry.run(tmp_path / "run.toml", inline=True).summary
    assert summary["size"] <= 40
    assert summary["verdict"]["skill"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert not anchor or anchor in anchors


def test_python_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in read_code_blocks("docs/python.md", "python"):
        exec(block, names)
    assert any(isinstance(value, skerry.Model) for value in names.values())
