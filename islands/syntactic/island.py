"""An evolving population of WFFs. Its members have different size penalties, to cover the Pareto front."""

import math
from collections.abc import Sequence

import numpy as np

from skerry.engine.regressions.registry import GRAMMARS
from skerry.islands.individual import Candidate, Individual, Migrant, find_pareto_front
from skerry.islands.problem import Problem
from skerry.islands.protocol import MAX_MIGRANT_SHARE
from skerry.islands.settings import SyntacticSettings
from skerry.islands.syntactic.base import SyntacticSnapshot, WffIsland
from skerry.islands.syntactic.fitting import PopulationMember
from skerry.islands.syntactic.local_search.guided_mutation import GuidedMutator
from skerry.islands.syntactic.variation import TermList

_MAX_LINEAGE_TERMS = 8
_DUPLICATE_LOSS_TOLERANCE = 1e-12


class SyntacticIsland(WffIsland):
    """A population of the one grammar that `settings.kind` names, or of all grammars if that is `open`."""

    def __init__(
        self, problem: Problem, settings: SyntacticSettings, index: int, snapshot: SyntacticSnapshot | None
    ) -> None:
        super().__init__(problem, settings, index, snapshot, settings.kind)
        self._tuning = problem.parameters.population
        self._grammars = list(GRAMMARS) if settings.kind == "open" else [settings.kind]
        self._mutator = GuidedMutator(problem, self._variation, settings.max_terms)
        multipliers = self._tuning.penalty_multipliers
        self._penalties = [
            self._base_penalty * multipliers[slot % len(multipliers)] for slot in range(settings.population)
        ]
        self._immigrants: list[Individual] = []
        self._second_offspring: tuple[list[Individual], TermList] | None = None  # Of the last crossover.
        if snapshot is None:
            self._initialize_population()

    def _initialize_population(self) -> None:
        """Fit the user's formulas, then random WFFs. The constant model replaces an invalid one."""
        self._start_generation([])
        members = []
        for wff in self._problem.parameters.formulas:
            grammar = wff.grammar if wff.grammar in self._grammars else self._grammars[0]
            members.append(self._fit_member(grammar, wff.terms, "seed", []))
        for slot in range(len(members), self._settings.population):
            grammar = self._grammars[slot % len(self._grammars)]
            terms = self._variation.grow_terms(self._get_max_terms(grammar))
            members.append(self._fit_member(grammar, terms, "grow", []))
        self._members = [member or self._constant_member for member in members[: self._settings.population]]

    def accept_migrants(self, migrants: Sequence[Migrant]) -> list[bool]:
        """Try each migrant in the slot whose cost it lowers most, other than the best member's.

        Accepted or not, each is a crossover partner and a donor of subtrees during this epoch.
        """
        self._immigrants = [migrant.individual for migrant in migrants]
        max_accepted = max(1, int(MAX_MIGRANT_SHARE * len(self._members)))
        accepted: list[bool] = []
        for migrant in migrants:
            member = self._convert_migrant(migrant) if sum(accepted) < max_accepted else None
            accepted.append(
                member is not None and self._try_replace(self._select_migrant_slot(member), member)
            )
        return accepted

    def _convert_migrant(self, migrant: Migrant) -> PopulationMember | None:
        """Return `migrant` as a member of this island's grammar.

        That is the better of its refitted terms, and of the best member with its most useful term added.
        """
        for term, values in zip(migrant.terms, migrant.term_semantics, strict=True):
            self._problem.term_cache.put(term, values.copy())
        if (grammar := self._settings.kind) == "open":
            return self._fitter.make_member(migrant.individual, migrant.semantics)
        recipient = min(self._members, key=self._compute_base_cost).individual
        options = [self._fit_member(grammar, migrant.terms, "migration", [migrant.individual])]
        migrant_term = self._fitter.select_migrant_term(migrant, recipient)
        if migrant_term and len(recipient.graph.terms) < self._get_max_terms(grammar):
            terms = [*recipient.graph.terms, migrant_term]
            options.append(self._fit_member(grammar, terms, "migration", [recipient, migrant.individual]))
        return min(filter(None, options), key=self._compute_base_cost, default=None)

    def _select_migrant_slot(self, member: PopulationMember) -> int:
        slots: list[int] = np.argsort(
            [other.individual.loss for other in self._members], kind="stable"
        ).tolist()
        return max(slots[1:], key=lambda slot: self._compute_gain(slot, member))

    def _run_generation(self, work_share: float) -> None:
        self._start_generation(
            list(dict.fromkeys(term for mate in self._get_mating_pool() for term in _get_terms(mate)))
        )
        self._second_offspring = None
        names = self._settings.OPERATORS
        rates = np.array([getattr(self._settings, name) for name in names])
        operators = self._variation.rng.choice(names, len(self._members), p=rates / rates.sum())
        tries = max(1, round(self._tries * work_share))
        for slot, operator in enumerate(operators.tolist()):
            if member := self._create_offspring(slot, operator, tries):
                self._try_replace(slot, member)

    def _create_offspring(self, slot: int, operator: str, tries: int) -> PopulationMember | None:
        penalty = self._draw_penalty(slot)
        parent = self._select_parent(slot, penalty)
        grammar = self._select_grammar(parent, operator)
        if operator == "greed":
            return self._fit_member(grammar, self._construct_terms(grammar, penalty, tries), operator, [])
        max_terms = self._get_max_terms(grammar)
        is_guided = self._settings.tries > 1 and GRAMMARS[grammar].is_linear
        parents, terms = [parent], _get_terms(parent)[:max_terms]
        if operator == "grow" or not terms:
            parents, terms = [], self._variation.grow_terms(max_terms)
        elif operator == "crossover":
            parents, terms = self._cross_over(parent, terms, max_terms)
        elif not is_guided:
            terms = self._variation.mutate_terms(terms, max_terms)
        if is_guided:
            terms = self._mutator.mutate_terms(
                terms, grammar, max_terms, penalty, tries, parent.graph if parents else None
            )
        return self._fit_member(grammar, terms, operator, parents)

    def _draw_penalty(self, slot: int) -> float:
        rng, tuning = self._variation.rng, self._tuning
        if rng.random() >= tuning.high_penalty_probability:
            return self._penalties[slot]
        max_factor = max(self._problem.panel.row_count / tuning.high_penalty_rows, 1)
        return float(tuning.min_high_penalty * max_factor ** rng.random())

    def _select_parent(self, slot: int, penalty: float) -> Individual:
        """Return the winner of a tournament that includes the member in `slot`."""
        slots = (slot, *self._variation.rng.integers(len(self._members), size=self._settings.tournament - 1))
        competitors: list[PopulationMember] = [self._members[index] for index in slots]
        return min(competitors, key=lambda member: member.compute_cost(penalty)).individual

    def _select_grammar(self, parent: Individual, operator: str) -> str:
        rng, grammar = self._variation.rng, parent.graph.grammar or ""
        is_inherited = grammar in self._grammars and operator not in ("grow", "greed")
        if is_inherited and rng.random() >= self._tuning.grammar_change_probability:
            return grammar
        return self._grammars[int(rng.integers(len(self._grammars)))]

    def _construct_terms(self, grammar: str, penalty: float, tries: int) -> TermList:
        """Construct terms without a parent: a product, or else by greedy selection."""
        max_terms, tries = self._get_max_terms(grammar), max(tries, self._tuning.min_greedy_tries)
        uses_product = self._variation.rng.random() < self._tuning.product_probability
        product = self._mutator.construct_product(grammar, max_terms, tries) if uses_product else []
        return product or self._mutator.construct_greedily(grammar, max_terms, penalty, tries)

    def _cross_over(
        self, parent: Individual, terms: TermList, max_terms: int
    ) -> tuple[list[Individual], TermList]:
        """Return the parents and the terms of an offspring. Each crossover serves two calls."""
        if offspring := self._second_offspring:
            self._second_offspring = None
            return offspring
        mates = self._get_mating_pool()
        mate = mates[self._variation.rng.integers(len(mates))]
        first, second = self._variation.cross_over(terms, _get_terms(mate)[:max_terms] or terms, max_terms)
        self._second_offspring = [parent, mate], second
        return [parent, mate], first

    def _get_mating_pool(self) -> list[Individual]:
        return [*(member.individual for member in self._members), *self._immigrants]

    def _compute_base_cost(self, member: PopulationMember) -> float:
        return member.compute_cost(self._penalties[0])

    def _compute_gain(self, slot: int, member: PopulationMember) -> float:
        penalty = self._penalties[slot]
        return self._members[slot].compute_cost(penalty) - member.compute_cost(penalty)

    def _try_replace(self, slot: int, member: PopulationMember) -> bool:
        """Put `member` in `slot` if that lowers the cost, unless a member of equal loss is no larger."""
        individual = member.individual
        is_accepted = self._compute_gain(slot, member) > 0 and all(
            individual.size < other.individual.size
            for other in self._members
            if math.isclose(other.individual.loss, individual.loss, rel_tol=_DUPLICATE_LOSS_TOLERANCE)
        )
        if is_accepted:
            self._members[slot] = member
        return is_accepted

    def get_candidates(self) -> list[Candidate]:
        candidates = self._fitter.candidates
        sizes = [candidate.individual.size for candidate in candidates]
        losses = [candidate.individual.loss for candidate in candidates]
        return [candidates[index] for index in find_pareto_front(sizes, losses)]

    def finish_epoch(self) -> SyntacticSnapshot:
        self._immigrants = []
        return super().finish_epoch()


def _get_terms(individual: Individual) -> TermList:
    """Return the terms of a WFF, or the newest terms of a semantic lineage."""
    graph = individual.graph
    return graph.terms if graph.grammar else graph.terms[: -_MAX_LINEAGE_TERMS - 1 : -1]
