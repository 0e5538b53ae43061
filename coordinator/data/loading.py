"""`load_dataset`: the dataset of a config's `[data]` table."""

from skerry.coordinator.data.dataset import Dataset, convert_source_table, load_source_table
from skerry.coordinator.data.settings import DataSettings


def load_dataset(settings: DataSettings) -> Dataset:
    """Read the table of `settings`. With `settings.prices`, it holds raw prices."""
    if settings.prices is None:
        return convert_source_table(load_source_table(settings), settings)
    from skerry.coordinator.data.price_dataset import load_price_dataset  # Deferred: it imports Numba.

    return load_price_dataset(settings)
