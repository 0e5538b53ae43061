"""Sets of named factors: their values on a table, and their performance on prices."""
