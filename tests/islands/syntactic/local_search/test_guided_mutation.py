import numpy as np
import pytest

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.islands.hyperparameters import LocalSearchSettings


def compute_unexplained_variance(terms, columns, targets):
    design = np.vstack([np.ones(len(targets)), evaluate_expressions(terms, columns)]).T
    design /= np.linalg.norm(design, axis=0)
    return np.var(targets - design @ np.linalg.lstsq(design, targets)[0]) / targets.var()


@pytest.mark.parametrize("is_tuning", [True, False])
def test_constant_optimization_is_required_for_exact_fit(make_operators, parse_term, is_tuning):
    columns = np.random.default_rng(0).uniform(0, 3, (4, 300))
    targets = 5 * np.exp(-1.2345 * columns[0]) + 2 * np.sin(2.345 * columns[1] + 0.4)
    settings = LocalSearchSettings() if is_tuning else LocalSearchSettings(tuning_probability=0.0)
    _, mutator = make_operators(columns, targets, local_search=settings)
    terms = mutator.mutate_terms(
        [parse_term("exp(a*-1)"), parse_term("sin(b*2.2 + 0.5)")], "mvl", 2, 8.0, 6000
    )
    assert (compute_unexplained_variance(terms, columns, targets) < 1e-14) == is_tuning


def test_mutation_recovers_threshold_far_from_origin(make_operators):
    columns = np.random.default_rng(0).normal(1000, 5, (4, 300))
    targets = np.maximum(columns[2], 1002.5)
    _, mutator = make_operators(columns, targets)
    results = [mutator.mutate_terms([], "mvl", 1, 8.0, 2000) for _ in range(20)]
    assert (
        sum(compute_unexplained_variance(terms, columns, targets) < 1e-10 for terms in results)
        > len(results) / 2
    )


def test_product_construction_recovers_heavy_tailed_product(make_operators):
    columns = np.random.default_rng(0).uniform(0.1, 20, (4, 2000))
    targets = 3 * np.exp(columns[0]) * np.sqrt(columns[1]) / columns[2] ** 2
    _, mutator = make_operators(columns, targets)
    results = [mutator.construct_product("mvl", 4, 3000) for _ in range(30)]
    assert (
        sum(compute_unexplained_variance(terms, columns, targets) < 1e-16 for terms in results)
        > len(results) / 2
    )
