"""Input size limits. Each is checked before the corresponding allocation."""

from skerry.engine.errors import SkerryError

MAX_TEXT_BYTES = 4 * 2**30
MAX_LINE_LENGTH = 2**20
MAX_RAGGED_LINES = 200_000
MAX_WORKBOOK_BYTES = 2**29  # uncompressed
MAX_WORKBOOK_MEMORY_BYTES = 2_500_000_000  # bytes of address space
MAX_SHEET_CELLS = 20_000_000  # from A1 to the last row and column
MAX_COLUMNS = 20_000
MAX_CELLS = 1_000_000_000
MAX_PRICE_GRID_CELLS = 100_000_000  # periods x entities


def check_limit(amount: int, limit: int, description: str) -> None:
    """Raise SkerryError if `amount` exceeds `limit`. `description` follows the limit in the message."""
    if amount > limit:
        raise SkerryError(f"too large: the limit is {limit:,} {description}")
