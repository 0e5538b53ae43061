"""Migration topologies."""


def list_senders(topology: str, island_count: int) -> list[list[int]]:
    """Return, for each island, the indices that it receives migrants from. A star's hub has index 0."""
    indices = range(island_count)
    match topology:
        case "ring":
            links = [[(index - 1) % island_count] for index in indices]
        case "star":
            links = [[0] if index else list(indices) for index in indices]
        case "full":
            links = [list(indices) for _ in indices]
        case _:
            links = [[] for _ in indices]
    return [[sender for sender in senders if sender != index] for index, senders in enumerate(links)]
