"""Expressions to values, by a compiled interpreter over blocks of rows."""
