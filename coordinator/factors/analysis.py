"""`skerry.analyze_factors`: from formulas and raw prices to values, metrics and a report."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.config import RunReportSettings, validate_settings
from skerry.coordinator.data.conversion import convert_table
from skerry.coordinator.data.factor_set import FactorSource, load_factor_set
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.prices.bar_panel import ENTITY, PERIOD, load_bar_panel
from skerry.coordinator.data.prices.prepare import TARGET
from skerry.coordinator.data.prices.reader import PriceColumns
from skerry.coordinator.data.prices.row_filter import Where, parse_conditions
from skerry.coordinator.data.settings import ReadSettings
from skerry.coordinator.factors.computation import build_factor_inputs
from skerry.coordinator.factors.performance import FactorAnalyzer
from skerry.coordinator.metrics.multiple_testing import adjust_holm
from skerry.coordinator.metrics.portfolio import count_periods_per_year
from skerry.coordinator.storage.factor_store import open_factor_store
from skerry.engine.factors.evaluator import iterate_factor_grids
from skerry.engine.language.dialects import get_dialect

_DECAY_HORIZONS = (1, 2, 5, 10, 20)


@dataclass(frozen=True, eq=False)
class FactorAnalysis:
    """`factors` has a row of metrics for each factor, and `periods` its IC, spread and turnover by period."""

    factors: pd.DataFrame
    periods: pd.DataFrame
    correlations: pd.DataFrame
    summary: dict[str, Any]
    out: Path | None


def analyze_factors(
    formulas: FactorSource,
    prices: Any,
    out: str | PathLike[str] | None = None,
    *,
    dialect: str | None = None,
    every: str = "week",
    horizon: int = 1,
    delay: int = 1,
    cost_bps: float = 10.0,
    period: str | None = None,
    entity: str | None = None,
    close: str | None = None,
    wide: bool = False,
    where: Where = None,
    report: bool = True,
    **options: Any,
) -> FactorAnalysis:
    """Measure each of `formulas`, with its sign as written, against the forward returns of `prices`.

    `formulas` and `dialect` are as in `compute_factors`, and the other settings as in `prepare`. `cost_bps`
    is paid on each purchase and sale. With `out`, the values, the tables and a report are written there.
    """
    factor_set, reading = load_factor_set(formulas, get_dialect(dialect)), ReadSettings.from_options(options)
    cost_bps = validate_settings(RunReportSettings, {"cost_bps": cost_bps}).cost_bps
    source = Path(prices) if isinstance(prices, str | PathLike) else convert_table(prices)
    with ExitStack() as stack:
        input_paths = [Path(path) for path in (formulas, prices) if isinstance(path, str | PathLike)]
        store = None if out is None else stack.enter_context(open_factor_store(Path(out), input_paths))
        price_columns = PriceColumns(
            period, entity, close, where=parse_conditions(where), wide=wide, notes_unused=False
        )
        panel = load_bar_panel(source, every, price_columns, factor_set.list_column_names(), reading)
        labeled = panel.attach_target(horizon, delay)
        notes = TableMetadata.from_table(labeled).notes
        for note in notes:
            logging.getLogger("skerry").info("note: %s", note)
        inputs = build_factor_inputs(
            factor_set, panel.table, PERIOD, ENTITY, reading, (PERIOD, ENTITY, TARGET)
        )
        names, dates = list(inputs.factors), inputs.period_labels
        returns = {
            length: panel.compute_returns(length, delay) for length in sorted({*_DECAY_HORIZONS, horizon})
        }
        periods_per_year = count_periods_per_year(dates)
        analyzer = FactorAnalyzer(inputs.layout, returns, horizon, periods_per_year, cost_bps, len(names))
        performances, values = {}, np.empty(len(labeled))
        for index, grid in iterate_factor_grids(list(inputs.factors.values()), inputs.columns, inputs.layout):
            performances[names[index]] = analyzer.measure_factor(index, grid)
            if store:
                inputs.layout.gather_rows(grid, values)
                store.add_values(index, values)
        factors = pd.DataFrame(
            {"name": name, "formula": factor_set.formulas[name], "lookback": inputs.factors[name].lookback}
            | performances[name].metrics
            for name in names
        )
        factors.insert(
            list(factors).index("p_value") + 1, "p_adjusted", adjust_holm(factors["p_value"].to_numpy())
        )
        periods = pd.concat(
            pd.DataFrame({"name": name, "period": dates} | performances[name].series) for name in names
        )
        summary = {
            "settings": {
                "dialect": factor_set.dialect.name,
                "every": every,
                "horizon": int(horizon),
                "delay": int(delay),
                "cost_bps": cost_bps,
            },
            "data": {
                "rows": len(labeled),
                "entities": labeled[ENTITY].nunique(),
                "periods": len(dates),
                "periods_per_year": periods_per_year,
                "span": dates[[0, -1]].astype(str).tolist(),
            },
            "factors": factors.to_dict("records"),
            "skipped": factor_set.skipped,
            "notes": list(notes),
        }
        correlations = pd.DataFrame(analyzer.compute_correlations(), names, names)
        result = FactorAnalysis(
            factors,
            periods.dropna(subset="ic").reset_index(drop=True),
            correlations,
            summary,
            store.path if store else None,
        )
        if store:
            store.write_results(
                summary, labeled[[PERIOD, ENTITY, TARGET]], factors, result.periods, correlations
            )
            if report:
                from skerry.coordinator.report.factor_page import write_factor_report

                write_factor_report(store.path)
    return result
