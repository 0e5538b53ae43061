"""The `[data]` and `[split]` tables of a config. Importing this module loads neither NumPy nor pandas."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from skerry.engine.base_settings import SettingsModel
from skerry.engine.errors import SkerryError

type TargetUnit = Literal["fraction", "percent"]
Texts = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


class ReadSettings(SettingsModel):
    """File reading options. An unset option is inferred from the file; ambiguity is an error."""

    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    separator: str | None = Field(default=None, pattern=r"^([\t -~]|tab)$")
    header: int | None = Field(default=None, ge=0)  # the one-based header line; 0 for no header
    sheet: str | int | None = None  # a name or a one-based number

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError('unknown encoding; common values are "utf-8", "cp1252" and "utf-16"') from None
        return encoding

    @staticmethod
    def from_options(options: dict[str, Any]) -> ReadSettings:
        """Validate the keyword arguments `options`. None selects the default."""
        try:
            return ReadSettings(**{key: value for key, value in options.items() if value is not None})
        except ValidationError as error:
            first_error = error.errors()[0]
            location = "".join(f"{key} = {first_error['input']!r}: " for key in first_error["loc"][:1])
            raise SkerryError(location + first_error["msg"].removeprefix("Value error, ")) from None

    def get_read_options(self) -> dict[str, Any]:
        """Return the fields of `ReadSettings` as keyword arguments for `read_table`."""
        return {key: getattr(self, key) for key in ReadSettings.model_fields}


class PriceSettings(SettingsModel):
    """The `[data.prices]` table: how raw prices become periods and a target, as in `prepare`."""

    every: str = "week"
    horizon: int = 1
    delay: int = 1
    close: str | None = None
    wide: bool = False
    keep: Texts = ()
    where: Any = None
    universe: str | None = None
    neutralize: Texts = ()
    known_factors: Path | dict[str, str] | None = None
    dialect: str | None = None  # of `known_factors`
    join: Any = Field(default=None, exclude=True, repr=False)  # a path or a DataFrame
    join_date: str | None = None


class DataSettings(ReadSettings):
    """The source of the table and the role of each column."""

    path: Path | None = None
    dataset: str | None = None
    frame: Any = Field(default=None, exclude=True, repr=False)
    target: str | None = None
    period: str | None = None
    entity: str | None = None
    exclude: tuple[str, ...] = ()
    features: tuple[str, ...] | None = Field(default=None, min_length=1)
    allow_leaks: tuple[str, ...] = ()  # features that the leak check skips
    target_unit: TargetUnit | None = None  # None: from the table's metadata, if any
    xtime: bool = False
    blanks: Literal["median", "zero"] = "median"
    prices: PriceSettings | None = None  # set if the source holds raw prices

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.dataset, self.frame)) > 1:
            raise ValueError("give only one of path, dataset and frame")
        return self


class SplitSettings(SettingsModel):
    """The division of rows into training, validation and test sets."""

    test: float = Field(default=0.25, ge=0, lt=1)
    test_from: int | float | date | datetime | str | None = None  # the first test period; overrides `test`
    validation: float = Field(default=0.2, ge=0, lt=1)
    horizon: int | None = Field(default=None, ge=1)  # None: from a prepared file's metadata, or else 1
    folds: int = Field(default=0, ge=0)
    window: Literal["expanding", "rolling"] = "expanding"
