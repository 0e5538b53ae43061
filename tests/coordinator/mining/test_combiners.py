import numpy as np
import pytest

from skerry.coordinator.mining.nonlinear import NONLINEAR_COMBINERS
from skerry.engine.expressions.expression import apply_primitive, make_variable
from skerry.engine.factors.rank_codes import RANK_SCALE
from skerry.engine.panel.periods import Periods


@pytest.mark.parametrize("name", NONLINEAR_COMBINERS)
def test_combiner_finds_an_interaction_and_its_node_gives_the_same_values(name):
    rng = np.random.default_rng(0)
    ranks = rng.integers(-127, 128, (4, 40_000)).astype(np.int8)
    values = ranks / RANK_SCALE
    terms, signal = (
        [apply_primitive("rank", make_variable(index)) for index in range(4)],
        values[0] * values[1],
    )
    node, fitted = NONLINEAR_COMBINERS[name](terms, ranks, (signal + 0.3 * rng.normal(size=40_000))[:30_000])
    assert np.corrcoef(fitted[30_000:], signal[30_000:])[0, 1] > 0.8
    inputs = values[[terms.index(term) for term in node.inputs]] + 0.5
    np.testing.assert_allclose(
        node.combine_inputs(inputs, Periods.from_labels(None, 40_000)), fitted, atol=1e-12
    )
