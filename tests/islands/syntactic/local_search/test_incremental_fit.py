import numba
import numpy as np
import pytest

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.evaluation.instructions import get_thread_workspace
from skerry.engine.panel.panel import Panel
from skerry.islands.syntactic.local_search.incremental_fit import (
    allocate_fit,
    commit_update,
    compute_loo_cost,
    evaluate_candidate,
    reset_fit,
    stage_update,
)
from skerry.islands.syntactic.local_search.row_sampling import build_fit_sample

ROW_COUNT, LEVERAGE_PENALTY = 40, 7
evaluate_candidate_compiled = numba.njit(evaluate_candidate)


def compute_cost_by_refitting(design, targets):
    errors = [
        targets[row] - design[row] @ np.linalg.lstsq(np.delete(design, row, 0), np.delete(targets, row))[0]
        for row in range(ROW_COUNT)
    ]
    leverages = np.diag(design @ np.linalg.pinv(design))
    return ROW_COUNT * (np.log(np.sum(np.square(errors))) + LEVERAGE_PENALTY * leverages.var())


def test_updates_match_explicit_leave_one_out_refits(parse_term):
    rng = np.random.default_rng(0)
    panel = Panel.from_arrays(rng.normal(size=(4, ROW_COUNT)), rng.normal(size=ROW_COUNT))
    sample = build_fit_sample(panel)
    fit, terms = allocate_fit(sample, 6), []
    reset_fit(fit)
    for text, removed_slot in [
        ("a", -1),
        ("a*b", -1),
        ("sin(c)", -1),
        ("d + a", 0),
        (None, 1),
        ("abs(b)", -1),
    ]:
        candidate = 0.0, 0.0, 0.0
        if text:
            terms.append(parse_term(text))
            candidate = evaluate_candidate_compiled(fit, terms[-1].program, get_thread_workspace())
        stage_update(fit, *candidate, removed_slot)
        commit_update(fit, *candidate, removed_slot)
        if removed_slot >= 0:
            terms[removed_slot] = terms[-1]
            terms.pop()
        design = (np.vstack([np.ones(ROW_COUNT), evaluate_expressions(terms, panel.columns)])).T
        actual = compute_loo_cost(fit.residual, fit.one_minus_leverage, LEVERAGE_PENALTY)
        assert actual == pytest.approx(compute_cost_by_refitting(design, sample.targets))
