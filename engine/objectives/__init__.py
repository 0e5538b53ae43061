"""The objectives that a search minimizes."""
