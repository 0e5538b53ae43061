"""The default archipelago's helpers on tables: the committee, and those that also learn from validation."""

import numpy as np
import pytest
import sympy

from skerry import Regressor, fit_wff, load
from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.config import AlgorithmConfig, validate_settings
from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.plan import make_plan


def bumps(rows, seed):
    """A smooth surface that no short formula describes."""
    X, centres = (
        np.random.default_rng(seed).uniform(-1, 1, (rows, 4)),
        np.random.default_rng(0).normal(size=(40, 4)),
    )
    heights = np.exp(-2 * ((X[:, None] - 0.6 * centres) ** 2).sum(axis=2))
    return X, heights @ np.resize([1, -1], 40)


X, Y = bumps(400, 1)
UNSEEN, TRUTH = bumps(2000, 2)


def evolve(y=Y, periods=None, pool=None, options=None, validation=0.2, seed=0, **keys):
    dataset = from_arrays(X, y, periods)
    split = split_rows(dataset, SplitSettings(test=0, validation=validation), 0)
    plan = make_plan(
        validate_settings(AlgorithmConfig, {"search": {"generations": 1} | keys}), dataset, split, seed
    )
    return run_search(plan, dataset, split, pool or InlinePool(), **options or {})


def error(model):
    return np.mean((model.predict(UNSEEN) - TRUTH) ** 2)


@pytest.fixture(scope="module")
def averaged():
    return evolve(generations=20)


@pytest.mark.parametrize(
    ("keys", "helpers"),
    [
        ({}, ("committee",)),
        ({"refit": True}, ("committee", "final committee")),
        ({"refit": True, "max_size": 50}, ()),
        ({"primitives": ["+", "*", "sin"]}, ()),
        ({"refit": True, "validation": 0}, ()),
        ({"refit": True, "periods": np.arange(400) // 20, "objective": "mse"}, ()),
    ],
)
def test_which_helpers_a_search_gets(keys, helpers):
    assert evolve(**keys).plan.auxiliary_kinds == helpers


def test_a_committee_wins_where_no_short_formula_fits_and_is_on_the_front(averaged):
    formula = averaged.selector.select_best_formula(averaged.state.hall_of_fame).individual
    assert averaged.champion is averaged.state.hall_of_fame.ensemble
    assert error(averaged.model) < 0.8 * error(averaged.training_data.build_model(formula.graph))
    assert averaged.front[-1].model == averaged.model


def test_a_committee_is_a_model_like_any_other(averaged, tmp_path):
    model, wanted = averaged.model, averaged.model.predict(X)
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json") == model
    exec(model.to_python(), module := {})
    np.testing.assert_allclose(
        module["predict"](dict(zip(model.column_names, X.T, strict=True))), wanted, atol=1e-8
    )
    np.testing.assert_allclose(fit_wff(str(model), X, Y).predict(X), wanted, atol=1e-8)
    row = {
        sympy.Symbol(name): sympy.Float(value) for name, value in zip(model.column_names, X[0], strict=True)
    }
    assert float(model.to_sympy().xreplace(row)) == pytest.approx(wanted[0], abs=1e-6)


def test_a_short_formula_with_noise_stays_short():
    y = X[:, 0] * X[:, 1] + np.random.default_rng(0).normal(0, 0.1, len(X))
    assert Regressor(generations=20, random_state=0).fit(X, y).model_.size <= 7


def test_final_helpers_pass_nothing_back_to_the_islands_or_the_hall():
    outcome = evolve(generations=15, refit=True)
    final = {index for index, island in enumerate(outcome.plan.islands) if island.kind.startswith("final")}
    notes = [entry.individual.origins for entry in outcome.state.hall_of_fame.members]
    assert outcome.state.refit_individuals
    assert not final & {origin.island for note in notes for origin in (note.birth, *note.terms)}
    assert not final & set(outcome.migrations.source)


@pytest.mark.parametrize("max_size", [None, 40])
def test_helpers_resume_exactly_and_on_any_workers(max_size):
    states, keys = [], {"generations": 14, "refit": True, "max_size": max_size}
    whole = evolve(**keys, options={"callback": lambda outcome: states.append(outcome.state)})
    with open_pool(2) as pool:
        others = [evolve(**keys, pool=pool), evolve(**keys, options={"resume": states[1]})]
    for other in others:
        assert other.model == whole.model
        assert other.history.equals(whole.history)
