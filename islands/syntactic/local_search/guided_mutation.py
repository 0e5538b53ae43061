"""The operators that read the targets: guided mutation and greedy construction, each on a row sample."""

import numpy as np

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import (
    Expression,
    apply_primitive,
    make_variable,
    unpack_expressions,
)
from skerry.engine.model.graph import Graph
from skerry.engine.panel.panel import Panel
from skerry.islands.problem import Problem
from skerry.islands.syntactic.local_search.annealing import AnnealingParameters, anneal_terms
from skerry.islands.syntactic.local_search.constant_optimization import allocate_optimizer_workspace
from skerry.islands.syntactic.local_search.incremental_fit import FitSample, allocate_fit
from skerry.islands.syntactic.local_search.products import build_product, select_large_targets
from skerry.islands.syntactic.local_search.row_sampling import build_fit_sample, sample_rows
from skerry.islands.syntactic.term_buffer import allocate_term_buffer, fill_term_buffer
from skerry.islands.syntactic.variation import TermList, VariationOperators

MAX_SAMPLE_ROWS = 1 << 18
_TRY_OVERHEAD_ROWS = 300
"""The fixed cost of a try, as an equivalent row count."""
_FACTOR_BUDGET_PARTS, _TOTAL_BUDGET_PARTS = 3, 5
"""A product's tries are split into parts: three for its factors, one for its sign, one for further terms."""


class GuidedMutator:
    """Runs annealing on term lists. `max_size` is the size limit, which the caller can change.

    In each method, `parsimony` is the penalty per node and `tries` is the work budget on the full sample.
    """

    def __init__(self, problem: Problem, variation: VariationOperators, max_terms: int) -> None:
        self._problem, self._variation, self.max_size = problem, variation, problem.max_size
        self._settings = problem.parameters.local_search
        slot_count = max(max_terms, self._settings.max_product_factors) + 1
        self._terms, self._best_terms = allocate_term_buffer(slot_count), allocate_term_buffer(slot_count)

    def mutate_terms(
        self,
        terms: TermList,
        grammar: str,
        max_terms: int,
        parsimony: float,
        tries: int,
        parent: Graph | None = None,
    ) -> TermList:
        """Edit `terms` to fit the objective's working targets around the predictions of `parent`."""
        panel, parameters = self._prepare_search(max_terms, parsimony, tries)
        targets = self._problem.objective.compute_working_targets(
            panel, lambda: parent.evaluate(panel.columns, panel.periods) if parent else 0.0
        )
        sample = self._build_sample(Panel(panel.columns, targets, panel.periods), grammar)
        return self._anneal_terms(terms, sample, parameters)

    def construct_greedily(self, grammar: str, max_terms: int, parsimony: float, tries: int) -> TermList:
        """Start from the columns most correlated with the targets, and accept only improving edits."""
        panel, parameters = self._prepare_search(max_terms, parsimony, tries)
        sample, settings = self._build_sample(panel, grammar), self._settings
        with np.errstate(all="ignore"):
            correlations = np.nan_to_num(
                abs(panel.columns @ sample.targets) / panel.columns.std(axis=1), posinf=0
            )
        column_count = min(
            max_terms, panel.row_count // settings.rows_per_greedy_column, settings.max_greedy_columns
        )
        column_indices = np.argsort(-correlations, kind="stable")[: max(1, column_count)].tolist()
        terms = list(map(make_variable, column_indices))
        return self._anneal_terms(terms, sample, parameters._replace(temperature=0.0))

    def construct_product(self, grammar: str, max_terms: int, tries: int) -> TermList:
        """Fit a product term, then add terms for its residual. Return no terms if no product is found."""
        panel, parameters = self._prepare_search(max_terms, np.inf, tries)
        parameters = parameters._replace(
            pole_penalty=0.0, leverage_penalty=0.0, tries=parameters.tries // _TOTAL_BUDGET_PARTS
        )
        product = self._fit_product(parameters)
        if product is None or product.depth > self._variation.workspace.primitives.max_depth:
            return []
        parameters = parameters._replace(parsimony=float(self._settings.product_parsimony), temperature=0.0)
        return self._anneal_terms([product], self._build_sample(panel, grammar), parameters)

    def _fit_product(self, parameters: AnnealingParameters) -> Expression | None:
        """Search for factors that explain the targets' magnitudes, then for one that explains their signs."""
        settings, rng = self._settings, self._variation.rng
        panel = select_large_targets(sample_rows(self._problem.panel, settings.product_sample_rows, rng), rng)
        if panel is None:
            return None
        parsimony = float(
            max(settings.min_factor_parsimony, panel.row_count / settings.rows_per_factor_parsimony)
        )
        parameters = parameters._replace(parsimony=parsimony, temperature=parsimony)
        log_panel = Panel.from_arrays(panel.columns, np.log(abs(panel.targets)))
        factors = self._anneal_terms(
            [],
            build_fit_sample(log_panel, is_logarithmic=True),
            parameters._replace(
                max_terms=settings.max_product_factors, tries=_FACTOR_BUDGET_PARTS * parameters.tries
            ),
        )
        if (product := build_product(factors, log_panel, self._variation.allowed)) is None:
            return None
        signs = np.nan_to_num(
            np.sign(panel.targets) * np.sign(evaluate_expressions([product], panel.columns)[0])
        )
        if abs(signs.mean()) >= settings.min_sign_agreement:
            return product
        sign_sample = build_fit_sample(Panel.from_arrays(panel.columns, signs))
        sign_factors = self._anneal_terms([], sign_sample, parameters._replace(max_terms=1))
        return apply_primitive("*", product, *sign_factors) if sign_factors else product

    def _prepare_search(
        self, max_terms: int, parsimony: float, tries: int
    ) -> tuple[Panel, AnnealingParameters]:
        """Sample rows and scale the parameters to the sample.

        A high `parsimony` admits only strong terms, which fewer rows detect, so more tries fit the budget.
        """
        panel, settings = self._problem.panel, self._settings
        max_rows = min(panel.row_count, MAX_SAMPLE_ROWS)
        requested_rows = int(panel.row_count * settings.subsampling_parsimony / max(parsimony, 1))
        row_count = min(max_rows, max(settings.min_sample_rows, requested_rows))
        if row_count < panel.row_count:
            parsimony = max(parsimony * row_count / panel.row_count, settings.min_subsample_parsimony)
        parameters = AnnealingParameters(
            tries=tries * (max_rows + _TRY_OVERHEAD_ROWS) // (row_count + _TRY_OVERHEAD_ROWS),
            parsimony=float(parsimony),
            temperature=settings.temperature * max(1.0, parsimony / 2),
            max_size=self.max_size,
            max_terms=min(max_terms, max(2, row_count // settings.min_rows_per_term)),
            pole_penalty=settings.pole_penalty,
            leverage_penalty=settings.leverage_penalty,
        )
        return sample_rows(panel, row_count, self._variation.rng), parameters

    def _build_sample(self, panel: Panel, grammar: str) -> FitSample:
        is_zscored = grammar == "frm" and panel.periods.has_labels
        return build_fit_sample(panel, self._problem.objective.is_ranking, is_zscored)

    def _anneal_terms(self, terms: TermList, sample: FitSample, parameters: AnnealingParameters) -> TermList:
        fit, best_terms = allocate_fit(sample, parameters.max_terms), self._best_terms
        best_terms.term_count[0] = 0
        anneal_terms(
            fit,
            fill_term_buffer(self._terms, terms[: parameters.max_terms]),
            parameters,
            self._settings,
            self._variation.workspace,
            self._variation.donors,
            allocate_optimizer_workspace(fit),
            best_terms,
        )
        return unpack_expressions(best_terms.programs[: best_terms.term_count[0]], best_terms.lengths)
