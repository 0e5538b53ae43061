"""Conversion of the selected individual to the delivered model: refitting and constant rounding."""

from dataclasses import replace

import numpy as np

from skerry.coordinator.data.split import Split
from skerry.coordinator.model import Model
from skerry.coordinator.search.outliers import exclude_rows, remove_predicted_outliers
from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.training_data import TrainingData
from skerry.engine.arrays import Floats
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import CONSTANT
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import compute_row_tolerances, fits_every_row
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.registry import GRAMMARS
from skerry.islands.individual import Individual
from skerry.islands.problem import SearchParameters

_SIGNIFICANT_DIGITS = (3, 4, 6, 9)
_REFINEMENT_STEPS = 3
_EXACT_LOSS_TOLERANCE = 1e-6


def build_final_model(
    individual: Individual | None,
    plan: SearchPlan,
    training_data: TrainingData,
    split: Split,
    outliers: tuple[int, ...],
) -> Model:
    """Return the delivered model of `individual`, or the mean target if that is None.

    Its coefficients are refitted on the `outliers` that it predicts, and with `refit` on the validation rows.
    """
    if individual is None:
        return training_data.build_model(Graph.from_constant(float(training_data.panel.targets.mean())))
    remaining_outliers = remove_predicted_outliers(outliers, individual.graph, training_data)
    split, refit = exclude_rows(split, remaining_outliers), plan.algorithm.search.refit
    if has_new_rows := refit or remaining_outliers != outliers:
        training_data = replace(
            training_data, rows=np.union1d(split.train, split.validation) if refit else split.train
        )
    return _refit_and_round(individual, training_data, plan.parameters, has_new_rows)


def _round_constants(term: Expression, digits: int) -> Expression:
    program = term.program.copy()
    constants = program[:, 0] == CONSTANT
    program[constants, 1] = [float(f"{value:.{digits}g}") for value in program[constants, 1]]
    return Expression(program.data)


def _refit_small_targets(node: WeightedSumNode, values: Floats, targets: Floats) -> WeightedSumNode:
    """Return `node`, refitted by relative error if only that puts every row within its tolerance.

    Over many decades, the rounding error of ordinary least squares exceeds the smallest `targets`.
    """
    tolerances = compute_row_tolerances(targets)
    design = np.vstack([np.ones(len(targets)), values]).T / tolerances[:, None]
    scaled_targets, norms = targets / tolerances, np.abs(design).max(axis=0)
    coefficients = np.array([node.intercept, *node.weights])
    if not np.isfinite(design / norms).all() or np.abs(scaled_targets - design @ coefficients).max() <= 1:
        return node
    for _ in range(_REFINEMENT_STEPS):
        coefficients += np.linalg.lstsq(design / norms, scaled_targets - design @ coefficients)[0] / norms
    if not np.abs(scaled_targets - design @ coefficients).max() <= 1:
        return node
    return replace(node, intercept=float(coefficients[0]), weights=tuple(coefficients[1:].tolist()))


def _refit_and_round(
    individual: Individual, training_data: TrainingData, parameters: SearchParameters, refit: bool
) -> Model:
    """Return the model of `individual`. A linear one gets the fewest digits that preserve its loss."""
    graph, panel = individual.graph, training_data.panel
    if graph.grammar is None or not GRAMMARS[graph.grammar].is_linear or not graph.terms:
        return training_data.build_model(
            graph, individual.origins, parameters.objective_class.uses_tight_bounds
        )
    objective, fit = parameters.create_objective(panel), GRAMMARS[graph.grammar].fit
    context = FitContext(panel.targets, panel.periods, objective.is_ranking)
    is_negligible = individual.loss <= objective.exact_loss

    def fit_terms(terms: list[Expression]) -> tuple[Graph, float]:
        values = evaluate_expressions(terms, panel.columns)
        if not np.isfinite(values).all() or len(set(terms)) < len(terms):
            return graph, np.inf
        node = fit(terms, values, context)
        if is_negligible and isinstance(node, WeightedSumNode):
            node = _refit_small_targets(node, values, panel.targets)
        return Graph((node,)), objective.compute_losses(node.combine_inputs(values, panel.periods)[None])[0]

    def is_exact(candidate: Graph) -> bool:
        return fits_every_row(candidate.evaluate(panel.columns, panel.periods), panel.targets)

    with np.errstate(all="ignore"):
        best, loss = fit_terms(list(graph.terms)) if refit or is_negligible else (graph, individual.loss)
        must_stay_exact = loss <= objective.exact_loss and is_exact(best)
        for digits in _SIGNIFICANT_DIGITS if loss < np.inf else ():
            if (terms := [_round_constants(term, digits) for term in graph.terms]) == list(graph.terms):
                break
            rounded, rounded_loss = fit_terms(terms)
            absolute_tolerance = _EXACT_LOSS_TOLERANCE * objective.exact_loss if must_stay_exact else 0.0
            keeps_loss = rounded_loss <= loss * (1 + objective.rounding_tolerance) + absolute_tolerance
            if keeps_loss and (not must_stay_exact or is_exact(rounded)):
                return training_data.build_model(
                    rounded, individual.origins, parameters.objective_class.uses_tight_bounds
                )
    return training_data.build_model(best, individual.origins, parameters.objective_class.uses_tight_bounds)
