"""The paper's experiment against an independent implementation's medians of 30 seeds."""

import os
import tomllib
from pathlib import Path

import pytest

import skerry

PAPER = Path(__file__).parents[3] / "configs/paper.toml"
DATA = Path(os.environ.get("SKERRY_DATA", os.devnull), "dow_jones_index.data")
SEED_TOLERANCE = 0.03  # The change in that implementation's training medians with 30 other seeds.


@pytest.mark.skipif(not DATA.is_file(), reason="set SKERRY_DATA to the Dow Jones file's directory")
@pytest.mark.parametrize(
    ("dataset", "linear", "naive", "gsgp", "hybrid"),
    [
        ("dow-jones-price", (1.002, 1.134), (1.069, 1.059), 0.956, 0.904),
        ("dow-jones-return", (1.777, 2.159), (1.874, 2.139), 1.566, 1.529),
    ],
)
def test_dow_jones_medians_match_reference(dataset, linear, naive, gsgp, hybrid):
    paper = tomllib.loads(PAPER.read_text("utf-8"))
    config = {
        "curves": False,
        "datasets": {dataset: paper["datasets"][dataset] | {"naive": None}},
        "methods": {name: paper["methods"][name] for name in ("hybrid", "gsgp", "linear", "naive")},
    }
    result = skerry.campaign(config, inline=True)
    medians = result.results.groupby("method")[["train_mae", "test_mae"]].median()
    assert medians.loc["linear"].tolist() == pytest.approx(linear, abs=5e-4)
    assert medians.loc["naive"].tolist() == pytest.approx(naive, abs=5e-4)
    assert medians.loc[["gsgp", "hybrid"], "train_mae"].tolist() == pytest.approx(
        [gsgp, hybrid], abs=SEED_TOLERANCE
    )
    [test] = result.comparisons.query("metric == 'train_mae' and method_b == 'gsgp'").itertuples()
    assert (test.test, test.better) == ("rank-sum", "hybrid")
