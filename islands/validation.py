"""Losses of an island's models on rows that the island does not train on."""

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import OutputBounds, is_within_bounds
from skerry.engine.objectives.base import Objective
from skerry.engine.panel.panel import Panel
from skerry.islands.protocol import Island

MAX_VALIDATION_PARTS = 128
"""Limits the parts of a validation loss, so that a checkpoint does not grow with the row count."""
_MAX_LOSS = 1e150


def compute_validation_parts(graph: Graph, training: Panel, validation: Objective) -> Floats:
    """Return values whose mean is the `validation` loss of `graph`, with output bounds from `training`."""
    panel = validation.panel
    predictions = graph.evaluate(panel.columns, panel.periods)
    if not is_within_bounds(predictions, training.targets):
        bounds = OutputBounds.fit(graph, training, validation.uses_tight_bounds)
        bounds.clip_predictions(predictions, panel.columns)
    losses = validation.compute_sample_losses(predictions)
    part_count = min(len(losses), MAX_VALIDATION_PARTS)
    sums = np.add.reduceat(losses, np.arange(part_count) * len(losses) // part_count)
    parts: Floats = (sums * part_count / len(losses)).clip(max=_MAX_LOSS)
    return parts


def compute_learning_curve(island: Island, training: Panel, panel: Panel) -> Floats:
    """Return the MAE and MSE (generations, 2) on `panel` of each generation's best individual this epoch."""
    predictions = island.predict_generation_best(panel).reshape(-1, panel.row_count)
    if len(predictions) and not is_within_bounds(predictions, training.targets):
        bounds = OutputBounds.from_target_range(training)
        for generation_predictions in predictions:
            bounds.clip_predictions(generation_predictions, panel.columns)
    errors = np.subtract(predictions, panel.targets, out=predictions)
    return np.column_stack([abs(errors).mean(axis=1), (errors**2).mean(axis=1)])
