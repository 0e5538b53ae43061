"""Unguided initialization, mutation and crossover of a WFF's term list. None of them reads the targets."""

from collections.abc import Sequence

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.expressions.expression import TOKEN, Expression
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.panel.panel import Panel
from skerry.islands.problem import Problem
from skerry.islands.settings import SyntacticSettings
from skerry.islands.syntactic.term_buffer import (
    MAX_TERM_LENGTH,
    allocate_term_buffer,
    fill_term_buffer,
    find_subtree_start,
)
from skerry.islands.syntactic.term_mutation import (
    create_mutation_workspace,
    create_primitive_set,
    propose_edit,
)

type TermList = Sequence[Expression]

_MAX_DONORS = 64
_MAX_EXTREMUM_COLUMNS = BLOCK_ROWS // 8


def _sample_probe_columns(panel: Panel) -> Floats:
    """Sample one block of rows that includes the minimum and maximum of each of the first columns."""
    rng = np.random.default_rng(0)
    extremum_rows = [
        (values == extremum).argmax()
        for values in panel.columns[:_MAX_EXTREMUM_COLUMNS]
        for extremum in (values.min(), values.max())
    ]
    random_rows = rng.choice(panel.row_count, min(panel.row_count, BLOCK_ROWS), replace=False)
    unique_rows = list(dict.fromkeys(np.r_[extremum_rows, random_rows].tolist()))
    return panel.columns.take(rng.permutation(unique_rows[:BLOCK_ROWS]), axis=1)


class VariationOperators:
    """The unguided operators, with the generators, donors and workspace that guided mutation shares."""

    def __init__(self, problem: Problem, settings: SyntacticSettings) -> None:
        self._max_depth, self._weights = settings.max_depth, problem.parameters.mutation_weights
        primitives = create_primitive_set(settings.primitives, settings.max_depth)
        self.workspace = create_mutation_workspace(
            primitives, self._weights, _sample_probe_columns(problem.panel)
        )
        self.allowed = frozenset(
            primitive.name
            for primitive, allowed in zip(PRIMITIVES, primitives.allowed, strict=True)
            if allowed
        )
        self._parent_buffer, self.donors = allocate_term_buffer(2), allocate_term_buffer(_MAX_DONORS + 1)
        self.rng = np.random.default_rng(0)

    def start_generation(self, seed: int, donors: TermList) -> None:
        """Reseed both generators with `seed`, and sample the `donors` whose subtrees edits can copy."""
        self.rng, self.workspace.rng[0] = np.random.default_rng(seed), seed
        donor_indices = self.rng.permutation(len(donors))[:_MAX_DONORS]
        fill_term_buffer(self.donors, [donors[index] for index in donor_indices])

    def grow_terms(self, max_terms: int) -> TermList:
        term_count = 1 + self.rng.integers(min(max_terms, self._weights.max_initial_terms))
        return [self._edit_term(None) for _ in range(term_count)]

    def mutate_terms(self, terms: TermList, max_terms: int) -> TermList:
        """Return a copy of `terms` with one term added, removed or edited."""
        child, index, draw = list(terms), int(self.rng.integers(len(terms))), self.rng.random()
        if draw < self._weights.add_term_probability and len(terms) < max_terms:
            child.append(self._edit_term(None))
        elif draw > 1 - self._weights.remove_term_probability and len(terms) > 1:
            del child[index]
        else:
            child[index] = self._edit_term(terms[index])
        return child

    def cross_over(self, first: TermList, second: TermList, max_terms: int) -> tuple[TermList, TermList]:
        """Return two children that partition the parents' unshared terms, or that exchange one subtree."""
        if max(len(first), len(second)) > 1 and self.rng.random() < self._weights.term_crossover_probability:
            shared = [term for term in first if term in second]
            unshared = [term for term in (*first, *second) if term not in shared]
            unshared = [unshared[index] for index in self.rng.permutation(len(unshared))]
            return (shared + unshared[::2])[:max_terms], (shared + unshared[1::2])[:max_terms]
        children = list(first), list(second)
        indices = [self.rng.integers(len(child)) for child in children]
        splits = [
            self._split_at_subtree(child[index]) for child, index in zip(children, indices, strict=True)
        ]
        for child, index, (prefix, _, suffix), (_, subtree, _) in zip(
            children, indices, splits, reversed(splits), strict=True
        ):
            term = Expression(prefix + subtree + suffix)
            if term.size <= MAX_TERM_LENGTH and term.depth <= max(self._max_depth, child[index].depth):
                child[index] = term
        return children

    def _edit_term(self, term: Expression | None) -> Expression:
        """Return a valid random edit of `term`, or a new term for `None`."""
        parent, length = fill_term_buffer(self._parent_buffer, [term] if term else []), 0
        while not length:
            length = propose_edit(self.workspace, parent, parent.term_count[0] - 1, self.donors)
        return Expression(self.workspace.out[:length].data)

    def _split_at_subtree(self, term: Expression) -> tuple[bytes, bytes, bytes]:
        """Return the tokens of `term` before, within and after a random subtree."""
        root = int(self.rng.integers(term.size))
        start, stop = find_subtree_start(term.program, root) * TOKEN.size, (root + 1) * TOKEN.size
        return term[:start], term[start:stop], term[stop:]
