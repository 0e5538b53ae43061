"""Many islands, many runs, and the user."""

if __name__ != "skerry.coordinator":  # A second module name would poison Numba's cache.
    raise ImportError("import this folder as skerry.coordinator")
