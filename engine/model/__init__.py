"""The fitted model: its graph, its output bounds and its file format."""
