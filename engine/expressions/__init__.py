"""The postfix representation of expressions, their primitives and their simplification."""
