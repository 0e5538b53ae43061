"""Compare the kernels' single-thread CPU time with their peers': `python benchmarks/kernels.py`.

The evaluator's peer needs the `peers` extra. Operon computes in float32, and Skerry in float64.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from results import make_record, print_records
from scipy.stats import rankdata
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

from skerry.coordinator.estimators import Regressor
from skerry.coordinator.formulas import fit_wff
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression, apply_primitive, make_variable
from skerry.engine.expressions.opcodes import ARITY, CODES
from skerry.engine.objectives.arc.objective import arc_fitness

Record = dict[str, Any]

ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
SHARED_PRIMITIVES = ARITHMETIC | {
    "max": "Fmin",
    "min": "Fmax",
    "expt": "Powabs",
    "log": "Logabs",
    "sqrt": "Sqrtabs",
}
SHARED_PRIMITIVES |= {name: name.title() for name in ("abs", "square", "exp", "sin", "cos", "tan", "tanh")}
"""Operon's name for each primitive that both have. In pyoperon 0.6, Fmin computes the maximum."""

TERMS = "x1*x2, log(x3), x4/(1 + square(x5)), tanh(x2 - x5)"
STATEMENTS = {
    "reg": "regress x1*x2 + sin(x3)/x4;",
    "mvl": f"mvlregress({TERMS});",
    "svm": f"svmregress({TERMS});",
    "svm, dual": f"svmregress({TERMS}, x1, x2, x3, x4);",
    "pgm": f"pgmregress({TERMS});",
    "frm": f"frmregress({TERMS});",
}
ISLANDS = {"gsgp": {"kind": "gsgp"}, "crossover": {"kind": "hybrid", "crossover": 1.0}}


def run_benchmark() -> list[Record]:

    with threadpool_limits(1):
        return [*measure_evaluator(), *measure_arc_fitness(), *measure_svm(), *measure_prediction()]


def _compare_cpu_time(
    workload: str,
    run_skerry: Callable[[], Any],
    run_peer: Callable[[], Any],
    peer_name: str,
    min_speedup: float,
) -> Record:
    skerry_value, peer_value = _measure_cpu_seconds(run_skerry), _measure_cpu_seconds(run_peer)
    return make_record(workload, skerry_value, peer_value / min_speedup, peer_value, peer_name)


def _measure_cpu_seconds(function: Callable[[], Any]) -> float:
    """Return the minimum CPU time of calls repeated for 0.5 s: at least two, unless the first takes 5 s."""
    times: list[float] = []
    while sum(times) < (0.5 if len(times) > 1 else 5):
        start_time = process_time()
        function()
        times.append(process_time() - start_time)
    return min(times)


def _grow_expression(size: int, names: list[str], rng: np.random.Generator) -> Expression:
    if size <= 1:
        return make_variable(int(rng.integers(10)))
    if ARITY[CODES[name := names[rng.integers(len(names))]]] == 1:
        return apply_primitive(name, _grow_expression(size - 1, names, rng))
    left_size = int(rng.integers(1, max(size - 1, 2)))
    return apply_primitive(
        name, _grow_expression(left_size, names, rng), _grow_expression(size - 1 - left_size, names, rng)
    )


def _build_operon_tree(expression: Expression, columns: list[Any]) -> Any:
    """Convert `expression` to an Operon tree, whose postfix order has the first operand last."""
    import pyoperon

    def convert_variable(column: int) -> list[Any]:
        node = pyoperon.Node.Variable(1.0)
        node.HashValue = columns[column].Hash
        return [node]

    def convert_operator(primitive: Any, operands: list[list[Any]]) -> list[Any]:
        node = pyoperon.Node(getattr(pyoperon.NodeType, SHARED_PRIMITIVES[primitive.name]))
        return [*(child for operand in reversed(operands) for child in operand), node]

    return pyoperon.Tree(expression.fold_tree(convert_variable, lambda _: [], convert_operator)).UpdateNodes()


def measure_evaluator() -> Iterator[Record]:
    if not find_spec("pyoperon"):
        return
    import pyoperon

    for row_count, expression_count in ((400, 500), (10_000, 100), (1_000_000, 10)):
        rng = np.random.default_rng(0)
        columns = rng.uniform(-2, 2, (10, row_count))
        dataset = pyoperon.Dataset(table := np.asfortranarray(columns.T, np.float32))
        variables = sorted(dataset.Variables, key=lambda column: column.Index)
        for label, names in (("arithmetic", ARITHMETIC), ("all shared primitives", SHARED_PRIMITIVES)):
            expressions = [_grow_expression(35, list(names), rng) for _ in range(expression_count)]
            trees = [_build_operon_tree(expression, variables) for expression in expressions]

            def run_peer(trees: Any = trees, dataset: Any = dataset, row_count: int = len(table)) -> Any:
                out = np.empty(len(trees) * row_count, np.float32)
                pyoperon.EvaluateTrees(trees, dataset, pyoperon.Range(0, row_count), out, 1)
                return out.reshape(len(trees), row_count)

            run_skerry = partial(evaluate_expressions, expressions, columns)
            assert np.isclose(run_skerry()[:, :400], run_peer()[:, :400], 1e-2, 1e-4).mean() > 0.9
            workload = (
                f"Evaluate {expression_count} expressions of size 35 on {row_count:,} rows, {label} (float64)"
            )
            yield _compare_cpu_time(workload, run_skerry, run_peer, "Operon (float32)", 2)


def measure_arc_fitness() -> Iterator[Record]:
    rng = np.random.default_rng(0)
    for period_size in (30, 100, 300, 1000, 3000):
        periods, targets = np.arange(60_000) // period_size, rng.normal(size=60_000)
        continuous_predictions = rng.normal(size=(100, 60_000))
        for label, predictions in (
            ("no ties", continuous_predictions),
            ("ties", continuous_predictions.round(1)),
        ):
            yield _compare_cpu_time(
                f"ARC fitness of 100 candidates on 60,000 rows, {period_size:,} per period, {label}",
                partial(arc_fitness, predictions, targets, periods),
                partial(rankdata, predictions.reshape(100, -1, period_size), axis=-1),
                "scipy.stats.rankdata",
                15,
            )


def _generate_problem(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(row_count)
    X = rng.normal(size=(row_count, 5))
    return X, X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + 0.5 * X[:, 3] + rng.normal(0, 0.5, row_count)


def measure_svm() -> Iterator[Record]:
    (X, y), (test_X, test_y) = _generate_problem(20_000), _generate_problem(5000)
    fit = partial(fit_wff, "svmregress(x1, x2, x3, x4, x5);", X, y)
    peer = SVR(kernel="poly", gamma=1 / 5, coef0=1)
    scaled_X, scaled_test_X = ((features - X.mean(axis=0)) / X.std(axis=0) for features in (X, test_X))
    run_peer = partial(peer.fit, scaled_X, (y - y.mean()) / y.std())
    yield _compare_cpu_time(
        "Fit a cubic SVM on 5 terms and 20,000 rows", fit, run_peer, "sklearn.svm.SVR", 20
    )
    test_predictions = fit().predict(test_X), peer.predict(scaled_test_X) * y.std() + y.mean()
    skerry_value, peer_value = (float(np.mean((values - test_y) ** 2)) for values in test_predictions)
    yield make_record("Its test error", skerry_value, 1.02 * peer_value, peer_value, "sklearn.svm.SVR", "MSE")


def measure_prediction(row_count: int = 1_000_000) -> Iterator[Record]:
    (X, y), periods = _generate_problem(1000), np.arange(row_count) // 500
    models = {name: fit_wff(text, X, y) for name, text in STATEMENTS.items()}
    models |= {
        f"{name}, with periods": fit_wff(STATEMENTS[name], X, y, periods[:1000]) for name in ("pgm", "frm")
    }
    for name, island in ISLANDS.items():
        models[name] = Regressor([island], "mse", 20, 40, validation=0, random_state=0).fit(X, y).model_
    table = pd.DataFrame(
        _generate_problem(row_count)[0], columns=[f"x{index}" for index in range(1, 6)]
    ).copy()
    for name, model in models.items():
        module: dict[str, Any] = {}
        exec(model.to_python(), module)
        run_skerry, run_peer = (
            partial(model.predict, table, periods),
            partial(module["predict"], table, periods),
        )
        workload = f"Predict {row_count:,} rows: {name}, size {model.size:,}"
        yield _compare_cpu_time(workload, run_skerry, run_peer, "its exported NumPy code", 2)


if __name__ == "__main__":
    print_records(run_benchmark())
