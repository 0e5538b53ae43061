"""From rows of a dataset to panels, and from a fitted graph to the public model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.model import Model
from skerry.engine.arrays import Floats, Ints
from skerry.engine.factors.rank_codes import get_neutral_value
from skerry.engine.language.parser import XTIME
from skerry.engine.model import model as engine_model
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import OutputBounds
from skerry.engine.model.provenance import Provenance
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.time_index import PeriodLabels, parse_labels


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A dataset and its training `rows`, from which alone the imputation values come."""

    dataset: Dataset
    rows: Ints
    imputation: str = "median"

    @cached_property
    def imputation_values(self) -> tuple[float, ...]:
        return tuple(
            compute_median(column[self.rows]) if self.imputation == "median" else 0.0
            for column in self.dataset.columns
        )

    @cached_property
    def panel(self) -> Panel:
        return self.build_panel(self.rows)

    def build_panel(self, rows: Ints) -> Panel:
        """Return the dataset's `rows` with their missing values imputed."""
        dataset = self.dataset
        columns = dataset.columns.take(rows, axis=1)
        for column, imputation_value in zip(columns, self.imputation_values, strict=True):
            column[np.isnan(column)] = imputation_value
        labels = None if dataset.periods is None or dataset.is_series else dataset.periods[rows]
        return Panel.from_arrays(columns, dataset.targets[rows], labels)

    def build_model(
        self, graph: Graph, origins: Provenance | None = None, uses_tight_bounds: bool = False
    ) -> Model:
        """Return the model of a `graph` fitted on the training rows. `origins` marks a search result."""
        if any(
            term.is_factor for term in graph.terms
        ):  # A mined model: its terms are ranks, so it is bounded.
            model = self.assemble_model(
                graph, OutputBounds(float(self.dataset.targets[self.rows].mean())), origins
            )
            return replace(model, factor_imputation_values=tuple(map(get_neutral_value, graph.terms)))
        flat_graph = graph.flatten_sums()
        if origins:
            term_origins = dict(zip(graph.terms, origins.terms, strict=True))
            origins = origins._replace(terms=tuple(term_origins[term] for term in flat_graph.terms))
        output_bounds = OutputBounds.fit(
            flat_graph, self.panel, uses_tight_bounds, is_searched=origins is not None
        )
        return self.assemble_model(flat_graph, output_bounds, origins)

    def assemble_model(
        self, graph: Graph, output_bounds: OutputBounds, origins: Provenance | None = None
    ) -> Model:
        """Return a model of `graph` and `output_bounds`, with the dataset's names and schema."""
        dataset = self.dataset
        period_labels, period_type = _parse_period_labels(dataset) if has_xtime(dataset) else ((), None)
        schema = replace(dataset.schema, period_type=period_type, preparation=dataset.preparation)
        if (
            dataset.periods is not None
            and dataset.period_labels is not None
            and any(term.is_factor for term in graph.terms)
        ):
            last_label = dataset.period_labels[dataset.periods[self.rows[-1:]]]
            schema = replace(schema, training_end=pd.Index(last_label).astype(str)[0])
        roles = dataset.target, dataset.period, dataset.entity
        return Model(
            graph,
            dataset.feature_names,
            self.imputation_values,
            output_bounds,
            period_labels,
            *roles,
            origins,
            schema,
        )


def compute_median(values: Floats) -> float:
    """Sort `values` in place, and return the median of those that are not NaN, or 0 if all are."""
    values.sort()
    count = int(values.searchsorted(np.nan))
    return float(values[(count - 1) // 2] / 2 + values[count // 2] / 2) if count else 0.0


def _parse_period_labels(dataset: Dataset) -> tuple[PeriodLabels, str]:
    """Return the known periods and the type of their labels."""
    labels = np.zeros(1) if dataset.period_labels is None else dataset.period_labels
    times, label_type = parse_labels(labels)
    is_ascending = times.dtype.kind == "f" and (np.diff(times) > 0).all() and np.isfinite(times).all()
    return (
        (tuple(times.tolist()), label_type) if is_ascending else (tuple(labels.astype(str).tolist()), "text")
    )


def has_xtime(dataset: Dataset) -> bool:
    """Return whether the last feature is the period index, and not a user's column named `xtime`."""
    return dataset.feature_names[-1] == XTIME and bool(
        (dataset.columns[-1] == (0 if dataset.periods is None else dataset.periods)).all()
    )


def predict_dataset(model: engine_model.Model, dataset: Dataset) -> Floats:
    """Return the prediction for each row of the `dataset` that `model` was fitted on."""
    entities = dataset.entity_indices if model.needs_history else None
    return model.predict_rows(
        engine_model.ModelInput(
            dict(enumerate(dataset.columns)), len(dataset.targets), dataset.periods, entities
        )
    )
