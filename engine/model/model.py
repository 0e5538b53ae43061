"""A graph, with all that predicting unseen rows needs. The coordinator adds the conversion of tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, as_readonly
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression, get_column_indices
from skerry.engine.factors.evaluator import evaluate_factors
from skerry.engine.factors.requirements import (
    build_history_layout,
    compute_lookback,
    find_numeric_columns,
    needs_history,
)
from skerry.engine.jit.vector_ops import fill_missing
from skerry.engine.language.formatter import format_expression
from skerry.engine.language.parser import XTIME
from skerry.engine.model.factor_columns import map_factors_to_columns, replace_terms
from skerry.engine.model.formatter import format_equation, format_graph
from skerry.engine.model.graph import Graph
from skerry.engine.model.input_schema import InputSchema
from skerry.engine.model.output_bounds import OutputBounds
from skerry.engine.model.provenance import Provenance
from skerry.engine.panel.periods import Periods, group_rows_by_period
from skerry.engine.panel.time_index import PeriodLabels, compute_xtime

_CHUNK_ROWS = 1 << 16
_MAX_REPR_LENGTH = 200


class ModelInput(NamedTuple):
    """Rows to predict, in any order. `columns` maps indices into `Model.column_names` to values (rows).

    The other fields are set if needed: `periods` and `entities` are indices from 0, with the periods
    in time order if the model has a lookback, and `period_labels` has each row's label for `xtime`.
    """

    columns: dict[int, Floats]
    row_count: int
    periods: Ints | None = None
    entities: Ints | None = None
    period_labels: Array | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A fitted formula over the columns `column_names`.

    In a row-wise term, a missing value becomes its column's entry of `imputation_values`. A factor reads the
    columns as they are, and where it is missing it becomes its entry of `factor_imputation_values`. With
    `period_labels`, the last column is `xtime`, which is derived from the periods.
    """

    graph: Graph
    column_names: tuple[str, ...]
    imputation_values: tuple[float, ...]
    output_bounds: OutputBounds
    period_labels: PeriodLabels = ()
    target: str = "y"
    period: str | None = None
    entity: str | None = None
    origins: Provenance | None = None
    schema: InputSchema = field(default_factory=InputSchema)
    factor_imputation_values: tuple[float, ...] = ()

    def get_fields(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.get_fields() == other.get_fields()

    def __hash__(self) -> int:
        return hash((self.graph, self.column_names))

    @property
    def size(self) -> int:
        """The number of operators, variables and constants in the terms, plus that of fitted coefficients."""
        return self.graph.size

    @cached_property
    def factors(self) -> list[Expression]:
        """The terms that may be missing or read other rows."""
        # A model without values for factors has none, which spares a pass over the terms of a long lineage.
        return [term for term in self.graph.terms if term.is_factor] if self.factor_imputation_values else []

    @cached_property
    def row_wise_graph(self) -> Graph:
        """The graph in which each of `factors` is a further column, after `column_names`."""
        return replace_terms(self.graph, map_factors_to_columns(self.factors, len(self.column_names)))

    @cached_property
    def lookback(self) -> int:
        """The number of earlier periods that a prediction needs."""
        return compute_lookback(self.factors)

    @cached_property
    def needs_history(self) -> bool:
        """Whether a factor reads other rows."""
        return needs_history(self.factors)

    @cached_property
    def used_column_indices(self) -> list[int]:
        """The indices in `column_names` of the columns that the formula reads."""
        return get_column_indices([*self.graph.terms, *(self.output_bounds.bounds or ())])

    @cached_property
    def imputed_column_indices(self) -> list[int]:
        """The indices of the columns that `row_wise_graph` and the bounds read."""
        return get_column_indices([*self.row_wise_graph.terms, *(self.output_bounds.bounds or ())])

    @property
    def uses_xtime(self) -> bool:
        return bool(self.period_labels) and len(self.column_names) - 1 in self.used_column_indices

    @property
    def input_names(self) -> list[str]:
        """The names of all the input columns at fit, which exclude a derived `xtime`."""
        return list(self.column_names[: len(self.column_names) - bool(self.period_labels)])

    @property
    def features(self) -> list[str]:
        """The columns that `predict` needs."""
        indices = self.used_column_indices
        return [self.column_names[index] for index in indices[: len(indices) - self.uses_xtime]]

    @cached_property
    def group_features(self) -> list[str]:
        """The `features` that only name groups, and so may hold text."""
        numeric_indices = {*find_numeric_columns(self.factors), *self.imputed_column_indices}
        return [
            name
            for name, index in zip(self.features, self.used_column_indices, strict=False)
            if index not in numeric_indices
        ]

    @property
    def needs_periods(self) -> bool:
        return (
            self.graph.needs_periods
            or self.needs_history
            or (self.uses_xtime and len(self.period_labels) > 1)
        )

    @property
    def period_columns(self) -> list[str]:
        """The columns that may give the periods when `predict` is passed none, in order of preference."""
        has_index_labels = self.period_labels == tuple(range(len(self.period_labels))) and self.uses_xtime
        return [name for name in (self.period, XTIME if has_index_labels else None) if name]

    @property
    def formula(self) -> str:
        """The fitted equation with coefficients and bounds, if it is one weighted sum; else `str(model)`."""
        return format_equation(self.graph, self.column_names, self.output_bounds.bounds)

    def __str__(self) -> str:
        return format_graph(self.graph, self.column_names, self.output_bounds.bounds)

    def __repr__(self) -> str:
        text = str(self).replace("\n", " ")
        return (
            f"<Model of size {self.size}: {text[:_MAX_REPR_LENGTH]}{'...' * (len(text) >= _MAX_REPR_LENGTH)}>"
        )

    def provenance(self) -> list[dict[str, Any]]:
        """Return each term's creating island, kind, generation and operator, and its migrations."""
        term_origins = zip(self.graph.terms, self.origins.terms, strict=True) if self.origins else ()
        return [
            {"term": format_expression(term, self.column_names)}
            | origin._asdict()
            | {"route": [{"epoch": epoch, "island": island} for epoch, island in origin.route]}
            for term, origin in term_origins
        ]

    def predict_rows(self, rows: ModelInput) -> Floats:
        """Return a finite prediction for each of `rows`."""
        columns, row_count = dict(rows.columns), rows.row_count
        if not row_count:
            return np.empty(0)
        if self.uses_xtime:
            columns[len(self.column_names) - 1] = self._compute_xtime(rows)
        if self.factors:
            layout = build_history_layout(self.factors, row_count, rows.periods, rows.entities)
            columns.update(enumerate(evaluate_factors(self.factors, columns, layout), len(self.column_names)))
        if not self.graph.needs_periods or rows.periods is None:
            return self._predict_grouped(columns, Periods.from_labels(None, row_count))
        order, period_indices = group_rows_by_period(rows.periods)
        predictions = np.empty(row_count)
        ordered_columns = {index: columns[index][order] for index in self.imputed_column_indices}
        predictions[order] = self._predict_grouped(
            ordered_columns, Periods.from_labels(period_indices, row_count)
        )
        return predictions

    def _predict_grouped(self, columns: Mapping[int, Floats], periods: Periods) -> Floats:
        """Evaluate `row_wise_graph` on rows that are grouped by period, in chunks that stay in cache."""
        predictions, needs_whole_periods = np.empty(periods.bounds[-1]), self.graph.needs_periods
        imputation_values = (*self.imputation_values, *self.factor_imputation_values)
        cuts = np.r_[0 : len(predictions) : _CHUNK_ROWS, len(predictions)]
        cuts = np.unique(
            periods.bounds[np.searchsorted(periods.bounds, cuts)] if needs_whole_periods else cuts
        )
        buffer = np.empty(len(imputation_values) * np.diff(cuts).max())
        for start, stop in pairwise(cuts.tolist()):
            chunk = buffer[: len(imputation_values) * (stop - start)].reshape(len(imputation_values), -1)
            for index in self.imputed_column_indices:
                fill_missing(
                    as_readonly(columns[index][start:stop]), float(imputation_values[index]), chunk[index]
                )
            chunk_periods = (
                periods.slice_rows(start, stop)
                if needs_whole_periods
                else Periods.from_labels(None, stop - start)
            )
            predictions[start:stop] = self.output_bounds.clip_predictions(
                self.row_wise_graph.evaluate(chunk, chunk_periods), chunk
            )
        return predictions

    def _compute_xtime(self, rows: ModelInput) -> Floats:
        """Return `xtime` from the labels of `rows`. Without labels, `rows` has the column or one period."""
        if rows.period_labels is None or len(self.period_labels) == 1:
            return rows.columns.get(len(self.column_names) - 1, np.zeros(rows.row_count))
        try:
            with np.errstate(all="ignore"):
                return compute_xtime(self.period_labels, rows.period_labels, self.schema.period_type)
        except ValueError as error:
            raise SkerryError(str(error)) from None

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path` as JSON, atomically."""
        from skerry.engine.model.serialization import save_model

        save_model(self, path)

    def to_python(self) -> str:
        """Return the source of a NumPy-only module, whose `predict` function equals this model's."""
        from skerry.engine.export.python import to_python

        return to_python(self)

    def to_sympy(self, plain: bool = False) -> Any:
        """Return one expression over the column names. The `plain` one has the bounds, but no protections."""
        from skerry.engine.export.symbolic import to_sympy

        return to_sympy(self, plain)

    def to_latex(self, digits: int = 6) -> str:
        """Return the plain formula for LaTeX's math mode, with `digits` significant digits."""
        from skerry.engine.export.latex import to_latex

        return to_latex(self, digits)
