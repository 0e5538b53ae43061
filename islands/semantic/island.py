"""The geometric semantic island. It stores semantics and lineage records instead of expression trees."""

from collections.abc import Sequence

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, allocate_aligned
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.periods import Periods
from skerry.islands.individual import Candidate, Individual, Migrant, find_pareto_front
from skerry.islands.problem import Problem
from skerry.islands.protocol import MAX_MIGRANT_SHARE
from skerry.islands.rng import create_rng_state, derive_seed
from skerry.islands.semantic.generation import (
    GenerationContext,
    Population,
    VariationParameters,
    allocate_buffer_pool,
    apply_elitism,
    run_generations,
)
from skerry.islands.semantic.lineage import (
    IMPORTED,
    RECORD_DTYPE,
    SemanticSnapshot,
    create_initial_records,
    load_records,
    select_ancestors,
)
from skerry.islands.semantic.operators import FitTarget, replay_records
from skerry.islands.semantic.random_trees import create_tree_spec
from skerry.islands.semantic.reconstruction import reconstruct_individual
from skerry.islands.semantic.tree_evaluation import create_tree_context
from skerry.islands.settings import SemanticSettings

_DEFAULT_PRIMITIVES = ("+", "-", "*", "/")
_REPLAY_BUFFER_FLOATS, _MIN_REPLAY_ROWS = 1 << 21, 64
_LOSS_BATCH_FLOATS = 1 << 18
_RESERVED_GENERATIONS = 25  # Minimum number of generations between two compactions of the lineage.
_STEP_PER_TARGET_STD = 0.5
_MAX_SLIM_CANDIDATES = 6


class SemanticIsland:
    """An island of kind `gsgp`, `hybrid` or `slim`."""

    def __init__(
        self, problem: Problem, settings: SemanticSettings, index: int, snapshot: SemanticSnapshot | None
    ) -> None:
        self._problem, self._index, self._kind = problem, index, settings.kind
        panel, objective, seed = problem.panel, problem.objective, problem.parameters.seed
        member_count, self._can_deflate = settings.population, settings.inflate < 1
        self._tree_spec = create_tree_spec(
            settings.primitives or _DEFAULT_PRIMITIVES, len(panel.columns), settings.max_depth
        )
        self._tree_context = create_tree_context(
            panel.columns, self._tree_spec, settings.tree_pool, derive_seed(seed, index, -1)
        )
        max_step = _STEP_PER_TARGET_STD * objective.target_std if settings.step == "data" else settings.step
        self._parameters = VariationParameters(
            tournament_size=settings.tournament,
            crossover_probability=settings.crossover / (settings.crossover + settings.mutation),
            inflate_probability=float(settings.inflate),
            max_step=float(max_step),
            local_search_generations=settings.local_search_generations,
            max_size=float(problem.max_size),
            seed=derive_seed(seed, index, -2),
        )
        self._buffer_pool = allocate_buffer_pool(member_count, panel.row_count, settings.crossover > 0)
        self._population, self._offspring = (
            Population(np.arange(member_count), np.arange(member_count), np.empty(member_count))
            for _ in range(2)
        )
        self._best_record_indices: list[int] = []  # One for each generation of the current epoch.
        if snapshot is None:
            self.generation, self._imported = 0, list[Individual]()
            self._records = create_initial_records(member_count, settings.max_depth, derive_seed(seed, index))
        else:
            self.generation, self._imported = snapshot.generation, list(snapshot.imported_individuals)
            self._records = load_records(snapshot, settings.max_depth)
            self._population.record_indices[:] = snapshot.slots
        self._record_count = len(self._records)
        self._replay_lineage(
            self._records, self._population.record_indices, panel, self._buffer_pool.semantics[:member_count]
        )
        self._update_losses(self._population)
        groups = panel.periods if objective.is_ranking else Periods.from_labels(None, panel.row_count)
        target = FitTarget(panel.targets, objective.error_kind == "squared", groups.bounds)
        # Only deflation re-evaluates a chain from its first record, which may be an imported individual.
        imported_semantics = _evaluate_individuals(self._imported if self._can_deflate else [], panel)
        self._context = GenerationContext(target, imported_semantics, create_rng_state())

    def accept_migrants(self, migrants: Sequence[Migrant]) -> list[bool]:
        """Replace the worst members, but never the best one, with migrants that have a lower, new loss."""
        if not migrants:
            return []
        losses = self._population.losses
        max_count = max(1, int(MAX_MIGRANT_SHARE * len(losses)))
        replaceable = np.argsort(losses, kind="stable")[:0:-1][:max_count].tolist()
        accepted = []
        for migrant in migrants:
            loss = migrant.individual.loss
            accepted.append(bool(replaceable and loss < losses[replaceable[0]] and loss not in losses))
            if accepted[-1]:
                self._replace_member(replaceable.pop(0), migrant)
        return accepted

    def _replace_member(self, member_index: int, migrant: Migrant) -> None:
        self._reserve_records(1)
        individual, (record_indices, buffer_rows, losses) = migrant.individual, self._population
        record = IMPORTED, self.generation, -1, -1, len(self._imported), 0, 0, 1, 0, individual.size
        self._records[self._record_count] = record
        record_indices[member_index], losses[member_index] = self._record_count, individual.loss
        self._record_count += 1
        self._buffer_pool.semantics[buffer_rows[member_index], : len(migrant.semantics)] = migrant.semantics
        self._imported.append(individual)
        if self._can_deflate:
            imported_semantics = np.vstack([self._context.imported_semantics, migrant.semantics])
            self._context = self._context._replace(imported_semantics=imported_semantics)

    def run_generations(self, generation_count: int, work_share: float) -> Floats:
        member_count, is_ranking = len(self._population.losses), self._problem.objective.is_ranking
        losses = np.empty((generation_count, member_count))
        best_indices = np.empty(generation_count, np.int64)
        start, reserved_count = 0, _RESERVED_GENERATIONS * member_count
        while start < generation_count:
            self._reserve_records(reserved_count)
            counters = np.array([self.generation, self._record_count])
            parents, offspring = self._population, self._offspring
            # The kernel cannot compute a ranking loss, so it then returns after each generation.
            completed_count = run_generations(
                self._tree_context,
                self._parameters,
                self._context,
                self._records,
                counters,
                self._buffer_pool,
                parents,
                offspring,
                losses[:0] if is_ranking else losses[start:],
                best_indices[start : start + 1] if is_ranking else best_indices[start:],
            )
            if is_ranking and completed_count:
                self._update_losses(offspring)
                best_indices[start] = apply_elitism(parents, offspring, losses[start])
            self.generation, self._record_count = counters.tolist()
            if completed_count % 2:
                self._population, self._offspring = offspring, parents
            self._best_record_indices += best_indices[start : start + completed_count].tolist()
            start += completed_count
            if not completed_count:
                reserved_count *= 2
        losses.sort()
        return losses[:, [0, member_count // 2]]

    def get_elites(self, count: int) -> list[tuple[Individual, Floats]]:
        losses, member_indices = np.unique(self._population.losses, return_index=True)
        return [self._reconstruct_member(index) for index in member_indices[losses < np.inf][:count]]

    def evaluate_terms(self, terms: Sequence[Expression]) -> Sequence[Floats]:
        return list(evaluate_expressions(terms, self._problem.panel.columns))

    def get_candidates(self) -> list[Candidate]:
        """Return the best member; for SLIM, evenly spaced members of the Pareto front."""
        sizes = self._records["size"][self._population.record_indices]
        front = find_pareto_front(sizes, self._population.losses)[::-1]
        stride = -(-len(front) // _MAX_SLIM_CANDIDATES) or 1
        selected = front[::stride] if self._can_deflate else front[:1]
        return [
            Candidate(individual, self._problem.objective.compute_loss_parts(semantics[None])[0])
            for individual, semantics in map(self._reconstruct_member, selected)
        ]

    def predict_generation_best(self, panel: Panel) -> Floats:
        heads = np.array(self._best_record_indices, np.int64)
        predictions = np.empty((len(heads), panel.row_count))
        self._replay_lineage(
            *select_ancestors(self._records[: self._record_count], heads), panel, predictions
        )
        return predictions

    def finish_epoch(self) -> SemanticSnapshot:
        self._best_record_indices.clear()
        records = self._compact_lineage()
        if self._imported:
            is_imported, import_indices = records["operator"] == IMPORTED, records["first_seed"]
            referenced, import_indices[is_imported] = np.unique(
                import_indices[is_imported], return_inverse=True
            )
            self._imported = [self._imported[index] for index in referenced]
            if self._can_deflate:
                imported_semantics = self._context.imported_semantics[referenced]
                self._context = self._context._replace(imported_semantics=imported_semantics)
        record_indices = tuple(self._population.record_indices.tolist())
        return SemanticSnapshot(self.generation, records.tobytes(), record_indices, tuple(self._imported))

    def _reconstruct_member(self, member_index: int) -> tuple[Individual, Floats]:
        record_indices, buffer_rows, losses = self._population
        individual = reconstruct_individual(
            self._records[: self._record_count],
            record_indices[member_index],
            float(losses[member_index]),
            self._imported,
            self._tree_spec,
            (self._index, self._kind),
        )
        semantics = self._buffer_pool.semantics[buffer_rows[member_index], : self._problem.panel.row_count]
        return individual, semantics

    def _replay_lineage(self, records: Array, heads: Ints, panel: Panel, out: Floats) -> None:
        """Write the semantics of `records[heads]` on `panel` to `out`, in chunks of rows."""
        imported_semantics = _evaluate_individuals(self._imported, panel)
        chunk_size = max(_MIN_REPLAY_ROWS, _REPLAY_BUFFER_FLOATS // max(len(records), 1))
        semantics = allocate_aligned(len(records), min(chunk_size, panel.row_count))
        for start in range(0, panel.row_count, chunk_size):
            rows = slice(start, min(start + chunk_size, panel.row_count))
            tree_context = create_tree_context(panel.columns[:, rows], self._tree_spec)
            target = FitTarget(panel.targets[rows], False, panel.periods.bounds[:0])
            replay_records(tree_context, records, imported_semantics[:, rows].copy(), target, semantics)
            out[:, rows] = semantics[heads, : tree_context.row_count]

    def _update_losses(self, population: Population) -> None:
        batch_size = max(1, _LOSS_BATCH_FLOATS // self._problem.panel.row_count)
        semantics = self._buffer_pool.semantics[: population.buffer_rows.max() + 1]
        losses = [
            self._problem.objective.compute_losses(semantics[start : start + batch_size])
            for start in range(0, len(semantics), batch_size)
        ]
        population.losses[:] = np.concatenate(losses)[population.buffer_rows]
        population.losses[self._records["size"][population.record_indices] > self._parameters.max_size] = (
            np.inf
        )

    def _compact_lineage(self) -> Array:
        """Retain and return the ancestors of the population and of this epoch's best members."""
        record_indices = self._population.record_indices
        heads = np.concatenate([record_indices, np.array(self._best_record_indices, np.int64)])
        records, heads = select_ancestors(self._records[: self._record_count], heads)
        record_indices[:] = heads[: len(record_indices)]
        self._best_record_indices = heads[len(record_indices) :].tolist()
        self._record_count = len(records)
        self._records[: self._record_count] = records
        return self._records[: self._record_count]

    def _reserve_records(self, count: int) -> None:
        """Ensure capacity for `count` more records, by compaction and then by reallocation."""
        if self._record_count + count > len(self._records):
            retained = self._compact_lineage()
            if 2 * len(retained) + count > len(self._records):
                self._records = np.empty(3 * len(retained) + 2 * count, RECORD_DTYPE)
                self._records[: len(retained)] = retained


def _evaluate_individuals(individuals: Sequence[Individual], panel: Panel) -> Floats:
    semantics = [individual.graph.evaluate(panel.columns, panel.periods) for individual in individuals]
    return np.reshape(semantics, (len(individuals), panel.row_count))
