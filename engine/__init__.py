"""Array mathematics: the language, its evaluator, objectives, regressions and the model."""

if __name__ != "skerry.engine":  # A second module name would corrupt Numba's cache.
    raise ImportError(f"import this package as skerry.engine, not as {__name__}")
