"""Fitting a formula that a user wrote."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skerry.coordinator.data.conversion import convert_table, from_arrays
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import evaluate_dataset_factors
from skerry.coordinator.data.group_columns import check_text_columns, encode_text_columns
from skerry.coordinator.data.settings import ReadSettings
from skerry.coordinator.model import Model
from skerry.coordinator.search.plan import resolve_objective
from skerry.coordinator.training_data import TrainingData, compute_median
from skerry.engine.arrays import as_readonly
from skerry.engine.errors import SkerryError
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression, get_column_indices
from skerry.engine.language.assignments import UnfittedGraph, parse_unfitted_graph
from skerry.engine.language.dialects import NATIVE, Dialect, get_dialect
from skerry.engine.language.formatter import format_expression
from skerry.engine.language.parser import XTIME, Wff, list_column_names
from skerry.engine.model.factor_columns import map_factors_to_columns, replace_terms
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import OutputBounds
from skerry.engine.objectives.base import ObjectiveName
from skerry.engine.objectives.registry import OBJECTIVES, validate_objective_name
from skerry.engine.panel.panel import Panel
from skerry.engine.regressions import AnyNode
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.registry import GRAMMARS

_MAX_TARGET_MAGNITUDE = 1e100
_MAX_TERM_MAGNITUDE = 1e300


def read_wff(text: str, dataset: Dataset, dialect: Dialect = NATIVE) -> tuple[UnfittedGraph, Dataset]:
    """Return the parsed formula `text`, and `dataset` with `xtime` added if the formula reads it."""
    names = dataset.feature_names if XTIME in dataset.feature_names else (*dataset.feature_names, XTIME)
    formula = parse_unfitted_graph(text, names, dialect)
    if len(dataset.feature_names) in get_column_indices(formula.terms):
        xtime = np.zeros(len(dataset.targets)) if dataset.periods is None else dataset.periods
        dataset = replace(dataset, feature_names=names, columns=np.vstack([dataset.columns, xtime]))
    return formula, dataset


def fit_formula(
    formula: UnfittedGraph,
    training_data: TrainingData,
    objective_name: ObjectiveName | None = None,
    c: float = 1.0,
    epsilon: float = 0.1,
) -> Model:
    """Fit the statements of `formula` on the training rows. `c` and `epsilon` are the SVM's."""
    dataset = training_data.dataset
    if np.abs(training_data.panel.targets).max() > _MAX_TARGET_MAGNITUDE:
        raise SkerryError(
            f"the target {dataset.target!r} has values beyond {_MAX_TARGET_MAGNITUDE}; rescale it"
        )
    factor_columns = map_factors_to_columns(
        [term for term in formula.terms if term.is_factor], len(dataset.feature_names)
    )
    panel, neutral_values = _append_factor_columns(list(factor_columns), training_data)
    context = FitContext(
        panel.targets,
        panel.periods,
        OBJECTIVES[resolve_objective(dataset, objective_name)].is_ranking,
        c,
        epsilon,
    )

    def fit_statement(wff: Wff) -> AnyNode:
        values = evaluate_expressions([factor_columns.get(term, term) for term in wff.terms], panel.columns)
        for term, term_values in zip(wff.terms, values, strict=True):
            if invalid_count := np.count_nonzero(~(np.abs(term_values) < _MAX_TERM_MAGNITUDE)):
                text = format_expression(term, dataset.feature_names)
                raise SkerryError(
                    f"the term {text:.200} is not finite, or too large, on {invalid_count} training rows"
                )
        return GRAMMARS[wff.grammar].fit(wff.terms, values, context)

    with np.errstate(all="ignore"):
        nodes = tuple(fit_statement(node) if isinstance(node, Wff) else node for node in formula.nodes)
    graph = Graph(nodes).prune_unused().flatten_sums()
    row_wise_graph = replace_terms(graph, factor_columns)
    if invalid_count := np.count_nonzero(~np.isfinite(row_wise_graph.evaluate(panel.columns, panel.periods))):
        raise SkerryError(f"the formula is not finite on {invalid_count} training rows")
    if formula.bounds:
        output_bounds = OutputBounds(float(panel.targets.mean()), formula.bounds)
    else:
        output_bounds = OutputBounds.fit(row_wise_graph, panel, False, is_searched=False)
    return replace(
        training_data.assemble_model(graph, output_bounds),
        factor_imputation_values=tuple(
            neutral_values[term] for term in graph.terms if term in neutral_values
        ),
    )


def _append_factor_columns(
    factors: list[Expression], training_data: TrainingData
) -> tuple[Panel, dict[Expression, float]]:
    """Return the training panel with a column for each of `factors`, and their imputation values."""
    panel, dataset, medians = training_data.panel, training_data.dataset, {}
    if not factors:
        return panel, {}
    values = evaluate_dataset_factors(factors, dataset)[:, training_data.rows]
    for factor, factor_values in zip(factors, values, strict=True):
        if (is_missing := np.isnan(factor_values)).all():
            raise SkerryError(
                f"the term {format_expression(factor, dataset.feature_names):.200} is missing on every "
                f"training row; it needs {factor.lookback + 1} consecutive periods with values"
            )
        factor_values[is_missing] = medians[factor] = compute_median(factor_values.copy())
    return replace(panel, columns=as_readonly(np.vstack([panel.columns, values]))), medians


def fit_wff(
    formula: str,
    X: Any,
    y: ArrayLike,
    periods: ArrayLike | None = None,
    *,
    entities: ArrayLike | None = None,
    dialect: str | None = None,
    objective: ObjectiveName | None = None,
    c: float = 1.0,
    epsilon: float = 0.1,
) -> Model:
    """Fit the coefficients of the statements in `formula` on rows with a `y`. Assignments keep theirs.

    With `periods` the fit is for ranking, on deviations within each period, unless `objective` is "mse".
    Operators with a window need `entities` too; rows without a `y` serve as their history.
    `c` and `epsilon` are the SVM's.
    """
    if objective is not None:
        validate_objective_name(objective)
    X, text_names, language = convert_table(X), set[str](), get_dialect(dialect)
    if isinstance(X, pd.DataFrame) and X.columns.is_unique and all(isinstance(name, str) for name in X):
        X, text_names = encode_text_columns(X, list_column_names(formula, language), ReadSettings())
    unfitted_graph, dataset = read_wff(formula, from_arrays(X, y, periods, entities), language)
    check_text_columns(unfitted_graph.terms, dataset.feature_names, text_names)
    rows = np.flatnonzero(~np.isnan(dataset.targets))
    if len(rows) < 2:
        raise SkerryError(f"too few rows: {len(rows)} with a target, and a fit needs at least 2")
    if not (0 < c < np.inf and 0 <= epsilon < np.inf):
        raise SkerryError(f"c must be above 0 and epsilon at least 0, not {c} and {epsilon}")
    return fit_formula(unfitted_graph, TrainingData(dataset, rows), objective, c, epsilon)
