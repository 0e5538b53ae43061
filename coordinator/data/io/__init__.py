"""File formats to typed tables, and CSV output."""
