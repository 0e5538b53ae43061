"""Geometric semantic islands: `gsgp`, `hybrid` and `slim`."""
