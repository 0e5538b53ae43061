import ast
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
from typer.testing import CliRunner

from skerry import Model, Regressor, SkerryError, fit_wff
from skerry.coordinator.cli.main import app
from skerry.engine.export.symbolic import format_sympy
from skerry.engine.expressions.expression import apply_primitive, make_constant
from skerry.engine.expressions.opcodes import CODES
from skerry.engine.language.assignments import parse_statement
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import OutputBounds
from skerry.engine.nodes import WeightedSumNode

SPECIAL_NAMES = [
    "book value",
    "book_value",
    "N",
    "lambda",
    "P/E",
    "sin",
    "größe",
    "np",
    "'''\n1/0 #\\",
    "$x_{1}^%",
]
ROW_WISE_FORMULAS = [
    "regress a/b;",
    "mvlregress(a, log(b)/c, a/(b/c - 1), mod(a, log(c)), 1/0);",
    "mvlregress(exp(a)/b, expt(a, c));",
    "svmregress(a, b/c, 2);",
    "svmregress(a, b, c, a*b, sin(a), sin(b), cos(c));",
    "frmregress(a, exp(b), 3);",
    "t1 = a/b; t2 = avg(1, tanh(c)); t3 = 2 - t1; t4 = t2*t3 + (1 - t2)*t1; t5 = 1 + 0.5*t4 - t3;",
    "t1 = 3;",
]
GRIDS = ["pgmregress(a);", "pgmregress(integer(a), exp(b) - exp(c), c, a*b, 1);"]
DISCONTINUOUS_PRIMITIVES = (
    "sign",
    "integer",
    "mod",
    "tan",
    "<",
    "<=",
    ">",
    ">=",
    "==",
    "!=",
)  # These turn a last digit into a visible difference.


@pytest.fixture
def training_table(rng):
    X = pd.DataFrame(rng.uniform(0.5, 2, (80, 3)) * rng.choice([-1, 1], (80, 3)), columns=["a", "b", "c"])
    return X, X.a * X.b + rng.normal(size=80)


@pytest.fixture
def test_features(rng):
    """Zeros, poles, overflows and far rows among the usual ones."""
    values = np.where(
        rng.random((300, 3)) < 0.3, rng.choice([0, 1e-7, 1, -40, 800], (300, 3)), rng.normal(size=(300, 3))
    )
    return pd.DataFrame(values, columns=["a", "b", "c"])


def load_exported_predict(model):
    module = {}
    exec(model.to_python(), module)
    return module["predict"]


def evaluate_sympy(expression, table):
    symbols = [sympy.Symbol(name) for name in table]
    if "sin" in table:  # lambdify would take the column for the function.
        dummies = {symbol: sympy.Dummy() for symbol in symbols}
        expression, symbols = expression.xreplace(dummies), list(dummies.values())
    function = sympy.lambdify(symbols, expression, "numpy")
    with np.errstate(all="ignore"):
        return function(*table.to_numpy().T) + np.zeros(len(table))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("has_periods", [False, True])
@pytest.mark.parametrize("text", [*ROW_WISE_FORMULAS, *GRIDS, "mvlregress(a*xtime, xtime);"])
def test_python_equals_predict(text, has_periods, training_table, test_features, rng):
    days = pd.date_range("2024-01-05", periods=12, freq="7D")
    model = fit_wff(text, *training_table, days[np.arange(80) % 5] if has_periods else None)
    test_features, periods = (
        test_features.mask(rng.random(test_features.shape) < 0.1),
        days[rng.integers(12, size=300)],
    )
    before = test_features.copy()
    assert_close(load_exported_predict(model)(test_features, periods), model.predict(test_features, periods))
    assert load_exported_predict(model)(test_features[:0], periods[:0]).shape == (0,)
    assert test_features.equals(before)
    imports = [
        node
        for node in ast.walk(ast.parse(model.to_python()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert list(map(ast.unparse, imports)) == ["import numpy as np"]


def test_python_export_reads_or_requires_periods(training_table):
    X, periods = training_table[0], np.arange(80) % 4
    model = replace(fit_wff("frmregress(a);", *training_table, periods), period="week")
    assert_close(load_exported_predict(model)(X.assign(week=periods)), model.predict(X.assign(week=periods)))
    with pytest.raises(ValueError, match="fitted with periods"):
        load_exported_predict(model)(X)
    with pytest.raises(ValueError, match="needs the column 'a'"):
        load_exported_predict(model)(X[["b"]], periods)


@pytest.mark.parametrize("text", ROW_WISE_FORMULAS)
def test_sympy_equals_predict(text, training_table, test_features):
    model = fit_wff(text, *training_table)
    assert_close(evaluate_sympy(model.to_sympy(), test_features), model.predict(test_features))
    assert model.to_latex()


def test_random_expressions_export(make_random_expression, test_features):
    test_features = test_features.clip(-3, 3)
    terms = [make_random_expression(3, DISCONTINUOUS_PRIMITIVES) for _ in range(80)] + [
        make_random_expression(1) for _ in range(80)
    ]
    for term in terms:
        model = Model(
            Graph((WeightedSumNode(inputs=(term,), weights=(1.5,)),)),
            ("a", "b", "c"),
            (0.0,) * 3,
            OutputBounds(7.0),
        )
        expected = model.predict(test_features)
        assert_close(load_exported_predict(model)(test_features), expected)
        if (expected != 7).any():
            assert_close(evaluate_sympy(model.to_sympy(), test_features), expected)


def test_sympy_omits_inapplicable_protections_and_bounds(training_table):
    X, _ = training_table
    a, b = sympy.symbols("a b")
    smooth = fit_wff("t1 = a/(1 + square(b)) + a/2;", X, X.a / (1 + X.b**2) + X.a / 2)
    assert smooth.to_sympy().doit() == a / (1 + b**2) + a / 2
    exact, noisy = fit_wff("t1 = a/b;", X, X.a / X.b), fit_wff("t1 = a/b;", *training_table)
    assert exact.to_sympy() == sympy.Piecewise((1, sympy.Eq(b, 0)), (a / b, True))
    assert exact.to_sympy(plain=True) == a / b
    for plain in (False, True):
        assert isinstance(noisy.to_sympy(plain), sympy.Min)


def test_unsupported_symbolic_export_is_refused(training_table):
    periods = np.arange(80) % 4
    grid, factors = (
        fit_wff("pgmregress(a);", *training_table),
        fit_wff("frmregress(a);", *training_table, periods),
    )
    for form in (grid.to_sympy, grid.to_latex, factors.to_sympy):
        with pytest.raises(SkerryError, match=r"cannot express (pgm|frm)regress"):
            form()
    assert r"z{\left(a \right)}" in factors.to_latex()
    deep = fit_wff("sin(" * 3000 + "a" + ")" * 3000, *training_table)
    assert_close(load_exported_predict(deep)(training_table[0]), deep.predict(training_table[0]))
    with pytest.raises(SkerryError, match="too large for one formula"):
        deep.to_sympy()


def test_names_never_become_code(rng):
    X = pd.DataFrame(rng.normal(size=(50, len(SPECIAL_NAMES))), columns=SPECIAL_NAMES)
    model = fit_wff(
        f"mvlregress({', '.join(f'sin(x{n + 1})' for n in range(len(SPECIAL_NAMES)))});",
        X,
        rng.normal(size=50),
    )
    expected = model.predict(X)
    assert model.features == SPECIAL_NAMES
    assert_close(load_exported_predict(model)(X), expected)
    assert_close(evaluate_sympy(model.to_sympy(), X), expected)
    assert_close(evaluate_sympy(sympy.sympify(format_sympy(model.to_sympy(plain=True))), X), expected)
    assert r"\text{\$x\_\{1\}\textasciicircum{}\%}" in model.to_latex()
    assert "\n" not in model.to_latex()


def test_latex_rounds_numbers(rng):
    X = pd.DataFrame(rng.normal(size=(9, 2)), columns=["x1", "book_value"])
    model = fit_wff("t1 = 1.23456789*x1/book_value;", X, 1.23456789 * X.x1 / X.book_value)
    assert model.to_latex(digits=3) == r"\frac{1.23 \cdot x_{1}}{\text{book\_value}}"


def test_long_lineage_exports(training_table, test_features, make_random_expression, rng):
    others = [name for name in CODES if name not in "+-*/"]
    halves = [
        [
            apply_primitive("tanh", apply_primitive("/", make_random_expression(3, others), make_constant(2)))
            for _ in "ab"
        ]
        for _ in range(300)
    ]
    blocks = tuple(apply_primitive("/", apply_primitive("-", *pair), make_constant(2)) for pair in halves)
    graph = Graph((WeightedSumNode(inputs=blocks, weights=tuple(rng.random(300).tolist())),)).flatten_sums()
    model = fit_wff(str(Model(graph, ("a", "b", "c"), (0.0,) * 3, OutputBounds(0.0))), *training_table)
    assert model.graph == graph
    test_features = test_features.round(1)  # So that divisors cancel, exactly or nearly.
    expected = model.predict(test_features)
    assert_close(load_exported_predict(model)(test_features), expected)
    assert_close(evaluate_sympy(model.to_sympy(), test_features), expected)
    assert parse_statement(model.formula, model.column_names).terms[0].size > 6000


def test_crossover_graph_exports(training_table, test_features):
    island = {"kind": "hybrid", "crossover": 1.0, "mutation": 0.3}
    model = (
        Regressor([island], population=20, generations=150, validation=0, random_state=0)
        .fit(*training_table)
        .model_
    )
    assert_close(load_exported_predict(model)(test_features), model.predict(test_features))
    assert_close(
        fit_wff(str(model), *training_table).predict(training_table[0]), model.predict(training_table[0])
    )
    with pytest.raises(SkerryError, match="too large for one formula"):
        model.to_latex()


def test_latex_prints_negative_exponent_with_pole(training_table):
    latex = fit_wff("regress c*exp(-max(min(a/b, c), 2));", *training_table).to_latex()
    assert r"e^{- \max" in latex
    assert r"\min" in latex


def test_export_command_prints_each_format(training_table, tmp_path):
    model = fit_wff("mvlregress(a, b/c);", *training_table)
    model.save(path := tmp_path / "model.json")
    forms = {
        "python": model.to_python(),
        "wff": f"{model}\n",
        "latex": model.to_latex() + "\n",
        "sympy": f"{model.to_sympy()}\n",
        "sympy --plain": f"{model.to_sympy(plain=True)}\n",
    }
    for form, text in forms.items():
        assert CliRunner().invoke(app, ["export", str(path), "--to", *form.split()]).stdout == text
    assert CliRunner().invoke(app, ["export", str(path), "--to", "fortran"]).exit_code == 2
