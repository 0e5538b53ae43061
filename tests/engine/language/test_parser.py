import re

import pytest

from skerry import SkerryError
from skerry.engine.expressions.expression import (
    MAX_NESTING,
    MAX_SIZE,
    from_postfix,
    make_variable,
    to_postfix,
)
from skerry.engine.language.assignments import parse_statement, parse_unfitted_graph
from skerry.engine.language.formatter import format_expression, format_statement
from skerry.engine.language.syntax import MAX_TERMS, MAX_TEXT_LENGTH
from skerry.engine.nodes import BlendNode, WeightedSumNode

NUMBERED = [*(f"x{number}" for number in range(1, 13)), "xtime"]
SPECIAL_NAMES = [
    "book value",
    "book_value",
    "N",
    "lambda",
    "P/E",
    "sin",
    "größe",
    "regress",
    "regressor",
    "and",
    "order",
    "rank",
    "a.b",
    "$close",
    "x1",
    "2",
]
SPECIAL_NAMES += [
    'say "a"',
    "back\\slash",
    "two\nlines",
    "it's",
    "svmregress",
    "mvlregress2",
    "e1",
    "a;b=c",
    "\u2028",
]


@pytest.mark.parametrize(
    ("text", "grammar", "printed"),
    [
        ("regress (x10 / sin(x12));", "reg", "regress x10/sin(x12);"),
        ("svmregress (x10,cos(x12)/log(x3));", "svm", "svmregress(x10, cos(x12)/log(x3));"),
        ("pgmregress (x1,exp(x12)/log(x3));", "pgm", "pgmregress(x1, exp(x12)/log(x3));"),
        ("svmregress (xtime, x3, x10);", "svm", "svmregress(xtime, x3, x10);"),
        ("svmregress (sin(xtime), abs(x3), log(sqrt(x10)));", "svm", None),
        ("svmregress (sin(xtime)-abs(x3), log(sqrt(x10))*x2);", "svm", None),
        ("pgmregress (sin(xtime)*abs(x3), tan(sqrt(x10))*x2);", "pgm", None),
        ("svmregress();", "svm", f"svmregress(xtime, {', '.join(NUMBERED[:-1])});"),
        ("frmregress((- x1), avg(x1,x2))", "frm", "frmregress(-x1, avg(x1, x2));"),
        ("x1 - (x2 - x3)", "reg", "regress x1 - (x2 - x3);"),
    ],
)
def test_arc_manual_examples_parse(text, grammar, printed):
    wff = parse_statement(text, NUMBERED)
    formatted = format_statement(wff.grammar, [format_expression(term, NUMBERED) for term in wff.terms])
    assert wff.grammar == grammar
    assert formatted == printed if printed else formatted.replace(" ", "") == text.replace(" ", "")


def test_printing_and_parsing_are_inverses(make_random_expression, rng):
    for expression in (make_random_expression(5) for _ in range(400)):
        names = rng.permutation(SPECIAL_NAMES)[:3].tolist()
        assert parse_statement(format_expression(expression, names), names).terms == (expression,)
        assert from_postfix(to_postfix(expression)) == expression


def test_column_name_precedes_positional_name():
    assert parse_statement("mvlregress(x1, x3, 'x1', `b`)", ["b", "x1", "c"]).terms == tuple(
        map(make_variable, [1, 2, 1, 0])
    )


@pytest.mark.parametrize(
    ("text", "problem", "position"),
    [
        ("", "unexpected end", 1),
        ("regress x1 +", "unexpected end", 13),
        ("regress x1 + * x2;", "unexpected '*'", 14),
        ("x1 ? x2 : x3", "unexpected '?'", 4),
        ("x1^2", "expt(a, b)", 3),
        ("x1**2", "expt(a, b)", 3),
        ("mvlregress(x1, sine(x2));", "did you mean 'sin'", 16),
        ("mvlregress(x1, x13);", "unknown column 'x13'", 16),
        ("max(x1)", "max takes 2 arguments, not 1", 1),
        ("mvlregress();", "needs at least one term", 1),
        ("x1 + 1e999", "too large a number", 6),
        ("regress x1; x2", "unexpected 'x2'", 13),
        ("t1 = x1; t1 = x2;", "already names", 10),
        ("t1 = t2; t2 = x2;", "unknown column 't2'", 6),
        ("t1 = x1; t2 = sin(t1);", "a line that uses earlier lines", 10),
        ("t1 = x1; t2 = 2*t1; t3 = svmregress(t2);", "a statement's terms", 21),
    ],
)
def test_syntax_error_names_position(text, problem, position):
    with pytest.raises(SkerryError, match=rf"{re.escape(problem)}.* at position {position} of"):
        parse_unfitted_graph(text, NUMBERED)


def test_assignments_become_sums_and_blends():
    text = "t1 = x1; t2 = x2; t3 = 0.5 - 2*t1 + t2; t4 = t1*t3 + (1 - t1)*t2;"
    a, b = make_variable(0), make_variable(1)
    assert parse_unfitted_graph(text, NUMBERED).nodes == (
        WeightedSumNode(inputs=(a, b), weights=(-2, 1), intercept=0.5),
        BlendNode(inputs=(a, 0, b)),
    )
    with pytest.raises(SkerryError, match="one statement"):
        parse_statement(text, NUMBERED)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (" " * MAX_TEXT_LENGTH + "x1", MAX_TEXT_LENGTH),
        ("x1+" * (MAX_SIZE // 2) + "x1", MAX_SIZE),
        ("(" * 1_000_000, MAX_SIZE),
        ("x1+(" * MAX_NESTING + "x1" + ")" * MAX_NESTING, MAX_NESTING),
        ("mvlregress(" + "x1," * MAX_TERMS + "x1)", MAX_TERMS),
    ],
    ids=["text", "size", "brackets", "nesting", "terms"],
)
def test_limits_are_stated(text, limit):
    with pytest.raises(SkerryError, match=f"limit (is|of) {limit:,}"):
        parse_statement(text, NUMBERED)


def test_long_chains_need_no_recursion():
    text = "sin(" * 5000 + "x1" + ")" * 5000
    expression = parse_statement(text, NUMBERED).terms[0]
    assert (expression.depth, format_expression(expression, NUMBERED)) == (5000, text)
