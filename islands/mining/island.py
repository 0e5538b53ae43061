"""An island whose model is a weighted sum of ranked factors. Each generation adds or improves one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.expressions.expression import Expression, apply_primitive, split_root
from skerry.engine.factors.rank_codes import RANK_SCALE, Ranks, combine_ranks, quantize_ranks
from skerry.engine.model.graph import Graph
from skerry.engine.model.provenance import Origin, Provenance
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.panel.panel import Panel
from skerry.islands.individual import Candidate, Individual, Migrant
from skerry.islands.mining.grammar import FactorGrammar
from skerry.islands.mining.regression import RankRegression
from skerry.islands.mining.scoring import score_ranks
from skerry.islands.problem import Problem
from skerry.islands.rng import derive_seed
from skerry.islands.settings import FactorSettings

_MAX_ARCHIVED_POOLS = 16


@dataclass(frozen=True)
class FactorSnapshot:
    """`pool` has a term `rank(factor)` for each factor. `archive` has the pools before each restart."""

    generation: int
    pool: Individual
    archive: tuple[Individual, ...]


class _Member(NamedTuple):
    factor: Expression
    origin: Origin


class FactorIsland:
    """Screens candidates on a sample of the entities, and confirms the best few on all of them."""

    def __init__(
        self, problem: Problem, settings: FactorSettings, index: int, snapshot: FactorSnapshot | None
    ) -> None:
        self._problem, self._settings, self._index = problem, settings, index
        self._workspace, self._tuning = problem.mining_workspace, problem.parameters.mining
        history = self._history = self._workspace.history
        max_lookback = min(settings.max_lookback, int(history.shape[0] * self._tuning.max_lookback_fraction))
        self._grammar = FactorGrammar(
            history.column_names, history.searched_columns, settings.max_factor_size, max_lookback
        )
        self._regression = RankRegression(
            history.working_targets.to_numpy(),
            self._tuning.ridge,
            self._workspace.turnover_penalty,
            self._workspace.earlier_rows,
        )
        self._members: list[_Member] = []
        self._immigrant_factors: list[Expression] = []
        self.generation = snapshot.generation if snapshot else 0
        self._archive = snapshot.archive if snapshot else ()
        if snapshot:
            terms = snapshot.pool.graph.terms
            for term, origin, ranks in zip(
                terms, snapshot.pool.origins.terms, self.evaluate_terms(terms), strict=True
            ):
                self._add_member(_Member(_remove_rank(term), origin), ranks)
        self._update_pool()

    def evaluate_terms(self, terms: Sequence[Expression]) -> list[Ranks]:
        known = {
            member.factor: ranks for member, ranks in zip(self._members, self._regression.ranks, strict=True)
        }
        return [
            known[factor]
            if factor in known
            else self._quantize_grid(self._workspace.full_cache.compute_ranks(factor))
            for factor in map(_remove_rank, terms)
        ]

    def run_generations(self, generation_count: int, work_share: float) -> Floats:
        history = np.empty((generation_count, 2))
        for row in history:
            if self.generation and not self.generation % self._settings.restart_every:
                self._restart_pool()
            self.generation += 1
            if work_share:
                self._run_generation(max(1, round(self._settings.tries * work_share)))
            row[:] = self._pool.individual.loss
        return history

    def _restart_pool(self) -> None:
        """Archive the pool, and keep only a dominant member. Short searches overfit less than a long one."""
        self._archive = (*self._archive, self._pool.individual)[-_MAX_ARCHIVED_POOLS:]
        contributions = self._regression.compute_contributions()
        for index in np.flatnonzero(2 * contributions <= contributions.sum())[::-1].tolist():
            self._remove_member(index)
        self._update_pool()

    def _run_generation(self, try_count: int) -> None:
        factors, tuning, rng = [member.factor for member in self._members], self._tuning, self._grammar.rng
        seed = derive_seed(self._problem.parameters.seed, self._index, self.generation)
        self._grammar.start_generation(seed, [*factors, *self._immigrant_factors])
        is_refinement = bool(factors) and rng.random() < self._settings.mutation
        replaced_index = rng.randrange(len(factors)) if is_refinement else None
        residuals = self._compute_residual_grid(replaced_index)
        parent = None if replaced_index is None else factors[replaced_index]
        scores = self._screen_candidates(residuals, parent, try_count, np.random.default_rng(seed))
        finalists = sorted(scores.keys() - set(factors), key=lambda factor: (-scores[factor], factor))
        best_score, best = tuning.min_score, None
        if replaced_index is not None:
            best_score = self._score_member(
                factors[replaced_index], self._regression.ranks[replaced_index], residuals
            )
        candidates = finalists[: tuning.finalist_count]
        while candidates:  # The finalists, and then the pruned forms of each new best factor.
            previous_best = best
            for factor in candidates:
                grid = self._workspace.full_cache.compute_ranks(factor)
                if (score := self._score_grid(factor, grid, residuals)) > best_score:
                    best_score, best = score, (factor, self._quantize_grid(grid))
            is_improved = best is not previous_best
            candidates = self._grammar.list_pruned_factors(best[0]) if best and is_improved else []
        if best:
            origin = Origin(
                self._index, self._settings.kind, self.generation, "mutation" if parent else "grow"
            )
            self._try_add_member(_Member(best[0], origin), best[1], replaced_index)

    def _screen_candidates(
        self, residuals: Floats, parent: Expression | None, try_count: int, sampler: np.random.Generator
    ) -> dict[Expression, float]:
        """Return the scores, on a sample of the entities, of a short evolution from `parent` or from none."""
        entities, cache, grammar = (
            self._workspace.sample_entities(sampler),
            self._workspace.sample_cache,
            self._grammar,
        )
        cache.select_entities(entities)
        residuals, scores = residuals.take(entities, 1), dict[Expression, float]()
        seed_count = 1 if parent else max(1, round(try_count * self._tuning.random_fraction))
        for try_index in range(try_count):
            if try_index < seed_count or not scores:
                factor = parent or grammar.draw_factor()
            else:
                ranked = sorted(scores, key=scores.__getitem__, reverse=True)
                index = int(grammar.rng.expovariate(1 / self._tuning.mean_parent_rank))
                factor = grammar.mutate_factor(ranked[min(index, len(ranked) - 1)])
            if factor and factor not in scores:
                scores[factor] = self._score_grid(factor, cache.compute_ranks(factor), residuals)
        return scores

    def _compute_residual_grid(self, excluded_index: int | None = None) -> Floats:
        weights = self._regression.solve_weights(excluded_index)
        residuals = self._problem.panel.periods.subtract_means(self._regression.compute_residuals(weights))
        return self._history.scatter_scored_rows(residuals)

    def _score_grid(self, factor: Expression, grid: Floats, residuals: Floats) -> float:
        score = score_ranks(grid, residuals, self._history.holding_lag, self._workspace.turnover_penalty)
        return score / (1 + self._settings.parsimony * self._tuning.node_penalty * factor.size)

    def _score_member(self, factor: Expression, ranks: Ranks, residuals: Floats) -> float:
        return self._score_grid(
            factor, self._history.scatter_scored_rows(ranks / RANK_SCALE + 0.5, np.nan), residuals
        )

    def _quantize_grid(self, grid: Floats) -> Ranks:
        return quantize_ranks(grid, self._history.scored_cells.to_numpy())

    def _add_member(self, member: _Member, ranks: Ranks) -> None:
        self._members.append(member)
        self._regression.add_term(ranks)

    def _remove_member(self, index: int) -> None:
        del self._members[index]
        self._regression.remove_term(index)

    def _try_add_member(self, member: _Member, ranks: Ranks, replaced_index: int | None = None) -> bool:
        """Add `member` unless it is too correlated with another. A full pool drops its weakest member."""
        self._add_member(member, ranks)
        new_index = len(self._members) - 1
        if self._regression.compute_max_correlation(new_index, replaced_index) > self._tuning.max_correlation:
            self._remove_member(new_index)
            return False
        if replaced_index is not None:
            self._remove_member(replaced_index)
        elif len(self._members) > self._settings.population:
            self._remove_member(int(self._regression.compute_contributions().argmin()))
        self._update_pool()
        return self._members[-1] is member

    def _update_pool(self) -> None:
        self._pool = self._build_candidate(range(len(self._members)), self._regression.solve_weights())[0]

    def _build_candidate(self, indices: Sequence[int], weights: Floats) -> tuple[Candidate, Floats]:
        """Return the model of the members `indices` in the target's unit, and its semantics."""
        panel, members = self._problem.panel, [self._members[index] for index in indices]
        weights, mean = weights * self._workspace.target_scale, float(panel.targets.mean())
        semantics = mean + combine_ranks(
            weights, [self._regression.ranks[index] for index in indices], panel.row_count
        )
        node = WeightedSumNode(
            kind="mvl",
            inputs=tuple(apply_primitive("rank", member.factor) for member in members),
            weights=tuple((weights * RANK_SCALE).tolist()),
            intercept=mean - float(weights.sum()) * RANK_SCALE / 2,
        )
        term_origins = tuple(member.origin for member in members)
        birth = term_origins[-1] if members else Origin(self._index, self._settings.kind, 0, "grow")
        loss_parts = self._problem.objective.compute_loss_parts(semantics[None])[0]
        individual = Individual(Graph((node,)), float(loss_parts.mean()), Provenance(birth, (), term_origins))
        return Candidate(individual, loss_parts), semantics

    def accept_migrants(self, migrants: Sequence[Migrant]) -> list[bool]:
        """Add each migrant's factors that score well enough. All are donors of subtrees during this epoch."""
        self._immigrant_factors = [_remove_rank(term) for migrant in migrants for term in migrant.terms]
        return [any(list(self._try_add_migrant(migrant))) for migrant in migrants]

    def _try_add_migrant(self, migrant: Migrant) -> Iterator[bool]:
        origins = migrant.individual.origins.terms
        for term, origin, ranks in zip(migrant.terms, origins, migrant.term_semantics, strict=True):
            score = self._score_member(factor := _remove_rank(term), ranks, self._compute_residual_grid())
            yield score > self._tuning.min_migrant_score and self._try_add_member(
                _Member(factor, origin), ranks.copy()
            )

    def get_elites(self, count: int) -> list[tuple[Individual, Floats]]:
        """Return the factors that contribute most, each as a model of one term."""
        weights, order = (
            self._regression.solve_weights(),
            np.argsort(-self._regression.compute_contributions(), kind="stable"),
        )
        elites = (self._build_candidate([index], weights[[index]]) for index in order[:count].tolist())
        return [(candidate.individual, semantics) for candidate, semantics in elites]

    def get_candidates(self) -> list[Candidate]:
        return [self._pool]

    def predict_generation_best(self, panel: Panel) -> Floats:
        raise NotImplementedError("learning curves need a row-wise model")

    def finish_epoch(self) -> FactorSnapshot:
        self._immigrant_factors = []
        return FactorSnapshot(self.generation, self._pool.individual, self._archive)


def _remove_rank(term: Expression) -> Expression:
    return split_root(term)[1][0]
