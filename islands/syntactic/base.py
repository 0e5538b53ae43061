"""The state and bookkeeping that all islands of WFFs share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.model.graph import Graph
from skerry.engine.model.provenance import Origin, Provenance
from skerry.engine.panel.panel import Panel
from skerry.engine.regressions.registry import GRAMMARS
from skerry.islands.individual import Individual, compute_size_penalty
from skerry.islands.problem import Problem
from skerry.islands.rng import derive_seed
from skerry.islands.settings import SyntacticSettings
from skerry.islands.syntactic.fitting import PopulationMember, WffFitter
from skerry.islands.syntactic.variation import TermList, VariationOperators


@dataclass(frozen=True)
class SyntacticSnapshot:
    """The population, and the individual with the lowest loss so far."""

    generation: int
    members: tuple[PopulationMember, ...]
    best_individual: Individual


class WffIsland(ABC):
    """A population of fitted WFFs. A subclass defines a generation, migration and the candidates.

    Without a `snapshot`, every member starts as the constant model. `origin_kind` labels provenance.
    """

    def __init__(
        self,
        problem: Problem,
        settings: SyntacticSettings,
        index: int,
        snapshot: SyntacticSnapshot | None,
        origin_kind: str,
    ) -> None:
        self._problem, self._settings, self._index, self._origin_kind = problem, settings, index, origin_kind
        self._variation = VariationOperators(problem, settings)
        self._fitter = WffFitter(problem, settings, self._variation.allowed)
        self._base_penalty = settings.parsimony * compute_size_penalty(len(problem.panel.columns))
        self._tries = settings.tries * _compute_tries_factor(problem)
        self._generation_best: list[Graph] = []
        if snapshot is None:
            constant = self._constant_member
            snapshot = SyntacticSnapshot(0, (constant,) * settings.population, constant.individual)
        self.generation, self._best_individual = snapshot.generation, snapshot.best_individual
        self._members = list(snapshot.members)

    @abstractmethod
    def _run_generation(self, work_share: float) -> None:
        """Update the members, with `work_share` times the island's tries."""

    def _start_generation(self, donors: TermList) -> None:
        """Seed the random stream of this generation. Mutation may copy subtrees from `donors`."""
        seed = derive_seed(self._problem.parameters.seed, self._index, self.generation)
        self._variation.start_generation(seed, donors)

    @cached_property
    def _constant_member(self) -> PopulationMember:
        """The model that predicts the mean target."""
        panel = self._problem.panel
        predictions = np.full((1, panel.row_count), panel.targets.mean())
        origins = Provenance(Origin(self._index, self._origin_kind, 0, "grow"), (), ())
        loss = float(self._problem.objective.compute_losses(predictions)[0])
        individual = Individual(Graph.from_constant(float(predictions[0, 0])), loss, origins)
        return self._fitter.make_member(individual, predictions[0])

    def _fit_member(
        self, grammar: str, terms: TermList, operator: str, parents: Sequence[Individual]
    ) -> PopulationMember | None:
        """Fit `terms` and update the best individual. Return None if the WFF is invalid or too large."""
        terms = terms[: self._get_max_terms(grammar)]
        member = self._fitter.fit_member(grammar, terms, self._make_origin(operator), parents)
        if member and member.individual.loss < self._best_individual.loss:
            self._best_individual = member.individual
        return member

    def _make_origin(self, operator: str) -> Origin:
        return Origin(self._index, self._origin_kind, self.generation, operator)

    def _get_max_terms(self, grammar: str) -> int:
        return min(self._settings.max_terms, GRAMMARS[grammar].max_terms or self._settings.max_terms)

    def run_generations(self, generation_count: int, work_share: float) -> Floats:
        history = np.empty((generation_count, 2))
        for row in history:
            self.generation += 1
            if work_share:
                self._run_generation(work_share)
            losses = sorted(member.individual.loss for member in self._members)
            row[:] = self._best_individual.loss, losses[len(losses) // 2]
            self._generation_best.append(self._best_individual.graph)
        return history

    def get_elites(self, count: int) -> list[tuple[Individual, Floats]]:
        by_loss = {member.individual.loss: member.individual for member in self._members}
        elites = [by_loss[loss] for loss in sorted(by_loss)[:count]]
        return [(elite, self._fitter.evaluate_graph(elite.graph)) for elite in elites]

    def evaluate_terms(self, terms: Sequence[Expression]) -> Sequence[Floats]:
        return [self._problem.term_cache.get(term) for term in terms]

    def predict_generation_best(self, panel: Panel) -> Floats:
        predictions = {
            graph: graph.evaluate(panel.columns, panel.periods) for graph in set(self._generation_best)
        }
        return np.array([predictions[graph] for graph in self._generation_best])

    def finish_epoch(self) -> SyntacticSnapshot:
        self._fitter.clear_cache()
        self._generation_best = []
        return SyntacticSnapshot(self.generation, tuple(self._members), self._best_individual)


def _compute_tries_factor(problem: Problem) -> float:
    """Return the factor of `tries`: few rows need few tries, and on many rows each try is slow."""
    tuning, row_count = problem.parameters.population, problem.panel.row_count
    large_factor: float = (2 * tuning.large_panel_rows / (row_count + tuning.large_panel_rows)) ** 0.5
    return max(tuning.min_tries_factor, min(row_count / tuning.small_panel_rows, large_factor))
