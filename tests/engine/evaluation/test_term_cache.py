import numpy as np

from skerry.engine.evaluation.term_cache import TermCache
from skerry.engine.expressions.expression import apply_primitive, make_constant, make_variable


def test_term_cache_evicts_least_recently_used_terms():
    cache = TermCache(np.ones((1, 10)))
    unused, reused, *others = (apply_primitive("+", make_variable(0), make_constant(n)) for n in range(3000))
    unused_values, reused_values = cache.get(unused), cache.get(reused)
    for expected, term in enumerate(others, 3):
        assert cache.get(term)[0] == expected
        assert cache.get(reused) is reused_values
    assert cache.get(unused) is not unused_values
