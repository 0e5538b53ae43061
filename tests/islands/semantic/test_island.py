import tracemalloc

import numpy as np
import pytest
from scipy.special import expit

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.panel.panel import Panel
from skerry.islands.problem import Problem, SearchParameters
from skerry.islands.registry import create_island, make_island_settings
from skerry.islands.semantic.lineage import GSC, GSM, GSM_LS, RECORD_DTYPE, TREE
from skerry.islands.semantic.random_trees import create_tree_spec
from skerry.islands.semantic.reconstruction import build_terms

TREE_SPEC = create_tree_spec(["+", "-", "*", "/"], feature_count=4, max_depth=6)


def make_problem(objective_name="mse", row_count=240):
    rng = np.random.default_rng(5)
    columns = rng.normal(size=(4, row_count))
    targets = columns[0] * columns[1] + abs(columns[2]) + 0.2 * rng.normal(size=row_count)
    return Problem(Panel.from_arrays(columns, targets), SearchParameters(3, objective_name))


def make_island(problem, kind, population=12, **settings):
    return create_island(problem, make_island_settings(kind, population=population, **settings), 0, None)


def build_tree(seed, shape=2 * TREE_SPEC.max_depth):
    return build_terms(TREE_SPEC, np.array([(TREE, 0, -1, -1, seed, shape, 0, 0, 0, 0)], RECORD_DTYPE))[0]


def count_stored_records(island):
    return len(island.finish_epoch().records) // RECORD_DTYPE.itemsize


def test_random_trees_have_expected_depths_and_sizes():
    trees = [build_tree(seed) for seed in range(3000)]
    assert {tree.depth for tree in trees} == set(range(1, 7))
    assert np.mean([tree.size for tree in trees]) == pytest.approx(13, rel=0.05)  # Two nodes per level.
    assert build_tree(7, shape=2 * 4 + 1).size == 31  # A full binary tree of depth 4.


@pytest.mark.parametrize(("kind", "settings"), [("gsgp", {}), ("hybrid", {}), ("gsgp", {"crossover": 1.0})])
def test_semantics_match_reference_operators(kind, settings):
    problem = make_problem()
    island = make_island(problem, kind, **settings)
    island.run_generations(25, 1.0)
    snapshot, semantics = island.finish_epoch(), []

    def evaluate_tree(*arguments):
        return evaluate_expressions([build_tree(*arguments)], problem.panel.columns)[0]

    for record in np.frombuffer(snapshot.records, RECORD_DTYPE).view(np.recarray):
        if record.operator in (GSM, GSM_LS):
            block = expit(evaluate_tree(record.first_seed)) - expit(evaluate_tree(record.second_seed))
            semantics.append(
                record.intercept + record.parent_weight * semantics[record.parent] + record.step * block
            )
            assert (record.operator == GSM_LS) == (kind == "hybrid" and record.generation <= 20)
            assert record.operator == GSM_LS or 0 <= record.step < 1
        elif record.operator == GSC:
            gate = expit(evaluate_tree(record.first_seed))
            semantics.append(gate * semantics[record.parent] + (1 - gate) * semantics[record.mate])
        else:
            semantics.append(evaluate_tree(record.first_seed, record.second_seed))
    expected = min(np.mean((semantics[index] - problem.panel.targets) ** 2) for index in snapshot.slots)
    assert island.get_elites(1)[0][0].loss == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("row_count", [40, 700])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gsgp", {}),
        ("gsgp", {"tree_pool": 30}),
        ("gsgp", {"primitives": ["-", "max", "abs"]}),
        ("hybrid", {"crossover": 3.0, "tournament": 1}),
        ("slim", {}),
    ],
)
def test_reconstructed_graphs_reproduce_semantics(row_count, kind, settings):
    columns = np.random.default_rng(0).normal([[90], [-70], [0]], 5, (3, row_count))
    columns[0, 7] = 1  # Most trees saturate, many of them on all rows except this one.
    problem = Problem(Panel.from_arrays(columns, columns[2] / 5), SearchParameters(1, "mse"))
    island = make_island(problem, kind, **settings)
    for _ in range(8):
        island.run_generations(3, 1.0)
        elites = island.get_elites(12)
        assert elites
        for individual, semantics in elites:
            np.testing.assert_array_equal(
                individual.graph.evaluate(columns, problem.panel.periods), semantics
            )


@pytest.mark.parametrize("objective_name", ["mse", "mae"])
@pytest.mark.parametrize(("kind", "settings"), [("hybrid", {"crossover": 0.5}), ("gsgp", {}), ("slim", {})])
def test_kernel_losses_equal_objective_losses(objective_name, kind, settings):
    for row_count in (*range(3, 42), 100, 363, 2_999):
        problem = make_problem(objective_name, row_count)
        island = make_island(problem, kind, **settings)
        island.run_generations(3, 1.0)
        individuals, semantics = zip(*island.get_elites(12), strict=True)
        expected = problem.objective.compute_losses(np.array(semantics)).tolist()
        assert [individual.loss for individual in individuals] == expected


def test_offspring_reuse_parent_buffers():
    row_count, population_size = 20_000, 200
    problem = make_problem("mse", row_count)
    make_island(problem, "gsgp").run_generations(1, 1.0)  # Load the kernels before tracing.
    tracemalloc.start()
    island = make_island(problem, "gsgp", population=population_size)
    island.run_generations(3, 1.0)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 1 < allocated_bytes / (8 * row_count * population_size) < 1.1


def test_mutation_only_lineage_flattens_to_single_sum():
    problem = make_problem()
    island = make_island(problem, "hybrid")
    island.run_generations(40, 1.0)
    individual, semantics = island.get_elites(1)[0]
    graph = individual.graph.flatten_sums()
    assert [type(node) for node in graph.nodes] == [WeightedSumNode]
    np.testing.assert_allclose(
        graph.evaluate(problem.panel.columns, problem.panel.periods), semantics, atol=1e-9
    )


def test_crossover_lineage_grows_linearly_and_reproduces_semantics():
    problem = make_problem()
    island = make_island(problem, "gsgp", crossover=1.0, mutation=0.3)
    island.run_generations(300, 1.0)
    record_count = count_stored_records(island)
    individual, semantics = island.get_elites(1)[0]
    assert 100 < len(individual.graph.nodes) <= record_count <= 12 * 301
    np.testing.assert_array_equal(
        individual.graph.evaluate(problem.panel.columns, problem.panel.periods), semantics
    )


def test_snapshot_omits_unreferenced_records():
    island = make_island(make_problem(), "gsgp", population=50)
    island.run_generations(2000, 1.0)
    assert count_stored_records(island) < 2400


def test_slim_models_are_smaller_than_gsgp_models():
    sizes = {}
    for kind in ("slim", "gsgp"):
        island = make_island(make_problem(), kind, population=50)
        island.run_generations(300, 1.0)
        sizes[kind] = island.get_elites(1)[0][0].size
    assert sizes["slim"] < sizes["gsgp"] / 3
