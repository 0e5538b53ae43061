from collections import Counter

import numpy as np
import pytest

from skerry.engine.expressions.opcodes import CONSTANT
from skerry.islands.hyperparameters import MutationWeights

COLUMNS = np.random.default_rng(0).normal(size=(4, 50))


@pytest.fixture
def make_variation(make_operators):
    return lambda **weights: make_operators(COLUMNS, COLUMNS[0], mutation_weights=MutationWeights(**weights))[
        0
    ]


def test_term_count_changes_follow_mutation_weights(make_variation, parse_term):
    variation = make_variation(add_term_probability=0.1, remove_term_probability=0.6)
    terms = [parse_term("a"), parse_term("b*c")]
    counts = Counter(len(variation.mutate_terms(terms, 8)) for _ in range(2000))
    assert [counts[term_count] / 2000 for term_count in (1, 2, 3)] == pytest.approx([0.6, 0.3, 0.1], abs=0.03)


@pytest.mark.parametrize(
    ("edit", "text", "sizes"),
    [
        ("perturb_constant", "a*2", {3}),
        ("replace_operator", "a*b", {3}),
        ("hoist_operand", "sin(a)*cos(b)", {2, 4}),
    ],
)
def test_edit_weights_select_edit(make_variation, parse_term, edit, text, sizes):
    variation = make_variation(**dict.fromkeys(MutationWeights._fields[:7], 0) | {edit: 1})
    parent = parse_term(text)
    children = [variation.mutate_terms([parent], 1)[0] for _ in range(200)]
    # An edit falls back to subtree replacement in the rare case that it draws no applicable node.
    assert np.mean([child.size in sizes for child in children]) > 0.9
    has_constant = [CONSTANT in child.program[:, 0] for child in children]
    assert np.mean(has_constant) == pytest.approx(float(edit == "perturb_constant"), abs=0.1)
    assert len(set(children)) > 1


def test_repeated_mutation_respects_term_and_depth_limits(make_variation):
    variation = make_variation()
    terms, depths = variation.grow_terms(3), set()
    for _ in range(2000):
        terms = variation.mutate_terms(terms, 3)
        assert 1 <= len(terms) <= 3
        depths.update(term.depth for term in terms)
    assert max(depths) == 7


def test_term_crossover_copies_shared_terms_and_partitions_others(make_variation, parse_term):
    a, b, c, d = map(parse_term, "abcd")
    first, second = make_variation(term_crossover_probability=1.0).cross_over([a, b, c], [a, d], 8)
    assert set(first) & set(second) == {a}
    assert Counter([*first, *second]) == Counter([a, a, b, c, d])


def test_subtree_crossover_exchanges_subtrees(make_variation, parse_term):
    variation = make_variation()
    children = (variation.cross_over([parse_term("sin(a)")], [parse_term("cos(b)")], 1) for _ in range(50))
    expected = [("sin(b)", "cos(a)"), ("cos(b)", "sin(a)"), ("b", "cos(sin(a))"), ("sin(cos(b))", "a")]
    assert {(first, second) for (first,), (second,) in children} == {
        tuple(map(parse_term, pair)) for pair in expected
    }
