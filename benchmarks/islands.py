"""Ablate the default search on data that it was not tuned on: `python benchmarks/islands.py [VARIANT ...]`.

Each variant gets the same CPU time, and is paired with the default by split and seed.
"""

import argparse
import json
import time
from copy import replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import sympy
from problems import get_data_directory
from threadpoolctl import threadpool_limits

import skerry
from skerry.coordinator import estimators
from skerry.coordinator.config import SearchSettings
from skerry.coordinator.search.defaults import DEFAULT_EPOCH, build_default_islands
from skerry.coordinator.search.plan import make_plan
from skerry.islands.warmup import warm_up

MAX_SIZE, TEST_ROW_COUNT, FEYNMAN_ROW_COUNT = 100, 4000, 500
TRAINING_ROW_COUNTS, NOISE_LEVELS = (400, 2000), (0.01, 0.1)
FEYNMAN_EQUATION_COUNT = 6
RECOVERY_THRESHOLD = 0.03
"""An equation is recovered if the MSE against it is below this fraction of the noise variance."""

HEURISTICS = {
    "fixed-shares": ("work_shares", {"improving_island_weight": 1.0}),
    "no-high-penalty": ("population", {"high_penalty_probability": 0.0}),
    "no-products": ("population", {"product_probability": 0.0}),
    "no-pole-penalty": ("local_search", {"pole_penalty": 0.0}),
    "no-leverage-penalty": ("local_search", {"leverage_penalty": 0.0}),
}
"""By variant: the settings record of the plan or its parameters, and the new field values."""

DEFAULT_ISLANDS = [
    island.model_dump() for island in build_default_islands(False, SearchSettings(max_size=MAX_SIZE))
]
ARCHIPELAGOS = {
    "no-migration": {"migration": {"topology": "none", "every": DEFAULT_EPOCH}},
    "no-reg": {"islands": [island for island in DEFAULT_ISLANDS if island["kind"] != "reg"]},
    **{
        f"with-{kind}": {"islands": [*DEFAULT_ISLANDS, {"kind": kind, "population": 4}]}
        for kind in ("svm", "pgm", "frm", "open")
    },
    **{
        f"with-{kind}": {"islands": [*DEFAULT_ISLANDS, {"kind": kind, "step": "data"}]}
        for kind in ("gsgp", "hybrid", "slim")
    },
}
"""Estimator parameters by variant. Explicit islands have fixed work shares."""


def generate_cases(rng):
    """Yield (family, X, y, noise-free y or None). The last `TEST_ROW_COUNT` rows are the test rows."""
    for path in sorted(get_data_directory().glob("large/*.tsv.gz")):
        table = pd.read_csv(path, sep="\t")
        for row_count in TRAINING_ROW_COUNTS:
            sample = table.sample(row_count + TEST_ROW_COUNT, random_state=rng).astype(float)
            yield "large", sample.drop(columns="target").to_numpy(), sample["target"].to_numpy(), None
    equations = json.loads((get_data_directory() / "feynman.json").read_text())
    for equation, noise_level in product(rng.choice(equations, FEYNMAN_EQUATION_COUNT, False), NOISE_LEVELS):
        lower, upper = np.transpose(list(equation["ranges"].values()))
        X = rng.uniform(lower, upper, (FEYNMAN_ROW_COUNT + TEST_ROW_COUNT, len(lower)))
        symbols = {name: sympy.Symbol(name) for name in equation["ranges"]}
        expression = sympy.parse_expr(
            equation["formula"], symbols | {"arcsin": sympy.asin, "arccos": sympy.acos}
        )
        exact_y = sympy.lambdify(list(symbols.values()), expression)(*X.T)
        yield "feynman", X, exact_y + rng.normal(0, noise_level * exact_y.std(), len(X)), exact_y


def apply_variant(plan, variant):
    """Return `plan` with the settings of `variant`, if that is in `HEURISTICS`."""
    if variant not in HEURISTICS:
        return plan
    record_name, field_values = HEURISTICS[variant]
    owner = plan.parameters if hasattr(plan.parameters, record_name) else plan
    updated = replace(owner, **{record_name: replace(getattr(owner, record_name), **field_values)})
    return updated if owner is plan else replace(plan, parameters=updated)


def evaluate_variant(variant, X, y, exact_y, seed, seconds):
    """Fit until the first epoch that ends after `seconds` of CPU time, and return the test metrics."""
    train, test, start_time = slice(-TEST_ROW_COUNT), slice(-TEST_ROW_COUNT, None), time.process_time()
    regressor = skerry.Regressor(
        generations=10**6,
        max_size=MAX_SIZE,
        random_state=seed,
        callback=lambda _: time.process_time() > start_time + seconds,
        **{"migration": {"every": DEFAULT_EPOCH}} | ARCHIPELAGOS.get(variant, {}),
    )
    with patch.object(estimators, "make_plan", lambda *inputs: apply_variant(make_plan(*inputs), variant)):
        regressor.fit(X[train], y[train])
    cpu_seconds, predictions = time.process_time() - start_time, regressor.predict(X[test])
    is_recovered = exact_y is not None and (
        np.mean((predictions - exact_y[test]) ** 2) < RECOVERY_THRESHOLD * np.var(y - exact_y)
    )
    return {"mse": np.mean((predictions - y[test]) ** 2), "recovered": is_recovered, "cpu": cpu_seconds}


def run_ablation(variants, seeds, seconds):
    """Return, by variant, the geometric mean of the test MSE over the default's, with its standard error."""
    records = []
    for seed in seeds:
        for family, *data in generate_cases(np.random.default_rng(seed)):
            metrics = {name: evaluate_variant(name, *data, seed, seconds) for name in ("default", *variants)}
            for name, values in metrics.items():
                log_ratio = np.log(values["mse"] / metrics["default"]["mse"])
                records.append({"variant": name, "family": family, "log_ratio": log_ratio} | values)
    fits = pd.DataFrame(records)
    summary = fits.groupby("variant", sort=False).agg(recovered=("recovered", "sum"), cpu=("cpu", "mean"))
    for family, family_fits in (*fits.groupby("family"), ("all", fits)):
        log_ratios = family_fits.groupby("variant")["log_ratio"]
        summary[family], summary[f"{family} SE"] = np.exp(log_ratios.mean()), log_ratios.sem()
    return summary


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", choices=[*HEURISTICS, *ARCHIPELAGOS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[200])
    parser.add_argument("--seconds", type=float, default=1.5, help="CPU seconds per fit.")
    arguments = parser.parse_args()
    warm_up()
    with threadpool_limits(1):
        summary = run_ablation(arguments.variants or HEURISTICS, arguments.seeds, arguments.seconds)
    print(summary.round(3).to_string())
