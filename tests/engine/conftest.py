import numpy as np
import pytest

from skerry.engine.expressions.expression import apply_primitive, make_constant, make_variable
from skerry.engine.expressions.primitives import PRIMITIVES


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def make_random_expression(rng):
    """Random expressions over three columns."""

    def build_expression(depth, excluded=()):
        if depth == 0 or rng.random() < 0.15:
            value = rng.choice([0, 1, -1, 2, 0.5, -3.25, rng.normal()])
            return make_variable(rng.integers(3)) if rng.random() < 0.7 else make_constant(value)
        primitives = [
            primitive
            for primitive in PRIMITIVES
            if primitive.name not in excluded and not primitive.is_partial
        ]
        primitive = primitives[rng.integers(len(primitives))]
        return apply_primitive(
            primitive.name, *(build_expression(depth - 1, excluded) for _ in range(primitive.arity))
        )

    return build_expression
