"""From raw prices to a dataset of raw series, with a universe and a neutralized target."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from skerry.coordinator.data.builtin_datasets import load_builtin_dataset
from skerry.coordinator.data.column_names import match_column
from skerry.coordinator.data.dataset import Dataset, convert_source_table
from skerry.coordinator.data.dataset_factors import (
    compute_factor_ranks,
    evaluate_dataset_factors,
    get_periods,
)
from skerry.coordinator.data.factor_set import FactorSet, load_factor_set
from skerry.coordinator.data.group_columns import check_text_columns, encode_text_columns
from skerry.coordinator.data.neutralization import neutralize_values
from skerry.coordinator.data.prices.as_of_join import join_as_of
from skerry.coordinator.data.prices.bar_panel import PRICE_FIELDS, load_bar_panel
from skerry.coordinator.data.prices.reader import PriceColumns
from skerry.coordinator.data.prices.row_filter import parse_conditions
from skerry.coordinator.data.settings import DataSettings, PriceSettings
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression, apply_primitive, make_variable
from skerry.engine.language.dialects import DIALECTS, NATIVE, Dialect, get_dialect
from skerry.engine.language.formatter import format_expression
from skerry.engine.language.parser import index_columns, list_column_names, parse_factor


def load_price_dataset(settings: DataSettings, formula_columns: Sequence[str] | None = None) -> Dataset:
    """Return the dataset of `settings.prices`. A formula that is to be scored reads `formula_columns`."""
    prices = settings.prices or PriceSettings()
    if settings.target:
        raise SkerryError(
            "the target of raw prices is their computed return; leave out target, or the price settings"
        )
    known_factors = _load_known_factors(prices)
    formulas = [*filter(None, [prices.universe]), *prices.neutralize]
    extra_names = [
        *(formula_columns or ()),
        *prices.neutralize,
        *(name for text in formulas for name in list_column_names(text, NATIVE)),
        *(known_factors.list_column_names() if known_factors else ()),
    ]
    keep = tuple(
        name for name in (*prices.keep, *(settings.features or ())) if name.casefold() not in PRICE_FIELDS
    )
    price_columns = PriceColumns(
        settings.period,
        settings.entity,
        prices.close,
        keep,
        parse_conditions(prices.where),
        prices.wide,
        notes_unused=formula_columns is None,
    )
    source = load_builtin_dataset(settings.dataset) if settings.dataset else settings.path or settings.frame
    if source is None:
        raise SkerryError("the data needs a path, a named dataset or, from Python, a DataFrame as frame")
    panel = load_bar_panel(source, prices.every, price_columns, extra_names, settings)
    searched = {match_column(name, panel.table.columns) for name in (*PRICE_FIELDS, *keep)}
    if prices.join is not None:
        joined = join_as_of(
            panel.table, prices.join, prices.join_date, settings.entity, settings, panel.notes
        )
        searched |= {*joined.columns.difference(panel.table.columns)}
        panel = replace(panel, table=joined)
    table, text_names = encode_text_columns(
        panel.attach_target(prices.horizon, prices.delay), extra_names, settings
    )
    dataset = convert_source_table(
        table, settings.model_copy(update={"period": None, "entity": None, "features": None})
    )
    if settings.features:
        searched &= {match_column(name, table.columns) for name in settings.features}
    dataset = replace(
        dataset,
        # Price fields are known at the end of their period, and their levels would look like future prices.
        allowed_leaks=(*dataset.allowed_leaks, *PRICE_FIELDS),
        unsearched_features=tuple(
            name for name in dataset.feature_names if name not in searched - text_names
        ),
        text_features=tuple(sorted(text_names)),
    )
    if prices.universe:
        dataset = _apply_universe(dataset, _parse_formula(prices.universe, dataset, "universe"))
    return (
        _neutralize_targets(dataset, prices.neutralize, known_factors)
        if prices.neutralize or known_factors
        else dataset
    )


def _load_known_factors(prices: PriceSettings) -> FactorSet | None:
    """Read the known factors in `prices.dialect`, or else in the dialect in which most are valid."""
    if prices.known_factors is None:
        return None
    factor_set = load_factor_set(prices.known_factors, get_dialect(prices.dialect))

    def count_valid_formulas(dialect: Dialect) -> int:
        names = list(dict.fromkeys([*PRICE_FIELDS, *replace(factor_set, dialect=NATIVE).list_column_names()]))
        names = [
            name for name in names if not any(other.expand_derived_input(name) for other in DIALECTS.values())
        ]
        indices, valid_count = index_columns(names, ignores_case=True), 0
        for text in factor_set.formulas.values():
            with suppress(SkerryError):
                valid_count += bool(parse_factor(text, names, indices, dialect))
        return valid_count

    return (
        factor_set
        if prices.dialect
        else replace(factor_set, dialect=max(DIALECTS.values(), key=count_valid_formulas))
    )


def _parse_formula(text: str, dataset: Dataset, key: str) -> Expression:
    names = dataset.feature_names
    try:
        factor = parse_factor(text, names, index_columns(names, ignores_case=True), NATIVE)
        check_text_columns([factor], names, set(dataset.text_features))
    except SkerryError as error:
        raise SkerryError(f"{key}: {error}") from None
    return factor


def _apply_universe(dataset: Dataset, universe: Expression) -> Dataset:
    """Remove the targets of the rows on which `universe` is 0 or missing. They still serve as history."""
    values = evaluate_dataset_factors([universe], dataset)[0]
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise SkerryError("universe must be a condition, such as rank(ts_mean(close*volume, 20)) > 0.3")
    targets = np.where(values == 1, dataset.targets, np.nan)
    if np.isnan(targets).all():
        raise SkerryError("universe is true on no row that has a target")
    preparation = dict(dataset.preparation, universe=format_expression(universe, dataset.feature_names))
    return replace(
        dataset,
        targets=targets,
        preparation=tuple(sorted(preparation.items())),
        notes=(*dataset.notes, f"the universe has {np.mean(values == 1):.0%} of the rows"),
    )


def _neutralize_targets(
    dataset: Dataset, neutralize: Sequence[str], known_factors: FactorSet | None
) -> Dataset:
    """Replace the targets by what the groups and formulas of `neutralize`, and `known_factors`, leave."""
    names, notes, groups, terms = dataset.feature_names, list(dataset.notes), [], []
    for text in neutralize:
        if (name := match_column(text, names)) and _is_group_column(dataset, name):
            groups.append(names.index(name))
        else:
            terms.append(
                apply_primitive(
                    "rank",
                    make_variable(names.index(name)) if name else _parse_formula(text, dataset, "neutralize"),
                )
            )
    known_terms = []
    if known_factors:
        factors = known_factors.compile_factors(
            names, lambda _, factor: check_text_columns([factor], names, set(dataset.text_features))
        )
        known_terms = [apply_primitive("rank", factor) for factor in factors.values()]
        notes += [
            f"skipped the known factor {message.splitlines()[0]}"
            for message in known_factors.describe_skipped()
        ]
    rows = np.flatnonzero(~np.isnan(dataset.targets))
    periods, targets = get_periods(dataset, rows), dataset.targets[rows]
    ranks = pd.Series(targets).groupby(periods.repeat_per_row(np.arange(len(periods)))).rank(pct=True)
    exposures = compute_factor_ranks([*terms, *known_terms], dataset, rows)
    residuals = np.full((2, len(dataset.targets)), np.nan)
    with threadpool_limits(1):  # The data hash must not depend on the core count.
        residuals[:, rows] = neutralize_values(
            np.array([targets, ranks]), periods.bounds, exposures, dataset.columns[np.ix_(groups, rows)]
        )
    causes = [*neutralize, *([f"{len(known_terms)} known factors"] * bool(known_terms))]
    return replace(
        dataset,
        targets=residuals[0],
        target_ranks=residuals[1],
        neutral_terms=tuple(terms),
        neutral_groups=tuple(groups),
        notes=(*notes, f"the target is the return that is left in each period without {'; '.join(causes)}"),
    )


def _is_group_column(dataset: Dataset, name: str) -> bool:
    """Return whether the column `name` holds text, or integer codes that many entities share."""
    values = dataset.columns[dataset.feature_names.index(name)]
    distinct = np.unique(values[~np.isnan(values)])
    entity_count = len(pd.unique(np.asarray(dataset.entities)))
    return name in dataset.text_features or bool(
        (distinct % 1 == 0).all() and 2 * len(distinct) <= entity_count
    )
