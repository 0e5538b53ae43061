"""Island populations and their operators."""

if __name__ != "skerry.islands":  # A second module name would corrupt Numba's cache.
    raise ImportError("import this package as skerry.islands")
