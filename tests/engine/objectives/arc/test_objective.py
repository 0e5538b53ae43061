import math

import numpy as np
import pandas as pd
import pytest

from skerry import SkerryError, arc_fitness
from skerry.engine.objectives.registry import OBJECTIVES
from skerry.engine.panel.panel import Panel


def compute_reference_order(predictions, targets):
    if targets.min() == targets.max():
        return 0.5
    _, tie_indices, counts = np.unique(predictions, return_inverse=True, return_counts=True)
    tie_averaged = (np.bincount(tie_indices, targets) / counts)[np.sort(tie_indices)]
    ascending, values = np.sort(targets), []
    for fraction in range(1, 11):
        k = math.ceil(fraction * len(targets) / 20)
        best, worst, top, bottom = (
            part.mean() for part in (ascending[-k:], ascending[:k], tie_averaged[-k:], tie_averaged[:k])
        )
        values += [(top - worst) / (best - worst), (best - bottom) / (best - worst)]
    return np.mean(values)


def make_predictions(rng, row_count):
    noise = rng.normal(size=row_count)
    return np.array(
        [
            noise,
            noise.round(),
            noise > 0,
            np.maximum(noise, 1),
            np.where(noise > 0, 1 + noise * 1e-4, 0),
            1e9 + noise,
            np.sign(noise) + rng.integers(5, size=row_count) * 2.0**-52,
            np.sign(noise) + rng.normal(size=row_count) * 1e-9,
            noise * 1e-200,
            noise * 1e100,
            noise * 10.0 ** rng.integers(-60, 60, row_count),
            noise.round() * 0.0,
            np.exp(20 * noise),
            noise.round(1) * 5e-323,
            np.arange(row_count) == row_count // 3,
        ]
    )


@pytest.mark.parametrize(
    "sizes",
    [
        [1],
        [2],
        [3],
        list(range(1, 70)),
        [1, 2, 1, 1, 2],
        [255, 256, 257, 511, 512, 513, 899, 900, 901] * 2,
        [500, 30, 500, 1, 129, 30],
        [60] * 7 + [33],
        [40, 1000, 300],
        [30, 7, 50, 1] * 19,
        [70_000],
    ],
    ids=lambda sizes: str(sizes[:3]),
)
@pytest.mark.parametrize("has_tied_targets", [False, True])
def test_fitness_matches_definition_in_any_row_order(rng, sizes, has_tied_targets):
    periods = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    targets, predictions = rng.normal(size=len(periods)), make_predictions(rng, len(periods))
    targets = targets.round() if has_tied_targets else targets
    actual = arc_fitness(predictions, targets, periods)
    groups = [periods == index for index in range(len(sizes))]
    order = np.array(
        [
            [compute_reference_order(candidate[rows], targets[rows]) for rows in groups]
            for candidate in predictions
        ]
    )
    mse = np.array(
        [[np.mean((candidate[rows] - targets[rows]) ** 2) for rows in groups] for candidate in predictions]
    )
    np.testing.assert_allclose(actual.order, order, atol=1e-11)
    np.testing.assert_allclose(actual.mse, mse, rtol=1e-11)
    if targets.std():
        score = 0.9 * order + 0.1 / (1 + np.sqrt(mse) / targets.std())
        np.testing.assert_allclose(actual.score, score, atol=1e-11)


@pytest.mark.parametrize("period_count", [1, 5])
@pytest.mark.parametrize("row_count", [5, 100, 1000])
def test_order_survives_overflowing_differences(rng, row_count, period_count):
    targets = rng.normal(size=row_count)
    predictions = rng.uniform(-1, 1, (20, row_count)) * np.finfo(float).max
    expected = [compute_reference_order(candidate, targets) for candidate in predictions]
    actual = arc_fitness(
        np.tile(predictions, period_count),
        np.tile(targets, period_count),
        np.arange(period_count).repeat(row_count),
    )
    np.testing.assert_allclose(actual.order[:, -1], expected, atol=1e-11)


def test_arc_manual_example():
    fitness = arc_fitness([-2.3, -7.6, 1.9, 4.9], [-1.2, -6.1, 2.4, 5.8])
    assert (fitness.order.tolist(), fitness.mse.tolist()) == ([1.0], [pytest.approx(1.13)])


@pytest.mark.parametrize("row_count", [101, 1001, 300_001])
def test_ties_make_order_independent_of_row_order(rng, row_count):
    targets = np.sort(rng.normal(size=row_count))
    assert arc_fitness([targets, np.ones(row_count), -targets], targets).order.ravel().tolist() == [1, 0.5, 0]
    halves, shuffle = np.arange(row_count) > row_count // 2, rng.permutation(row_count)
    order = arc_fitness(halves, targets).order
    assert order < 0.9
    assert order == pytest.approx(arc_fitness(halves[shuffle], targets[shuffle]).order, abs=1e-12)


def test_many_periods_do_not_underflow(rng):
    targets = rng.normal(size=50_000)
    fitness = arc_fitness(rng.normal(size=50_000), targets, np.arange(50_000) // 10)
    assert np.prod(fitness.score) == 0
    assert fitness.log_product == pytest.approx(np.log(fitness.score).sum())
    assert 0.4 < fitness.geometric_mean < 0.5


@pytest.mark.parametrize(
    "labels", [[7, 3], ["b", "a"], pd.to_datetime(["2024-02-01", "2024-01-01"], utc=True)]
)
def test_periods_are_sorted_by_label(labels):
    assert arc_fitness([1, 2, 2, 1], [1, 2, 1, 2], pd.Series(labels).repeat(2)).order.tolist() == [0, 1]


@pytest.mark.parametrize("period_count", [1, 7])
@pytest.mark.parametrize("row_count", [30, 1000])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf])
def test_any_fraction_of_non_finite_rows_gives_infinite_loss(rng, row_count, invalid_value, period_count):
    predictions = np.where(
        rng.random(row_count) <= np.linspace(0.3, 1, 8)[:, None], invalid_value, rng.normal(size=row_count)
    )
    panel = Panel.from_arrays(
        np.zeros((1, row_count)), rng.normal(size=row_count), np.arange(row_count) * period_count // row_count
    )
    assert OBJECTIVES["arc"](panel).compute_losses(predictions).tolist() == [np.inf] * 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, 2, 3]), "same rows"),
        (([], []), "at least one"),
        ((["a", "b"], [1, 2]), "must be numbers"),
        (([1, np.nan], [1, 2]), "estimates must be finite"),
        (([1, 2], [1, np.nan]), "scores must be finite"),
        (([1, 2], [1, 2], [1]), "periods has the shape"),
        (([1, 2], [1, 2], [1, np.nan]), "no period"),
        (([1, 2], [1, 2], ["a", None]), "no period"),
        (([1, 2], [1, 2], ["a", pd.NA]), "no period"),
        (([1, 2], [1, 2], pd.Series(["a", 1])), "all numbers, all dates or all text"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(SkerryError, match=message):
        arc_fitness(*arguments)
