import pytest

from skerry.engine.language.assignments import parse_statement
from skerry.engine.panel.panel import Panel
from skerry.islands.problem import Problem, SearchParameters
from skerry.islands.registry import make_island_settings
from skerry.islands.syntactic.local_search.guided_mutation import GuidedMutator
from skerry.islands.syntactic.variation import VariationOperators


@pytest.fixture
def parse_term():
    """Return a parser of terms in the variables a, b, c and d."""
    return lambda text: parse_statement(text, "abcd").terms[0]


@pytest.fixture
def make_operators():
    """Return a factory of the unguided and the guided operators for a regression problem."""

    def create_operators(columns, targets, seed=1, **parameters):
        problem = Problem(Panel.from_arrays(columns, targets), SearchParameters(0, "mse", **parameters))
        variation = VariationOperators(problem, make_island_settings("mvl", max_depth=7))
        variation.start_generation(seed, [])
        return variation, GuidedMutator(problem, variation, 8)

    return create_operators
