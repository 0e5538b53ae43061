"""Hold-out evaluation of a formula that a user wrote, on a panel or on raw prices."""

import logging
from dataclasses import replace

from skerry.coordinator.config import RunConfig
from skerry.coordinator.data.dataset import Dataset, convert_source_table, load_source_table
from skerry.coordinator.data.group_columns import check_text_columns, encode_text_columns
from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.price_dataset import load_price_dataset
from skerry.coordinator.data.settings import PriceSettings
from skerry.coordinator.data.split import Split
from skerry.coordinator.formulas import fit_formula, read_wff
from skerry.coordinator.holdout.evaluation import FittedSplit, HoldoutEvaluation, build_evaluation_settings
from skerry.coordinator.holdout.walk_forward import build_splits
from skerry.coordinator.search.plan import resolve_objective
from skerry.coordinator.training_data import TrainingData
from skerry.engine.errors import SkerryError
from skerry.engine.language.dialects import get_dialect
from skerry.engine.language.parser import list_column_names


def evaluate_formula(formula: str, config: RunConfig, dialect: str | None = None) -> HoldoutEvaluation:
    """Fit the coefficients of `formula` on the training rows and on those of each fold, and test the fits."""
    language = get_dialect(dialect)
    dataset = _load_formula_dataset(list_column_names(formula, language), config)
    unfitted_graph, dataset = read_wff(formula, dataset, language)
    check_text_columns(unfitted_graph.terms, dataset.feature_names, set(dataset.text_features))
    objective_name = resolve_objective(dataset, config.search.objective)
    main_split, folds = build_splits(dataset, config.split, config.seed)
    for note in dataset.notes:
        logging.getLogger("skerry").info("note: %s", note)

    def fit_split(split: Split) -> FittedSplit:
        training_data = TrainingData(dataset, split.train, config.data.blanks)
        return FittedSplit(fit_formula(unfitted_graph, training_data, objective_name), split)

    train_rows = (folds[0] if folds else main_split).train
    settings, main_fit = (
        build_evaluation_settings(config, dataset, objective_name, train_rows),
        fit_split(main_split),
    )
    check_leaks(dataset, train_rows, config.split.horizon, main_fit.model.used_column_indices)
    return HoldoutEvaluation(dataset, settings, main_fit, [fit_split(fold) for fold in folds])


def _load_formula_dataset(column_names: list[str], config: RunConfig) -> Dataset:
    """Return the dataset, with codes for text in `column_names`. A table without a target is prices."""
    data = config.data
    if data.prices is None and not (data.path and data.path.is_dir() and not data.target):
        table = load_source_table(data)
        if data.target or TableMetadata.from_table(table).target:
            table, text_names = encode_text_columns(table, column_names, data)
            return replace(convert_source_table(table, data), text_features=tuple(text_names))
    prices = data.prices or PriceSettings()
    prices = prices.model_copy(update={"horizon": max(prices.horizon, config.split.horizon or 1)})
    try:
        return load_price_dataset(data.model_copy(update={"prices": prices}), column_names)
    except SkerryError as error:
        hint = "set target to the column to predict, or else the table is read as prices: "
        raise SkerryError(hint * (data.prices is None) + str(error)) from None
