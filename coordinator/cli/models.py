"""The commands that use a saved model: `predict` and `export`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from skerry.coordinator.cli import data, options
from skerry.engine.errors import SkerryError

ModelPath = Annotated[Path, typer.Argument(help="A model.json.")]


class ExportFormat(StrEnum):
    PYTHON = "python"
    WFF = "wff"
    SYMPY = "sympy"
    LATEX = "latex"


def predict(
    context: typer.Context,
    model_path: ModelPath,
    table: Annotated[
        Path, typer.Argument(help="The rows to predict; raw prices for a model fitted on those.")
    ],
    latest: Annotated[bool, typer.Option("--latest", help="Write the last period only.")] = False,
    period: options.Period = None,
    entity: options.Entity = None,
    close: data.Close = None,
    where: data.Where = None,
    join: options.Join = None,
    join_date: options.JoinDate = None,
    date_order: data.DateOrder = None,
    decimal: data.Decimal = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    header: data.Header = None,
    sheet: data.Sheet = None,
) -> None:
    """Write each row's prediction and rank as CSV. Rank 1 is the highest prediction of its period."""
    import pandas as pd

    from skerry.coordinator.data.conversion import load_row_labels
    from skerry.coordinator.data.io.csv_writer import format_csv
    from skerry.coordinator.data.io.reader import read_table
    from skerry.coordinator.data.settings import ReadSettings
    from skerry.coordinator.model import load

    model, read_options = load(model_path), data.get_read_options(context)
    if model.reads_prices:
        panel = model.load_prices(
            table,
            ReadSettings.from_options(read_options),
            where,
            join=join,
            join_date=join_date,
            period=period,
            entity=entity,
            close=close,
        )
        frame, period, entity = panel.table, None, None
        frame.attrs["notes"] = panel.notes
    elif close or where or join:
        raise SkerryError(
            "--close, --where and --join describe raw prices, but the model was fitted on a table of features"
        )
    else:
        frame = read_table(table, **read_options)
    labels = load_row_labels(frame, period, entity, model, **read_options)
    if latest and labels.period_indices is None:
        raise SkerryError("--latest needs the column of periods; set --period")
    for note in labels.notes:
        logging.getLogger("skerry").info("note: %s", note)
    if training_end := model.schema.training_end:
        logging.getLogger("skerry").info(
            "The model was trained on the targets of periods up to %s.", training_end
        )
    predictions = model.predict(frame, labels.periods, labels.entities)
    columns: dict[str, Any] = {"period": labels.periods, "entity": labels.entities, "estimate": predictions}
    output = pd.DataFrame({name: values for name, values in columns.items() if values is not None})
    is_listed = model.select_universe(frame, labels.periods, labels.entities)
    if latest and labels.period_indices is not None:
        is_listed &= labels.period_indices == labels.period_indices.max()
    output = output[is_listed]
    by_period = output["estimate"] if labels.periods is None else output.groupby("period")["estimate"]
    typer.echo(
        format_csv(output.assign(rank=by_period.rank(ascending=False, method="min").astype(int))), nl=False
    )


def export(
    model_path: ModelPath,
    to: Annotated[ExportFormat, typer.Option(help="The language to write.")] = ExportFormat.PYTHON,
    plain: Annotated[
        bool, typer.Option("--plain", help="For sympy: leave out the protections at zero and on overflow.")
    ] = False,
) -> None:
    """Write a model as a NumPy module, in the Estimator language, for SymPy or in LaTeX."""
    from skerry.engine.model.serialization import load_model

    model = load_model(model_path)
    match to:
        case ExportFormat.PYTHON:
            text = model.to_python().rstrip()
        case ExportFormat.WFF:
            text = str(model)
        case ExportFormat.SYMPY:
            from skerry.engine.export.symbolic import format_sympy

            text = format_sympy(model.to_sympy(plain))
        case ExportFormat.LATEX:
            text = model.to_latex()
    typer.echo(text)
