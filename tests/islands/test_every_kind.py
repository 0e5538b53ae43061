import pickle
from dataclasses import replace

import numpy as np
import pytest

from skerry.engine.errors import SkerryError
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.language.assignments import parse_statement
from skerry.engine.model.graph import Graph
from skerry.islands.migration import build_migrant, from_arrow, to_arrow
from skerry.islands.registry import ISLAND_KINDS
from skerry.islands.settings import ROW_WISE_KINDS

SINGLE_GRAMMAR_KINDS = ["reg", "mvl", "svm", "pgm", "frm"]


def get_emigrants(source, problem, count=2):
    return from_arrow(
        to_arrow([build_migrant(*elite, source, problem) for elite in source.get_elites(count)])
    )


@pytest.mark.parametrize("objective_name", ["mse", "mae", "arc"])
@pytest.mark.parametrize("kind", ROW_WISE_KINDS)
def test_best_loss_decreases_and_models_match_semantics(make_problem, make_island, kind, objective_name):
    problem = make_problem(objective_name)
    island = make_island(problem, kind)
    first = island.get_elites(1)[0][0].loss
    best = island.run_generations(25, 1.0)[:, 0]
    assert (np.diff(best) <= 0).all()
    assert best[-1] < first
    assert min(candidate.individual.loss for candidate in island.get_candidates()) == best[-1]
    for individual, semantics in island.get_elites(3):
        np.testing.assert_array_equal(
            individual.graph.evaluate(problem.panel.columns, problem.panel.periods), semantics
        )
        assert problem.objective.compute_losses(semantics[None])[0] == individual.loss
    np.testing.assert_array_equal(
        problem.objective.compute_losses(island.predict_generation_best(problem.panel)), best
    )


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        *((kind, {}) for kind in ISLAND_KINDS if kind != "factor"),
        ("hybrid", {"crossover": 1.0}),
        ("gsgp", {"tree_pool": 50}),
    ],
)
def test_snapshot_and_step_size_do_not_change_evolution(make_problem, make_island, kind, keys):
    problem = make_problem("arc")
    donor, original = make_island(problem, "mvl", index=1), make_island(problem, kind, **keys)
    donor.run_generations(2, 1.0)
    original.accept_migrants(get_emigrants(donor, problem))
    original.run_generations(6, 1.0)
    restored = make_island(problem, kind, pickle.loads(pickle.dumps(original.finish_epoch())), **keys)
    np.testing.assert_array_equal(
        original.run_generations(6, 1.0), np.vstack([restored.run_generations(n, 1.0) for n in (1, 0, 5)])
    )
    assert original.finish_epoch() == restored.finish_epoch()


@pytest.mark.parametrize("receiver", ROW_WISE_KINDS)
@pytest.mark.parametrize("sender", ["hybrid", "mvl", "svm", "pgm"])
def test_every_kind_accepts_migrants(make_problem, make_island, sender, receiver):
    problem = make_problem()
    source, target = make_island(problem, sender, index=1, population=24), make_island(problem, receiver)
    source.accept_migrants(
        get_emigrants(
            make_island(make_problem(formulas=(parse_statement("mvlregress(a*b, abs(c));", "abcd"),)), "mvl"),
            problem,
        )
    )
    source.run_generations(8, 1.0)
    before = target.get_elites(1)[0][0].loss
    assert any(target.accept_migrants(get_emigrants(source, problem)))
    assert target.get_elites(1)[0][0].loss <= before
    target.run_generations(2, 1.0)
    if receiver in SINGLE_GRAMMAR_KINDS:
        assert {individual.graph.grammar for individual, _ in target.get_elites(12)} == {receiver}


@pytest.mark.parametrize("receiver", ["gsgp", "mvl", "open"])
def test_receiver_reuses_migrant_semantics(make_problem, make_island, receiver, monkeypatch):
    problem = make_problem()
    source, target = make_island(problem, "mvl", index=1), make_island(problem, receiver)
    source.run_generations(5, 1.0)
    migrants = get_emigrants(source, problem)
    monkeypatch.setattr(
        "skerry.engine.evaluation.evaluator._evaluate_programs", lambda *_: pytest.fail("evaluated again")
    )
    monkeypatch.setattr(Graph, "evaluate", lambda *_: pytest.fail("evaluated again"))
    assert any(target.accept_migrants(migrants))


def test_arrow_buffer_holds_semantics_as_views(make_problem, make_island):
    problem = make_problem("arc")
    source = make_island(problem, "mvl")
    source.run_generations(3, 1.0)
    individual, semantics = source.get_elites(1)[0]
    buffer = to_arrow([build_migrant(individual, semantics, source, problem)])
    (migrant,) = from_arrow(buffer)
    assert migrant.individual == individual
    assert migrant.loss_parts.shape == (12,)
    np.testing.assert_array_equal(migrant.semantics, semantics)
    np.testing.assert_array_equal(
        migrant.term_semantics, evaluate_expressions(migrant.terms, problem.panel.columns)
    )
    assert buffer.address <= migrant.semantics.ctypes.data < buffer.address + buffer.size


@pytest.mark.parametrize("receiver", ["gsgp", "mvl"])
def test_accepted_migrant_count_is_bounded(make_problem, make_island, receiver):
    problem = make_problem()
    source = make_island(problem, "mvl", index=1, population=24)
    source.run_generations(2, 1.0)
    assert sum(make_island(problem, receiver).accept_migrants(get_emigrants(source, problem, 12))) == 3


@pytest.mark.parametrize("kind", ROW_WISE_KINDS)
def test_no_candidate_exceeds_max_size(make_problem, make_island, kind):
    island = make_island(make_problem(max_size=30), kind)
    island.run_generations(10, 1.0)
    assert 0 < max(candidate.individual.size for candidate in island.get_candidates()) <= 30


@pytest.mark.parametrize("kind", SINGLE_GRAMMAR_KINDS)
def test_operators_respect_primitives_depth_and_terms(make_problem, make_island, kind):
    keys = {"primitives": ["+", "*", "abs"], "max_depth": 3, "greed": 0.3, "crossover": 0.5}
    island = make_island(make_problem(), kind, **keys, max_terms=1 if kind == "reg" else 3)
    island.run_generations(12, 1.0)
    for member in island.finish_epoch().members:
        terms = member.individual.graph.terms
        used = {
            PRIMITIVES[code].name
            for term in terms
            for code, _ in term.iterate_tokens()
            if code < len(PRIMITIVES)
        }
        assert used <= {"+", "*", "abs"}
        assert len(terms) <= 3
        assert all(term.depth <= 3 for term in terms)


@pytest.mark.parametrize("operator", ["mutation", "crossover", "grow", "greed"])
def test_operator_rates_select_operator(make_problem, make_island, operator):
    rates = dict.fromkeys(["mutation", "crossover", "grow", "greed"], 0.0) | {operator: 1.0}
    island = make_island(make_problem(), "mvl", tries=1, **rates)
    island.run_generations(4, 1.0)
    provenances = [member.individual.origins for member in island.finish_epoch().members]
    offspring = [provenance for provenance in provenances if provenance.birth.generation]
    assert {provenance.birth.operator for provenance in offspring} == {operator}
    assert max(len(provenance.parents) for provenance in offspring) == {"mutation": 1, "crossover": 2}.get(
        operator, 0
    )


def test_duplicates_do_not_fill_population(make_problem, make_island):
    island = make_island(make_problem(), "reg")
    island.run_generations(30, 1.0)
    losses = [member.individual.loss for member in island.finish_epoch().members]
    assert len(set(np.round(losses, 11))) >= 10


def test_seed_formula_is_in_initial_population(make_problem, make_island):
    wff = parse_statement("mvlregress(a*b, abs(c));", "abcd")
    individual, _ = make_island(make_problem(formulas=(wff,)), "mvl").get_elites(1)[0]
    assert individual.origins.birth.operator == "seed"
    assert individual.graph.terms == wff.terms


def test_open_island_has_every_grammar(make_problem, make_island):
    members = make_island(make_problem(), "open").finish_epoch().members
    assert {member.individual.graph.grammar for member in members} == set(SINGLE_GRAMMAR_KINDS)


def test_invalid_lineage_snapshot_is_rejected(make_problem, make_island):
    snapshot = make_island(make_problem(), "gsgp").finish_epoch()
    with pytest.raises(SkerryError, match="lineage"):
        make_island(make_problem(), "gsgp", replace(snapshot, slots=(99,) * 12))
    with pytest.raises(SkerryError, match="lineage"):
        make_island(make_problem(), "gsgp", snapshot, max_depth=2)
