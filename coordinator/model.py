"""The public model: the engine's model, with the input conversion that `fit` uses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skerry.coordinator.data.column_names import format_names, match_column
from skerry.coordinator.data.conversion import convert_model_input, convert_table
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.prices.as_of_join import join_as_of
from skerry.coordinator.data.prices.bar_panel import (
    BAR_PREPARATION,
    ENTITY,
    PERIOD,
    PRICE_COLUMN_SETTINGS,
    SOURCE_ROW,
    BarPanel,
    load_bar_panel,
    tag_source_rows,
)
from skerry.coordinator.data.prices.reader import PriceColumns
from skerry.coordinator.data.prices.row_filter import Where, parse_conditions
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array, Floats
from skerry.engine.errors import SkerryError
from skerry.engine.language.dialects import NATIVE
from skerry.engine.language.parser import index_columns, parse_factor
from skerry.engine.model import model, serialization
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import OutputBounds
from skerry.engine.nodes import WeightedSumNode


class Model(model.Model):
    """A fitted formula that can be printed, exported, saved and applied to new rows."""

    @property
    def reads_prices(self) -> bool:
        """Whether it was fitted on raw prices, and so adjusts and aggregates its input as it did then."""
        return BAR_PREPARATION in self.schema.preparation

    @cached_property
    def _universe_model(self) -> Model | None:
        """A model that predicts 1 in the universe that this one was mined on, and 0 outside it."""
        if not (text := dict(self.schema.preparation).get("universe")):
            return None
        names = self.column_names
        term = parse_factor(str(text), names, index_columns(names, ignores_case=False), NATIVE)
        graph = Graph((WeightedSumNode(inputs=(term,), weights=(1.0,)),))
        return replace(
            self,
            graph=graph,
            output_bounds=OutputBounds(0.0),
            origins=None,
            factor_imputation_values=(0.0,) * term.is_factor,
        )

    def select_universe(
        self, X: Any, periods: ArrayLike | None = None, entities: ArrayLike | None = None, **options: Any
    ) -> Array:
        """Return whether each row, given as for `predict`, is in the model's universe, if it has one."""
        if self._universe_model is None:
            return np.ones(len(convert_table(X)), bool)
        return np.asarray(self._universe_model.predict(X, periods, entities, **options) == 1)

    def predict(
        self,
        X: Any,
        periods: ArrayLike | None = None,
        entities: ArrayLike | None = None,
        *,
        join: Any = None,
        join_date: str | None = None,
    ) -> Floats:
        """Return finite predictions for a table or a mapping, matched by name, or an array (rows, features).

        For raw prices, each row gets the prediction of the latest period that had ended by its date, and
        `join` is the table that `mine` joined, with its later rows.
        """
        X = convert_table(X)
        if (
            self.reads_prices
            and periods is None
            and isinstance(X, pd.DataFrame)
            and not TableMetadata.from_table(X).preparation
        ):
            source, row_ids = tag_source_rows(X)
            panel = self.load_prices(source, extra_names=[SOURCE_ROW], join=join, join_date=join_date)
            predictions = self.predict(panel.table, panel.table[PERIOD], panel.table[ENTITY])
            return panel.spread_to_source_rows(predictions, row_ids, self.output_bounds.fallback)
        return self.predict_rows(convert_model_input(self, X, periods, entities))

    def load_prices(
        self,
        source: str | Path | pd.DataFrame,
        reading: ReadSettings | None = None,
        where: Where = None,
        extra_names: Sequence[str] = (),
        join: Any = None,
        join_date: str | None = None,
        **column_settings: Any,
    ) -> BarPanel:
        """Return the prices in `source` prepared as at fit. `column_settings` override stored ones."""
        preparation: dict[str, Any] = dict(self.schema.preparation)
        settings: dict[str, Any] = {
            key: column_settings.get(key) or preparation.get(key) for key in PRICE_COLUMN_SETTINGS
        }
        price_columns = PriceColumns(**settings, where=parse_conditions(where), notes_unused=False)
        features = [*self.features, *(self._universe_model.features if self._universe_model else ())]
        reading = reading or ReadSettings()
        panel = load_bar_panel(
            source, preparation.get("every", ""), price_columns, [*features, *extra_names], reading
        )
        if join is not None:
            table = Path(join) if isinstance(join, str | PathLike) else convert_table(join)
            return replace(
                panel,
                table=join_as_of(panel.table, table, join_date, settings["entity"], reading, panel.notes),
            )
        if absent := [name for name in features if not match_column(name, panel.table.columns)]:
            raise SkerryError(
                f"the model needs columns that the prices lack: {format_names(absent)}; add them, or set join"
            )
        return panel


def load(path: str | PathLike[str]) -> Model:
    """Read a model that `Model.save`, a run or a campaign wrote."""
    return Model(**serialization.load_model(path).get_fields())
