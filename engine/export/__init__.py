"""A model in other languages: NumPy, SymPy and LaTeX."""
