from dataclasses import dataclass

import numpy as np
import pytest

from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.search.hall_of_fame import HallOfFame, HallOfFameEntry
from skerry.coordinator.search.model_selection import ModelSelector, SelectionSettings
from skerry.coordinator.training_data import TrainingData
from skerry.islands.problem import SearchParameters


@dataclass(frozen=True)
class StubGraph:
    grammar: str | None


@dataclass(frozen=True)
class StubIndividual:
    size: int
    loss: float
    graph: StubGraph


def make_entry(size, loss, validation_parts, grammar="mvl"):
    individual = StubIndividual(size, loss, StubGraph(grammar))
    return HallOfFameEntry(individual, loss, np.resize(np.array(validation_parts, float), 20).tobytes())


def make_selector(**settings):
    rng = np.random.default_rng(0)
    training_data = TrainingData(from_arrays(rng.normal(size=(100, 6)), rng.normal(size=100)), np.arange(80))
    return ModelSelector(
        training_data, np.arange(80, 100), SearchParameters(0, "mse"), SelectionSettings(**settings)
    )


@pytest.mark.parametrize(("settings", "expected_size"), [({}, 5), ({"size_penalty": 0}, 50)])
def test_size_penalty_outweighs_small_improvement(settings, expected_size):
    hall_of_fame = HallOfFame((make_entry(5, 1.0, [1.0]), make_entry(50, 0.9, [0.95])))
    assert make_selector(**settings).select_champion(hall_of_fame).individual.size == expected_size


@pytest.mark.parametrize(
    ("formula_size", "ensemble_parts", "expected_size"),
    [(50, [0.8, 0.9], 900), (50, [0.1, 1.8], 50), (10, [0.8, 0.9], 10)],
    ids=["significant lead", "noisy lead", "readable formula"],
)
def test_ensemble_needs_significant_lead_over_large_formula(formula_size, ensemble_parts, expected_size):
    hall_of_fame = HallOfFame(
        (make_entry(formula_size, 1.0, [1.0]),), make_entry(900, 0.5, ensemble_parts, None)
    )
    assert make_selector().select_champion(hall_of_fame).individual.size == expected_size


@pytest.mark.parametrize(
    ("size", "loss", "grammar", "is_selected"),
    [
        (10, 0.8, "mvl", True),
        (10, 1.1, "mvl", False),
        (12, 0.98, "mvl", False),
        (13, 0.1, "mvl", False),
        (10, 0.1, None, False),
    ],
)
def test_refit_model_replaces_champion_only_if_better_for_its_size(size, loss, grammar, is_selected):
    refit_individual = StubIndividual(size, loss, StubGraph(grammar))
    selected = make_selector().select_refit_model(make_entry(10, 1.0, [1.0]), [refit_individual])
    assert (selected is refit_individual) == is_selected
