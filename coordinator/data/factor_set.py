"""Named formulas from a mapping or a factor file, and their compilation against a table's columns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from skerry.coordinator.data.column_names import format_names
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression
from skerry.engine.language.dialects import NATIVE, Dialect
from skerry.engine.language.parser import UnknownColumnError, index_columns, list_column_names, parse_factor

MAX_FACTORS = 5_000
MAX_FILE_BYTES = 10_000_000
_NAME_PREFIX = re.compile(r"([^=<>!(]*[^=<>!(\s])\s*=(?!=)\s*")

type FactorSource = Mapping[str, str] | str | PathLike[str]


@dataclass
class FactorSet:
    """`formulas` maps names to text. `skipped` maps the name of each unusable factor to the reason.

    `locations` has the file and line of each formula from a file, and `absent_columns` the cause, without its
    position, for each that was skipped for an unknown column.
    """

    formulas: dict[str, str]
    dialect: Dialect
    locations: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    absent_columns: dict[str, str] = field(default_factory=dict)

    def describe_skipped(self) -> list[str]:
        """Return a message for each skipped formula, or one for all that lack the same column."""
        names_by_message: dict[str, list[str]] = {}
        for name, message in self.skipped.items():
            names_by_message.setdefault(self.absent_columns.get(name, message), []).append(name)
        return [
            self.skipped[names[0]]
            if len(names) == 1
            else f"{len(names)} formulas ({format_names(names)}): {message}"
            for message, names in names_by_message.items()
        ]

    def list_column_names(self) -> list[str]:
        """Return the names of the columns that the formulas read. `compile_factors` reports invalid ones."""
        return list(
            dict.fromkeys(
                name for text in self.formulas.values() for name in list_column_names(text, self.dialect)
            )
        )

    def compile_factors(
        self, column_names: Sequence[str], check_factor: Callable[[str, Expression], None]
    ) -> dict[str, Expression]:
        """Parse each formula, and pass it to `check_factor`. Raise an error if no factor is usable.

        A formula is skipped for any error in a file, and for an absent column in a dialect. Else it raises.
        """
        column_indices, factors = index_columns(column_names, ignores_case=True), {}
        for name, text in self.formulas.items():
            try:
                factor = parse_factor(text, column_names, column_indices, self.dialect)
                check_factor(name, factor)
            except SkerryError as error:
                message = f"{self.locations.get(name, f'factor {name!r}')}: {error}"
                if name not in self.locations and not (
                    isinstance(error, UnknownColumnError) and self.dialect is not NATIVE
                ):
                    raise SkerryError(message) from None
                self.skipped[name] = message
                if isinstance(error, UnknownColumnError):
                    self.absent_columns[name] = str(error).partition(" at position")[0]
            else:
                factors[name] = factor
        if not factors:
            raise SkerryError(
                f"no formula can be evaluated; the first error is in {next(iter(self.skipped.values()))}"
            )
        return factors


def load_factor_set(source: FactorSource, dialect: Dialect) -> FactorSet:
    """Return the formulas of a mapping from names to text, or of a file of `name = formula` lines."""
    if isinstance(source, Mapping):
        factor_set = FactorSet(dict(source), dialect)
    elif isinstance(source, str | PathLike):
        factor_set = _read_factor_file(Path(source).expanduser(), dialect)
    else:
        raise SkerryError(
            f"formulas must map names to text, or be the path of a factor file, not {type(source).__name__}"
        )
    if not 0 < (count := len(factor_set.formulas) + len(factor_set.skipped)) <= MAX_FACTORS:
        raise SkerryError(
            f"there are {count:,} formulas, but the number must be from 1 to the limit of {MAX_FACTORS:,}"
        )
    return factor_set


def _read_factor_file(path: Path, dialect: Dialect) -> FactorSet:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SkerryError(f"the factor file {path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise SkerryError(f"cannot read the factor file {str(path)[:200]}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise SkerryError(f"the factor file {path} must be UTF-8 text: {error}") from None
    factor_set = FactorSet({}, dialect)
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        location, prefix = f"{path.name} line {number}", _NAME_PREFIX.match(line)
        if prefix is None:
            factor_set.skipped[f"line {number}"] = f"{location}: expected name = formula, not {line[:60]!r}"
        elif (name := prefix[1]) in factor_set.formulas:
            factor_set.skipped[f"line {number}"] = f"{location}: the name {name[:60]!r} is already defined"
        else:
            factor_set.formulas[name], factor_set.locations[name] = (
                line[prefix.end() :],
                f"{location} ({name[:60]})",
            )
    return factor_set
