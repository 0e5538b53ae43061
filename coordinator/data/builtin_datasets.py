"""The built-in datasets that `data.dataset` selects by name."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
from platformdirs import user_cache_path

from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.simulated_bars import simulate_bars
from skerry.coordinator.data.simulated_market import simulate_market
from skerry.engine.errors import SkerryError, suggest_name

ARCHIVE_URL = "https://archive.ics.uci.edu/static/public"
DOW_JONES_SHA256 = "24b8f83168153d9cd0bc6121d3979bd8c70fb7b58a94b920194135cbe003090b"

# Table 1 of Castelli et al., without the target. Its `date` is the weekday, from 1 for Monday.
PAPER_FEATURES = (
    *("weekday", "open", "high", "low", "close", "volume", "percent_change_price"),
    *("percent_change_volume_over_last_wk", "previous_weeks_volume"),
    *("days_to_next_dividend", "percent_return_next_dividend"),
)


def load_builtin_dataset(name: str) -> pd.DataFrame:
    """Return the dataset `name`, with its default target, period and entity as `TableMetadata`."""
    if name not in _LOADERS:
        raise SkerryError(f"unknown dataset {name!r}; {suggest_name(name, _LOADERS)}")
    return _LOADERS[name]()


def _load_dow_jones() -> pd.DataFrame:
    path = _fetch_file("dow_jones_index.data", "312/dow+jones+index.zip")
    if hashlib.sha256(path.read_bytes()).hexdigest() != DOW_JONES_SHA256:
        raise SkerryError(
            f"{path} is not the published Dow Jones file; replace it, or set path to read it as is"
        )
    table = read_table(path)
    table.insert(3, "weekday", table["date"].dt.day_of_week + 1)
    withheld = ("quarter", "weekday", "next_weeks_open", "next_weeks_close")
    metadata = TableMetadata(
        target="percent_change_next_weeks_price",
        period="date",
        entity="stock",
        withheld=withheld,
        target_unit="percent",
    )
    return metadata.attach_to(table)


def _load_istanbul() -> pd.DataFrame:
    path = _fetch_file("data_akbilgic.xlsx", "247/istanbul+stock+exchange.zip")
    table = read_table(path)
    if table.shape != (536, 10):
        raise SkerryError(f"{path} is not the published Istanbul workbook of 536 days; delete or replace it")
    table.columns = pd.Index(["date", "ISE_TL", "ISE_USD", *table.columns[3:]])
    table = table.assign(next_return=table["ISE_TL"].shift(-1), next_return_usd=table["ISE_USD"].shift(-1))
    return TableMetadata(
        target="next_return", period="date", withheld=("next_return_usd",), target_unit="fraction"
    ).attach_to(table)


def _load_simulated_market() -> pd.DataFrame:
    return TableMetadata(
        target="next_return", period="date", entity="ticker", target_unit="fraction"
    ).attach_to(simulate_market())


def _fetch_file(file_name: str, archive_path: str) -> Path:
    """Return the path of `file_name` in SKERRY_DATA or the cache, downloading `archive_path` if necessary."""
    cache_directory = user_cache_path("skerry") / "data"
    for directory in (os.environ.get("SKERRY_DATA"), cache_directory):
        if directory and (path := Path(directory, file_name)).is_file():
            return path
    import pooch

    url = f"{ARCHIVE_URL}/{archive_path}"
    try:
        unzip = pooch.Unzip([file_name], extract_dir=".")
        pooch.retrieve(url, known_hash=None, fname=f"{file_name}.zip", path=cache_directory, processor=unzip)
        (cache_directory / file_name).stat()  # pooch ignores a member that the archive lacks
    except (OSError, BadZipFile, KeyError) as error:
        raise SkerryError(
            f"{file_name} could not be downloaded ({type(error).__name__}). Fetch {url}, unzip it, and put "
            f"{file_name} in {cache_directory}, or in the directory in environment variable SKERRY_DATA"
        ) from None
    finally:
        if (download_path := cache_directory / f"{file_name}.zip").is_file():
            download_path.unlink(missing_ok=True)
    return cache_directory / file_name


_LOADERS: dict[str, Callable[[], pd.DataFrame]] = {
    "dow-jones": _load_dow_jones,
    "istanbul": _load_istanbul,
    "simulated-bars": simulate_bars,
    "simulated-market": _load_simulated_market,
}
