"""Table metadata, stored in `DataFrame.attrs` and therefore in Parquet files."""

from typing import Literal

import pandas as pd
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

from skerry.engine.errors import SkerryError


class TableMetadata(BaseModel):
    """The default column roles of a prepared or built-in table. Field names are stored keys."""

    target: str | None = None
    period: str | None = None
    entity: str | None = None
    horizon: PositiveInt | None = None
    withheld: tuple[str, ...] = ()  # columns that are features only when listed
    target_unit: Literal["fraction", "percent"] | None = None
    delay_periods: NonNegativeInt = 0  # periods beyond `horizon` that the delayed target spans
    preparation: dict[str, str | int | bool] = {}  # the `prepare` settings that define the features
    notes: tuple[str, ...] = ()  # `prepare`'s notes

    @staticmethod
    def from_table(table: pd.DataFrame) -> TableMetadata:
        try:
            return TableMetadata.model_validate(table.attrs.get("skerry", {}))
        except ValidationError:
            raise SkerryError(
                "the table's metadata in attrs['skerry'] is invalid; run prepare again"
            ) from None

    def attach_to(self, table: pd.DataFrame) -> pd.DataFrame:
        table.attrs = {"notes": [], **table.attrs, "skerry": self.model_dump(mode="json")}
        return table
