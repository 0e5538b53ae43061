"""Simulated annealing over a WFF's term set, with a least-squares refit for each proposed edit.

The cost is `row_count * log(leave-one-out error) + parsimony * size`, plus penalties for poles and for uneven
leverage. The size limit is a soft constraint during the search, with an adaptive penalty.
"""

import math
from typing import NamedTuple

from skerry.engine.jit.decorators import jit_function, jit_inline, jit_kernel
from skerry.engine.jit.vector_ops import append_tokens, dot
from skerry.islands.hyperparameters import LocalSearchSettings
from skerry.islands.rng import draw_index, draw_uniform
from skerry.islands.syntactic.local_search.constant_optimization import OptimizerWorkspace, optimize_constants
from skerry.islands.syntactic.local_search.incremental_fit import (
    ERROR_FLOOR,
    IncrementalFit,
    commit_update,
    compute_loo_cost,
    compute_removal_loss,
    compute_staged_loo_cost,
    evaluate_candidate,
    reset_fit,
    stage_update,
)
from skerry.islands.syntactic.local_search.poles import count_poles
from skerry.islands.syntactic.term_buffer import TermBuffer, remove_term, store_term
from skerry.islands.syntactic.term_mutation import MutationWorkspace, propose_edit

_REFIT_INTERVAL = 200
"""The number of accepted changes between full refits."""
_REFERENCE_TERM_COUNT = 16
"""A try against this many terms is one unit of work, and a try against none is half a unit."""
_TERM_OVERHEAD = 1
"""The size that a term adds besides its tokens: its coefficient."""
_MIN_EQUIVALENT_LOADING = 1e-2
_NEARLY_EXACT_ERROR = 1e-6


class AnnealingParameters(NamedTuple):
    """The budget, limits and penalties of one annealing run.

    `temperature` falls linearly to 0 over `tries` units of work.
    """

    tries: int
    parsimony: float
    temperature: float
    max_size: int
    max_terms: int
    pole_penalty: float
    leverage_penalty: float


@jit_function
def _compute_size(terms: TermBuffer) -> int:
    size = 1
    for slot in range(terms.term_count[0]):
        size += terms.lengths[slot] + _TERM_OVERHEAD
    return size


@jit_inline
def _compute_size_cost(parameters: AnnealingParameters, size: int, oversize_penalty: float) -> float:
    return parameters.parsimony * size + oversize_penalty * max(0, size - parameters.max_size)


@jit_function
def _refit_terms(fit: IncrementalFit, terms: TermBuffer, workspace: MutationWorkspace) -> None:
    """Rebuild `fit` to discard accumulated rounding errors, and remove collinear `terms`."""
    reset_fit(fit)
    while fit.term_count[0] < terms.term_count[0]:
        slot = fit.term_count[0]
        norm, variance_ratio, residual_dot = evaluate_candidate(
            fit, terms.programs[slot, : terms.lengths[slot]], workspace.interpreter
        )
        if variance_ratio:
            stage_update(fit, norm, variance_ratio, residual_dot, -1)
            commit_update(fit, norm, variance_ratio, residual_dot, -1)
        else:
            remove_term(terms, slot)


@jit_inline
def _find_best_replacement(
    fit: IncrementalFit,
    terms: TermBuffer,
    parameters: AnnealingParameters,
    oversize_penalty: float,
    squared_error: float,
    size: int,
    variance_ratio: float,
    residual_dot: float,
) -> tuple[int, float]:
    """Return the slot that the candidate should replace (-1 to append it), and the in-sample cost."""
    row_count = len(fit.residual)
    appended_error = max(squared_error - residual_dot * residual_dot / variance_ratio, ERROR_FLOOR)
    can_append = terms.term_count[0] < parameters.max_terms
    best_slot, min_cost = (
        -1,
        _compute_size_cost(parameters, size, oversize_penalty) if can_append else math.inf,
    )
    for slot in range(terms.term_count[0]):
        increase = compute_removal_loss(fit, slot, variance_ratio, residual_dot) / appended_error
        new_size = size - terms.lengths[slot] - _TERM_OVERHEAD
        size_cost = _compute_size_cost(parameters, new_size, oversize_penalty)
        if row_count * increase / (1 + increase) + size_cost < min_cost:  # A lower bound.
            cost = row_count * math.log1p(increase) + size_cost
            if cost < min_cost:
                best_slot, min_cost = slot, cost
    return best_slot, min_cost + row_count * math.log(appended_error)


@jit_function
def _find_best_removal(
    fit: IncrementalFit,
    terms: TermBuffer,
    parameters: AnnealingParameters,
    oversize_penalty: float,
    squared_error: float,
    size: int,
) -> tuple[int, float]:
    """Return the slot whose removal gives the lowest in-sample cost, and that cost. One term must remain."""
    best_slot, min_cost = -1, math.inf
    for slot in range(terms.term_count[0] if terms.term_count[0] > 1 else 0):
        error = squared_error + fit.coefficients[slot] ** 2 / fit.inverse_gram[slot, slot]
        new_size = size - terms.lengths[slot] - _TERM_OVERHEAD
        cost = len(fit.residual) * math.log(error) + _compute_size_cost(
            parameters, new_size, oversize_penalty
        )
        if cost < min_cost:
            best_slot, min_cost = slot, cost
    return best_slot, min_cost


@jit_function
def _find_longer_equivalent(fit: IncrementalFit, terms: TermBuffer, length: int) -> int:
    """Return the slot of the longest term above `length` that the collinear candidate can replace, or -1."""
    longest_slot = -1
    for slot in range(terms.term_count[0]):
        if abs(fit.loadings[slot]) > _MIN_EQUIVALENT_LOADING and terms.lengths[slot] > length:
            longest_slot, length = slot, terms.lengths[slot]
    return longest_slot


@jit_kernel
def anneal_terms(
    fit: IncrementalFit,
    terms: TermBuffer,
    parameters: AnnealingParameters,
    settings: LocalSearchSettings,
    workspace: MutationWorkspace,
    donors: TermBuffer,
    optimizer_workspace: OptimizerWorkspace,
    best_terms: TermBuffer,
) -> None:
    """Anneal `terms` in place, and write the lowest-cost set within the size limit to `best_terms`."""
    row_count, rng, candidate = len(fit.residual), workspace.rng, workspace.out
    oversize_penalty, best_cost = settings.initial_oversize_penalty, math.inf
    change_count, has_changed, try_count, work = 0, True, 0, 0.0
    squared_error, fit_cost, size, pole_count = 0.0, 0.0, 0, 0
    while work < parameters.tries:
        try_count = try_count + 1 if try_count < settings.pruning_interval else 1
        work += (_REFERENCE_TERM_COUNT + terms.term_count[0]) / (2 * _REFERENCE_TERM_COUNT)

        # Recompute the cost of the current terms.
        if has_changed:
            if change_count % _REFIT_INTERVAL == 0:
                _refit_terms(fit, terms, workspace)
                pole_count = 0
                for slot in range(terms.term_count[0]):
                    pole_count += count_poles(workspace, terms.programs[slot, : terms.lengths[slot]])
            change_count += 1
            squared_error, size = (
                dot(fit.residual, fit.residual) + ERROR_FLOOR,
                _compute_size(terms),
            )
            fit_cost = compute_loo_cost(fit.residual, fit.one_minus_leverage, parameters.leverage_penalty)
            fit_cost += parameters.pole_penalty * pole_count
            total_cost = fit_cost + parameters.parsimony * size
            if total_cost < best_cost and size <= parameters.max_size and terms.term_count[0]:
                best_cost, best_terms.term_count[0] = total_cost, terms.term_count[0]
                for slot in range(terms.term_count[0]):
                    store_term(best_terms, slot, terms.programs[slot], terms.lengths[slot])

        # Draw the Metropolis threshold, relative to the cost of the fit.
        if size > parameters.max_size:
            oversize_penalty *= settings.oversize_penalty_growth
        else:
            oversize_penalty /= settings.oversize_penalty_growth
            oversize_penalty = max(oversize_penalty, settings.min_oversize_penalty)
        temperature = parameters.temperature * max(0.0, 1 - work / parameters.tries)
        threshold = _compute_size_cost(parameters, size, oversize_penalty)
        threshold -= temperature * math.log(1 - draw_uniform(rng))

        # Propose a removal, or a candidate term that is appended or replaces a term.
        is_pruning, has_changed = has_changed or try_count == settings.pruning_interval, False
        norm, variance_ratio, residual_dot, length, new_size = 0.0, 0.0, 0.0, 0, size
        if is_pruning:
            removed, cost = _find_best_removal(fit, terms, parameters, oversize_penalty, squared_error, size)
        else:
            parent = draw_index(rng, terms.term_count[0]) if terms.term_count[0] else -1
            is_tuning = parent >= 0 and draw_uniform(rng) < settings.tuning_probability
            if is_tuning:
                length = append_tokens(candidate, 0, terms.programs[parent], 0, terms.lengths[parent])
                damping = 10 ** (settings.max_log_damping - settings.damping_decades * draw_uniform(rng))
                constant_count = optimize_constants(
                    fit, parent, candidate[:length], damping, workspace.interpreter, optimizer_workspace
                )
                length = length if constant_count else 0
            else:
                length = propose_edit(workspace, terms, parent, terms if draw_index(rng, 2) else donors)
            if length:
                norm, variance_ratio, residual_dot = evaluate_candidate(
                    fit, candidate[:length], workspace.interpreter
                )
            if norm and not variance_ratio:
                # Near an exact fit, a step of the constants is too small to pass the collinearity test.
                is_converging = (
                    is_tuning
                    and 100 * ERROR_FLOOR < squared_error < _NEARLY_EXACT_ERROR
                    and residual_dot * fit.coefficients[parent] > 0
                )
                equivalent = parent if is_converging else _find_longer_equivalent(fit, terms, length)
                if equivalent >= 0:
                    store_term(terms, equivalent, candidate, length)
                    change_count, has_changed = 0, True
            if not variance_ratio:
                continue
            new_size += length + _TERM_OVERHEAD
            removed, cost = _find_best_replacement(
                fit,
                terms,
                parameters,
                oversize_penalty,
                squared_error,
                new_size,
                variance_ratio,
                residual_dot,
            )

        # Test the proposal in order of expense: in-sample cost, poles, leave-one-out cost.
        max_cost = row_count * math.log(squared_error) + threshold
        if not cost < max_cost:
            continue
        new_pole_count = pole_count + count_poles(workspace, candidate[:length])
        if removed >= 0:
            new_size -= terms.lengths[removed] + _TERM_OVERHEAD
            new_pole_count -= count_poles(workspace, terms.programs[removed, : terms.lengths[removed]])
        if not cost + parameters.pole_penalty * (new_pole_count - pole_count) < max_cost:
            continue
        work += terms.term_count[0] / _REFERENCE_TERM_COUNT + 0.5
        stage_update(fit, norm, variance_ratio, residual_dot, removed)
        new_fit_cost = compute_staged_loo_cost(fit, parameters.leverage_penalty)
        new_fit_cost += parameters.pole_penalty * new_pole_count
        if new_fit_cost + _compute_size_cost(parameters, new_size, oversize_penalty) < fit_cost + threshold:
            commit_update(fit, norm, variance_ratio, residual_dot, removed)
            if variance_ratio:
                store_term(terms, terms.term_count[0], candidate, length)
                terms.term_count[0] += 1
            if removed >= 0:
                remove_term(terms, removed)
            pole_count, has_changed = new_pole_count, True
