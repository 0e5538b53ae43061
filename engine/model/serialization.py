"""The model file: its format, its migration and its validation. Loading it never runs code."""

import os
from itertools import pairwise
from pathlib import Path
from typing import Any

from skerry.engine.errors import SkerryError
from skerry.engine.file_format import FileFormat, rename_keys, write_atomically
from skerry.engine.language.parser import XTIME
from skerry.engine.model.model import Model
from skerry.engine.model.output_bounds import migrate_output_bounds

MAX_MODEL_BYTES = 100_000_000
MAX_NAME_LENGTH = 1_000
_MAX_PRINTED_SIZE = 2_000


def migrate_model(body: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a model from format 2 to format 3: new field names, and bound expressions."""
    renamed = rename_keys(
        body,
        names="column_names",
        fills="imputation_values",
        guard="output_bounds",
        calendar="period_labels",
        annotation="origins",
    )
    return renamed | {"output_bounds": migrate_output_bounds(body["guard"])}


MODEL_FORMAT = FileFormat("model", 3, Model, {2: migrate_model})


def encode_model(model: Model) -> bytes:
    """Return the file content. That of a small `model` has a readable `formula`, which loading ignores."""
    if problem := _find_validation_error(model):
        raise SkerryError(f"the model cannot be saved: {problem}")
    is_small = model.size < _MAX_PRINTED_SIZE
    content = (
        MODEL_FORMAT.encode_value(model, indent=1, formula=model.formula)
        if is_small
        else MODEL_FORMAT.encode_value(model)
    )
    if len(content) > MAX_MODEL_BYTES:
        raise SkerryError(f"the model is larger than a model file may be, {MAX_MODEL_BYTES:,} bytes")
    return content


def decode_model(content: bytes, source: object) -> Model:
    """Return the model in `content`, from `source`. Kernels check no bounds, so check every index."""
    model = MODEL_FORMAT.decode_value(content, source)
    if problem := _find_validation_error(model):
        raise SkerryError(f"{source} is a damaged Skerry model: {problem}")
    return model


def _find_validation_error(model: Model) -> str | None:
    names, period_labels = model.column_names, list[Any](model.period_labels)
    if not len(names) == len(model.imputation_values) == len(set(names)) > 0:
        return "column_names must be distinct, and as many as imputation_values"
    if max(map(len, names)) > MAX_NAME_LENGTH:
        return f"a column's name is longer than the limit of {MAX_NAME_LENGTH:,} characters"
    if max(model.used_column_indices, default=0) >= len(names):
        return "its formula reads a column beyond column_names"
    if sum(term.is_factor for term in model.graph.terms) != len(model.factor_imputation_values):
        return "its factors and factor_imputation_values differ in number"
    if any(bound.is_factor for bound in model.output_bounds.bounds or ()):
        return "its bounds must not contain panel operators"
    statements = (node for node in model.graph.nodes if node.kind not in ("sum", "blend"))
    if any(isinstance(source, int) for node in statements for source in node.inputs):
        return "a regression's terms must be expressions"
    if period_labels and names[-1] != XTIME:
        return "it has period_labels, but its last column is not xtime"
    if (
        period_labels
        and not isinstance(period_labels[0], str)
        and any(a >= b for a, b in pairwise(period_labels))
    ):
        return "its periods are out of order"
    if model.origins and len(model.origins.terms) != len(model.graph.terms):
        return "its origins and its terms differ in number"
    return None


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    write_atomically(path, encode_model(model))


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save`, a run or a campaign wrote."""
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_MODEL_BYTES:
                raise SkerryError(f"{path} is larger than a model file may be, {MAX_MODEL_BYTES:,} bytes")
            return decode_model(file.read(MAX_MODEL_BYTES), path)
    except OSError as error:
        raise SkerryError(f"cannot read the model {path}: {error.strerror}") from None
