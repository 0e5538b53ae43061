"""Conversion of a term list to a population member: simplification, fit, loss and provenance."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.simplification import simplify_expression
from skerry.engine.model.graph import Graph
from skerry.engine.model.provenance import Origin, Provenance
from skerry.engine.objectives.base import clip_residuals
from skerry.engine.objectives.regression import MseObjective
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.registry import GRAMMARS
from skerry.islands.individual import Candidate, Individual, Migrant
from skerry.islands.problem import Problem
from skerry.islands.settings import SyntacticSettings

_MAX_SVM_ROWS = 1500
_MAX_TERM_MAGNITUDE = 1e150
# Added to a loss before its logarithm is taken, so that size instead of rounding error ranks exact fits.
_LOSS_FLOOR_PER_EXACT_LOSS, _HUBER_FLOOR_PER_VARIANCE = 1e-12, 1e-22


class PopulationMember(NamedTuple):
    """An individual and its deviance, in chi-square units, which selection trades off against size."""

    individual: Individual
    deviance: float

    def compute_cost(self, parsimony: float) -> float:
        return self.deviance + parsimony * self.individual.size


class WffFitter:
    """Fits each distinct WFF once, and lists the valid ones in `candidates`, until `clear_cache`."""

    def __init__(self, problem: Problem, settings: SyntacticSettings, allowed: frozenset[str]) -> None:
        self._problem, self._allowed, panel = problem, allowed, problem.panel
        self._fit_context = FitContext(
            panel.targets,
            panel.periods,
            problem.objective.is_ranking,
            settings.c,
            settings.epsilon,
            _MAX_SVM_ROWS,
        )
        self.clear_cache()

    def clear_cache(self) -> None:
        self._cache: dict[tuple[str, frozenset[Expression]], PopulationMember | None] = {}
        self.candidates: list[Candidate] = []

    def set_targets(self, targets: Floats) -> None:
        """Fit subsequent coefficients to `targets`. Losses still refer to the problem's targets."""
        self._fit_context, self._cache = replace(self._fit_context, targets=targets), {}

    def fit_member(
        self, grammar: str, terms: Sequence[Expression], origin: Origin, parents: Sequence[Individual]
    ) -> PopulationMember | None:
        """Fit `terms`, truncated to the size limit. Return `None` if the WFF is invalid or still too large.

        Terms of `parents` keep their origins. The other terms are simplified and get `origin`.
        """
        inherited_origins = {
            term: term_origin
            for parent in parents
            for term, term_origin in zip(parent.graph.terms, parent.origins.terms, strict=True)
        }
        simplified = (
            term if term in inherited_origins else simplify_expression(term, self._allowed, True)
            for term in terms
        )
        unique_terms = list(dict.fromkeys(simplified))
        while unique_terms and sum(term.size + 1 for term in unique_terms) >= self._problem.max_size:
            unique_terms.pop()
        cache_key = grammar, frozenset(unique_terms)
        if unique_terms and cache_key not in self._cache:
            term_origins = tuple(inherited_origins.get(term, origin) for term in unique_terms)
            provenance = Provenance(origin, tuple(parent.origins.birth for parent in parents), term_origins)
            self._cache[cache_key] = self._fit_terms(grammar, unique_terms, provenance)
        return self._cache.get(cache_key)

    def _fit_terms(
        self, grammar: str, terms: list[Expression], provenance: Provenance
    ) -> PopulationMember | None:
        values = self._problem.term_cache.get_matrix(terms)
        if not -_MAX_TERM_MAGNITUDE < values.min() <= values.max() < _MAX_TERM_MAGNITUDE:
            return None
        with np.errstate(all="ignore"):
            graph = Graph((GRAMMARS[grammar].fit(terms, values, self._fit_context),))
            semantics = graph.root.combine_inputs(values, self._fit_context.periods)
            loss_parts = self._problem.objective.compute_loss_parts(semantics[None])[0]
        individual = Individual(graph, float(loss_parts.mean()), provenance)
        if individual.loss == math.inf or graph.size > self._problem.max_size:
            return None
        self.candidates.append(Candidate(individual, loss_parts))
        return self.make_member(individual, semantics)

    def make_member(self, individual: Individual, semantics: Floats) -> PopulationMember:
        """Attach the deviance. Rankings use the within-period Huber loss, which is less noisy than order."""
        objective, row_count = self._problem.objective, self._problem.panel.row_count
        if objective.is_ranking:
            errors = self._fit_context.groups.subtract_means(semantics) - self._fit_context.centered_targets
            clipped = clip_residuals(errors)
            loss = float(clipped @ (2 * errors - clipped)) / row_count
            loss += _HUBER_FLOOR_PER_VARIANCE * objective.target_std**2
            return PopulationMember(individual, MseObjective.compute_deviance(loss, row_count))
        loss = individual.loss + _LOSS_FLOOR_PER_EXACT_LOSS * objective.exact_loss
        return PopulationMember(individual, objective.compute_deviance(loss, row_count))

    def select_migrant_term(self, migrant: Migrant, recipient: Individual) -> Expression | None:
        """Return the term of `migrant` that explains most of the residual of `recipient` per unit of size."""
        groups = self._fit_context.groups
        residual = self._fit_context.centered_targets - groups.subtract_means(
            self.evaluate_graph(recipient.graph)
        )
        gains = {}
        for term, values in zip(migrant.terms, migrant.term_semantics, strict=True):
            if term not in recipient.graph.terms:
                centered = groups.subtract_means(values)
                if 0 < (squared_norm := centered @ centered) < math.inf:
                    gains[term] = (centered @ residual / math.sqrt(squared_norm)) ** 2 / (term.size + 1)
        return max(gains, key=gains.__getitem__, default=None)

    def evaluate_graph(self, graph: Graph) -> Floats:
        """Return the semantics of `graph` on the training rows, using the term cache for a WFF."""
        panel = self._problem.panel
        if graph.grammar is None:
            return graph.evaluate(panel.columns, panel.periods)
        return graph.root.combine_inputs(self._problem.term_cache.get_matrix(graph.terms), panel.periods)
