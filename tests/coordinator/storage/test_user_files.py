"""A run changes only the files that it wrote."""

import numpy as np
import pandas as pd
import pytest

import skerry


def run_search(output_directory, generations=1, report=False):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "y"])
    config = {"data": {"frame": table, "target": "y"}, "islands": [{"kind": "gsgp", "population": 5}]}
    skerry.run(
        config | {"search": {"generations": generations}}, output_directory, inline=True, report=report
    )


@pytest.mark.parametrize("name", ["search.json", "folds/model-1.json", "nulls/search-1.json"])
def test_directory_with_conflicting_user_file_is_refused(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("user")
    with pytest.raises(skerry.SkerryError, match=name):
        run_search(tmp_path)
    assert path.read_text() == "user"


def test_continued_run_keeps_user_files(tmp_path):
    run_search(tmp_path)
    paths = [tmp_path / "report.html", tmp_path / ".download.csv.partial"]
    for path in paths:
        path.write_text("user")
    run_search(tmp_path, generations=2)
    with pytest.raises(skerry.SkerryError, match=r"cannot replace .*report\.html"):
        run_search(tmp_path, generations=3, report=True)
    assert [path.read_text() for path in paths] == ["user", "user"]
