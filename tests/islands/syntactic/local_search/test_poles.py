import numba
import numpy as np
import pytest

from skerry.islands.syntactic.local_search.poles import count_poles

count_poles_compiled = numba.njit(count_poles)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/a", 0),
        ("1/(a - 1.5)", 1),
        ("(a - 1.5)/b", 0),
        ("tan(a)", 1),
        ("tan(a + 1)", 0),
        ("log(a - b)/(c - d)", 2),
    ],
)
def test_count_poles_counts_poles_within_data_range(make_operators, parse_term, text, expected):
    columns = np.random.default_rng(0).uniform(1, 2, (4, 5000))
    variation, _ = make_operators(columns, columns[0])
    assert count_poles_compiled(variation.workspace, parse_term(text).program) == expected
