"""Worker pools: in-process, on a private local Ray, or on an existing cluster."""
