"""An ensemble of formulas, trained by negative correlation learning."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skerry.engine.arrays import Floats, as_readonly
from skerry.engine.expressions.expression import Expression, apply_primitive, combine_pairwise, make_constant
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import MIN_MARGIN
from skerry.engine.model.provenance import Provenance
from skerry.engine.nodes import WeightedSumNode
from skerry.islands.individual import Candidate, Individual, Migrant
from skerry.islands.problem import Problem
from skerry.islands.settings import SyntacticSettings
from skerry.islands.syntactic.base import SyntacticSnapshot, WffIsland
from skerry.islands.syntactic.local_search.guided_mutation import GuidedMutator

ENSEMBLE_PRIMITIVES = frozenset(("+", "*", "min", "max"))
"""The primitives that combine the members into one model."""
_GRAMMAR = "mvl"


class EnsembleIsland(WffIsland):
    """Updates its members in rotation. Its only candidate is the mean of their clipped predictions.

    Shared subtrees would correlate the members' errors, so there are no migrants, crossover or donors.
    """

    def __init__(
        self, problem: Problem, settings: SyntacticSettings, index: int, snapshot: SyntacticSnapshot | None
    ) -> None:
        super().__init__(problem, settings, index, snapshot, _GRAMMAR)
        self._tuning = problem.parameters.ensemble

    def accept_migrants(self, migrants: Sequence[Migrant]) -> list[bool]:
        return [False] * len(migrants)

    def _run_generation(self, work_share: float) -> None:
        self._start_generation([])
        predictions, max_terms = self._predict_members(), self._settings.max_terms
        update_count = self._tuning.updates_per_generation
        tries = math.ceil(self._tries * work_share / update_count)
        for update in range(update_count * (self.generation - 1), update_count * self.generation):
            slot = update % len(self._members)
            targets = self._compute_member_targets(
                [values for other, values in predictions.items() if other != slot]
            )
            member_problem = Problem(replace(self._problem.panel, targets=targets), self._problem.parameters)
            mutator = GuidedMutator(member_problem, self._variation, max_terms)
            mutator.max_size, parent = self._tuning.max_member_size, self._members[slot].individual
            terms = mutator.mutate_terms(
                parent.graph.terms, _GRAMMAR, max_terms, self._base_penalty, tries, parent.graph
            )
            self._fitter.set_targets(targets)
            if member := self._fit_member(_GRAMMAR, terms, "mutation", [parent]):
                self._members[slot] = member
                predictions[slot] = self._fitter.evaluate_graph(member.individual.graph)

    def _predict_members(self) -> dict[int, Floats]:
        """Return the predictions of each member that is not constant, by slot."""
        panel, graphs = self._problem.panel, (member.individual.graph for member in self._members)
        return {
            slot: graph.evaluate(panel.columns, panel.periods)
            for slot, graph in enumerate(graphs)
            if graph.terms
        }

    def _compute_member_targets(self, other_predictions: list[Floats]) -> Floats:
        """Return the targets plus a multiple, the gain, of the error of the mean of `other_predictions`.

        At gain 0 the members are independent, and their mean only lowers variance. At one less than their
        number they act as one large formula, which overfits. More rows and less noise allow a higher gain.
        """
        targets, tuning = self._problem.panel.targets, self._tuning
        if not other_predictions or not (variance := targets.var()):
            return targets
        errors = targets - np.mean(other_predictions, axis=0)
        r_squared = max(0.0, 1 - float(errors @ errors / len(targets) / variance))
        gain = min(math.sqrt(len(targets)) / tuning.error_gain_divisor, tuning.max_error_gain) * r_squared**2
        return as_readonly(targets + gain * len(other_predictions) / (len(self._members) - 1) * errors)

    def get_candidates(self) -> list[Candidate]:
        predictions = self._predict_members() if self._fitter.candidates else {}
        expressions = tuple(
            dict.fromkeys(
                self._build_clipped_expression(self._members[slot].individual.graph, values)
                for slot, values in predictions.items()
            )
        )
        if (member_count := len(expressions)) < 2:
            return []
        panel, origin = self._problem.panel, self._make_origin("committee")
        graph = Graph((WeightedSumNode(inputs=expressions, weights=(1 / member_count,) * member_count),))
        (loss_parts,) = self._problem.objective.compute_loss_parts(
            graph.evaluate(panel.columns, panel.periods)[None]
        )
        origins = Provenance(origin, (), (origin,) * member_count)
        return [Candidate(Individual(graph, float(loss_parts.mean()), origins), loss_parts)]

    def _build_clipped_expression(self, graph: Graph, predictions: Floats) -> Expression:
        """Return `graph` as one expression, clipped to the range of its `predictions` and of the targets."""
        root, targets = graph.root, self._problem.panel.targets
        assert isinstance(root, WeightedSumNode)
        products = (
            apply_primitive("*", make_constant(weight), term)
            for weight, term in zip(root.weights, graph.terms, strict=True)
        )
        margin = MIN_MARGIN * (targets.max() - targets.min())
        lower = make_constant(min(targets.min() - margin, predictions.min()))
        upper = make_constant(max(targets.max() + margin, predictions.max()))
        weighted_sum = combine_pairwise("+", [make_constant(root.intercept), *products])
        return apply_primitive("min", apply_primitive("max", weighted_sum, lower), upper)
