"""Islands that evolve factors with panel operators from raw series."""
