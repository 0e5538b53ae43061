"""Store what this release writes, for every later one to open: `python tests/stored/make.py`.

It replaces the directory named after the release's version, and no other.
"""

import shutil
from contextlib import chdir, suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd

import skerry
from skerry.islands.settings import ROW_WISE_KINDS

FORMULAS = {
    "reg": "regress a*b;",
    "mvl": "mvlregress(a*b, log(c), max(a, 0.5));",
    "svm": "svmregress(a, b);",
    "svm-dual": "svmregress(a, b, c, a*b, a*c, b*c, abs(a));",
    "pgm": "pgmregress(a, b);",
    "frm": "frmregress(a*b, c);",
    "sum-blend": "t1 = a*b; t2 = avg(1, tanh(c/2)); t3 = 0.01 + 0.4*t1 - t2; t4 = t2*t3 + (1 - t2)*t1;",
}
DATA = 'path = "panel.csv"\ntarget = "y"\nperiod = "week"\n'
ISLANDS = ", ".join(f'{{ kind = "{kind}", population = 3, max_depth = 2 }}' for kind in ROW_WISE_KINDS)
RUN = f"""islands = [{ISLANDS}]
search = {{ generations = 4 }}
migration = {{ every = 2, migrants = 1 }}
split = {{ folds = 2 }}
verdict = {{ null_runs = 1 }}

[data]
{DATA}"""
TABLE = """search = { generations = 10, refit = true }
data = { path = "panel.csv", target = "y", features = ["a", "b", "c"] }
"""
CAMPAIGN = f"""seeds = 2

[datasets.panel]
{DATA}
[methods]
gsgp = {{ search = {{ generations = 2 }}, islands = [{{ kind = "gsgp", population = 4 }}] }}
mvl = {{ search = {{ generations = 2 }}, islands = [{{ kind = "mvl", population = 4 }}] }}
naive = {{ baseline = "naive" }}
"""


def write_fixtures() -> None:
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 192))
    table = pd.DataFrame({"week": np.arange(192) // 8, "a": a, "b": b, "c": c, "y": a * b + noise}).round(2)
    table.to_csv("panel.csv", index=False)
    Path("models").mkdir()
    expected = {}
    for name, formula in FORMULAS.items():
        training_table = table[:64]
        model = skerry.fit_wff(
            formula, training_table[["a", "b", "c"]], training_table.y, periods=training_table.week
        )
        model.save(f"models/{name}.json")
        expected[name] = model.predict(table[-24:], periods=table.week[-24:])
    pd.DataFrame(expected).to_csv("models/expected.csv", index=False)
    Path("run.toml").write_text(RUN)
    Path("campaign.toml").write_text(CAMPAIGN)
    skerry.run("run.toml", "finished", inline=True, report=False)
    skerry.run("run.toml", "unfinished", inline=True, report=False, callback=lambda _: True)
    Path("table.toml").write_text(TABLE)
    skerry.run("table.toml", "table", inline=True, report=False, callback=lambda _: True)
    skerry.campaign("campaign.toml", "campaign", inline=True, report=False)
    for file in [*Path().glob("*/.lock"), *Path().glob("*/faults.log")]:
        file.unlink()


if __name__ == "__main__":
    directory = Path(__file__).with_name(metadata.version("skerry"))
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
    directory.mkdir()
    with chdir(directory):
        write_fixtures()
