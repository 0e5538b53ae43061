"""Factor mining in the coordinator: the islands' input, and the model that combines their factors."""
