"""Factor sets beside qweave, single operators beside their fastest peers, and growth with the input size.

    python benchmarks/factors.py [agreement] [sets] [operators] [scaling]

Everything runs on one thread in float64, in one process, on `markets/china_daily.parquet` in SKERRY_DATA.
"""

import os

os.environ.update(
    dict.fromkeys(("RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), "1")
)

import resource
import sys
import time
from operator import add, eq, gt, lt, mul, or_, sub, truediv
from pathlib import Path

import numpy as np
import pandas as pd

import skerry
from skerry.coordinator.data.factor_set import load_factor_set
from skerry.engine.arrays import allocate_aligned
from skerry.engine.expressions.opcodes import CODES, get_operator
from skerry.engine.language.dialects import get_dialect

DATA_DIRECTORY = Path(os.environ.get("SKERRY_DATA", "."))
WINDOW = 20


def measure_seconds(functions, repeat_count):
    """Return the median CPU time of each of `functions`, called in alternating turns after a warm-up turn."""
    seconds = {name: [] for name in functions}
    for _ in range(repeat_count + 1):
        for name, function in functions.items():
            started = time.process_time()
            function()
            seconds[name].append(time.process_time() - started)
    return {name: float(np.median(times[1:])) for name, times in seconds.items()}


def load_prices():
    """Return the China panel, with stand-ins for the inputs that it lacks, so that every formula runs."""
    prices = pd.read_parquet(DATA_DIRECTORY / "markets/china_daily.parquet")
    sector = pd.factorize(prices["sector"])[0]
    vwap = (prices["high"] + prices["low"] + prices["close"]) / 3
    return prices.assign(
        sector=sector // 9, industry=sector // 3, subindustry=sector, vwap=vwap, cap=vwap * 1e6
    )


def list_factor_sets():
    import qweave

    return [
        (DATA_DIRECTORY / "factors/alpha101.txt", "alpha101", qweave.worldquant_alpha101({})),
        (DATA_DIRECTORY / "factors/alpha158.txt", "qlib", qweave.qlib_alpha158({})),
    ]


def translate_to_qweave(factor, names):
    """Return the parsed `factor` as a qweave expression."""
    import qweave

    methods = {
        "ts_product": "product",
        "ts_slope": "slope",
        "ts_rsquare": "rsquare",
        "ts_residual": "resi",
        "strict_log": "log",
    }
    functions = {
        "+": add, "-": sub, "*": mul, "strict_divide": truediv, "<": lt, ">": gt, "==": eq, "or": or_,
        "min": qweave.min, "max": qweave.max, "where": qweave.where_, "strict_power": qweave.power,
        "signed_power": qweave.signed_power, "ts_corr": qweave.correlation, "ts_cov": qweave.covariance,
        "group_demean": qweave.group_neutralize, "scale": lambda x: x.scale(1.0),
    }  # fmt: skip

    def translate_operator(operator, operands):
        arguments = [*operands, *[getattr(operator, "window", 0)] * getattr(operator, "has_window", False)]
        if operator.name in functions:
            return functions[operator.name](*arguments)
        return getattr(arguments[0], methods.get(operator.name, operator.name))(*arguments[1:])

    return factor.fold_tree(lambda index: qweave.col(names[index]), qweave.lit, translate_operator)


def compare_values():
    """Compare with qweave on gapless prices, whose ties are broken by noise.

    qweave's `advN` is the mean volume, so those columns are supplied. A factor that differs is also run on
    qweave's kernels as Skerry parsed it, which shows whether the cause lies in the formula or in the kernels.
    """
    import polars
    import qweave

    prices, rng = load_prices(), np.random.default_rng(0)
    sizes = prices.groupby("ticker")["date"].transform("size")
    prices = prices[(sizes == sizes.max()) & (prices["date"] >= "2023")].sort_values(["ticker", "date"])
    for name in ("open", "high", "low", "close", "volume", "vwap"):
        prices[name] *= 1 + 1e-4 * rng.normal(size=len(prices))
    means = {f"adv{d}": f"ts_mean(volume, {d})" for d in (5, 10, 15, 20, 30, 40, 50, 60, 81, 120, 150, 180)}
    prices = prices.join(skerry.compute_factors(means, prices))
    table, names = polars.from_pandas(prices), list(prices)

    def list_differing(actual, expected):
        pairs = {
            name: np.array([actual[name], expected[name]]) for name in actual.columns if name not in names
        }
        finite_pairs = {name: pair[:, np.isfinite(pair).all(axis=0)] for name, pair in pairs.items()}
        return [
            name for name, pair in finite_pairs.items() if not np.isclose(*pair, rtol=1e-6).mean() > 0.999
        ]

    for path, dialect, alphas in list_factor_sets():
        expected = qweave.compute_alphas(table, "ticker", "date", alphas)
        differing = list_differing(skerry.compute_factors(path, prices, dialect=dialect), expected)
        print(
            f"{path.stem}: {len(alphas) - len(differing)} of {len(alphas)} agree; the others are {differing}"
        )
        if differing:
            factors = load_factor_set(path, get_dialect(dialect)).compile_factors(names, lambda *_: None)
            translated = [translate_to_qweave(factors[name], names).alias(name) for name in differing]
            actual = qweave.compute_alphas(table, "ticker", "date", translated)
            print(f"  on qweave's kernels, these still differ: {list_differing(actual, expected)}")


def time_factor_sets():
    import polars
    import qweave

    prices = load_prices()
    table = polars.from_pandas(prices)
    for path, dialect, alphas in list_factor_sets():
        functions = {
            "skerry": lambda path=path, dialect=dialect: skerry.compute_factors(path, table, dialect=dialect),
            "qweave": lambda alphas=alphas: qweave.compute_alphas(table, "ticker", "date", alphas),
        }
        seconds = measure_seconds(functions, repeat_count=2)
        print(
            f"{path.stem}: {seconds['skerry']:.2f} s, qweave {seconds['qweave']:.2f} s: "
            f"{seconds['qweave'] / seconds['skerry']:.1f}x"
        )


def compile_kunquant(x, y):
    """Return a function for each operator. Compilation is not timed."""
    from KunQuant import ops
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Op import Builder, Input, Output, Rank
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    graphs = {
        "ts_mean": lambda: ops.WindowedAvg(Input("x"), WINDOW),
        "ts_std": lambda: ops.WindowedStddev(Input("x"), WINDOW),
        "ts_min": lambda: ops.WindowedMin(Input("x"), WINDOW),
        "ts_rank": lambda: ops.TsRank(Input("x"), WINDOW),
        "ts_corr": lambda: ops.WindowedCorrelation(Input("x"), WINDOW, Input("y")),
        "rank": lambda: Rank(Input("x")),
    }
    modules = []
    for name, build_graph in graphs.items():
        with (builder := Builder()):
            Output(build_graph(), "out")
        modules.append(
            (
                name,
                Function(builder.ops),
                KunCompilerConfig(dtype="double", input_layout="TS", output_layout="TS"),
            )
        )
    library, executor = (
        cfake.compileit(modules, "operators", cfake.CppCompilerConfig()),
        KunRunner.createSingleThreadExecutor(),
    )
    inputs = {name: {"x": x, "y": y} if name == "ts_corr" else {"x": x} for name in graphs}
    return {
        name: lambda name=name: KunRunner.runGraph(executor, library.getModule(name), inputs[name], 0, len(x))
        for name in graphs
    }


def time_operators():
    """Each library gets its own best layout, and allocates its result."""
    import bottleneck
    import numbagg
    import polars

    prices = load_prices()
    wide = [
        prices.pivot(index="date", columns="ticker", values=name).to_numpy() for name in ("close", "volume")
    ]
    x, y = grids = [allocate_aligned(*values.shape) for values in wide]
    for grid, values in zip(grids, wide, strict=True):
        grid[:], grid[:, : values.shape[1]] = np.nan, values
    by_entity, other = np.ascontiguousarray(x.T), np.ascontiguousarray(y.T)
    frame, by_period = (
        polars.DataFrame({"x": by_entity.ravel(), "y": other.ravel()}, nan_to_null=True),
        polars.from_numpy(x.T).fill_nan(None),
    )
    peers = {
        "ts_mean": {
            "bottleneck": lambda: bottleneck.move_mean(by_entity, WINDOW),
            "numbagg": lambda: numbagg.move_mean(by_entity, window=WINDOW),
            "polars": lambda: frame["x"].rolling_mean(WINDOW),
        },
        "ts_std": {
            "bottleneck": lambda: bottleneck.move_std(by_entity, WINDOW, ddof=1),
            "numbagg": lambda: numbagg.move_std(by_entity, window=WINDOW),
            "polars": lambda: frame["x"].rolling_std(WINDOW),
        },
        "ts_min": {
            "bottleneck": lambda: bottleneck.move_min(by_entity, WINDOW),
            "polars": lambda: frame["x"].rolling_min(WINDOW),
        },
        "ts_rank": {
            "bottleneck": lambda: bottleneck.move_rank(by_entity, WINDOW),
            "polars": lambda: frame["x"].rolling_rank(WINDOW),
        },
        "ts_corr": {
            "numbagg": lambda: numbagg.move_corr(by_entity, other, window=WINDOW),
            "polars": lambda: frame.select(polars.rolling_corr("x", "y", window_size=WINDOW)),
        },
        "rank": {
            "bottleneck": lambda: bottleneck.nanrankdata(x, axis=1),
            "polars": lambda: by_period.select(polars.all().rank()),
        },
    }
    for name, run_kunquant in compile_kunquant(x, y).items():
        operator = get_operator(CODES[name], WINDOW * (name != "rank"))

        def run_skerry(operator=operator):
            operator.apply_to_grids(allocate_aligned(*x.shape), *grids[: operator.arity])

        seconds = measure_seconds(
            {"skerry": run_skerry, **peers[name], "KunQuant": run_kunquant}, repeat_count=9
        )
        times = ", ".join(f"{library} {1e9 * value / x.size:.2f}" for library, value in seconds.items())
        own_seconds = seconds.pop("skerry")
        print(f"{name}: {min(seconds.values()) / own_seconds:.1f}x; ns for each cell: {times}")
    print(f"a copy: {1e9 * measure_seconds({'copy': x.copy}, 9)['copy'] / x.size:.2f} ns for each cell")


def simulate_prices(ticker_count, period_count):
    rng, shape = np.random.default_rng(0), (period_count, ticker_count)
    close, volume = np.exp(rng.normal(0, 0.02, shape).cumsum(axis=0)), rng.lognormal(12, 1, shape)
    date, ticker = np.divmod(np.arange(close.size), ticker_count)
    return pd.DataFrame({"date": date, "ticker": ticker, "close": close.ravel(), "volume": volume.ravel()})


def time_scaling():
    """Each formula has its own windows, so that few subexpressions are shared."""

    def measure_case(ticker_count, period_count, formula_count):
        formulas = {
            d: f"rank(ts_corr(close, volume, {d}))*delta(close, {d})/ts_std(close, {d})"
            for d in range(5, 5 + formula_count)
        }
        prices = simulate_prices(ticker_count, period_count)
        return measure_seconds({"case": lambda: skerry.compute_factors(formulas, prices)}, repeat_count=2)[
            "case"
        ]

    base_seconds = measure_case(500, 1000, 10)
    for name, sizes in {
        "tickers": (5000, 1000, 10),
        "periods": (500, 10_000, 10),
        "formulas": (500, 1000, 100),
    }.items():
        print(f"ten times the {name}: {measure_case(*sizes) / base_seconds:.1f} times the CPU time")
    seconds, peak_bytes = (
        measure_case(5000, 2500, 30),
        1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    print(f"5,000 tickers x 2,500 days, 30 formulas: {seconds:.1f} s, a peak of {peak_bytes / 1e9:.1f} GB")


BENCHMARKS = {
    "scaling": time_scaling,
    "agreement": compare_values,
    "sets": time_factor_sets,
    "operators": time_operators,
}

if __name__ == "__main__":
    for benchmark in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark]()
