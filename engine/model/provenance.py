"""The provenance of a formula and of its terms."""

from typing import NamedTuple

_MAX_ROUTE_LENGTH = 8


class Origin(NamedTuple):
    """Where a WFF or a term was created. `route` has its latest migrations, as (epoch, receiving island)."""

    island: int
    kind: str
    generation: int
    operator: str
    route: tuple[tuple[int, int], ...] = ()

    def record_migration(self, epoch: int, island: int) -> Origin:
        """Return a copy whose `route` ends with a migration to `island` in `epoch`."""
        return Origin(*self[:-1], (*self.route, (epoch, island))[-_MAX_ROUTE_LENGTH:])


class Provenance(NamedTuple):
    """The origin of a WFF (`birth`), of each parent, and of each term in the order of `Graph.terms`."""

    birth: Origin
    parents: tuple[Origin, ...]
    terms: tuple[Origin, ...]

    def record_migration(self, epoch: int, island: int) -> Provenance:
        """Return a copy in which the WFF and its terms have migrated to `island` in `epoch`."""
        terms = tuple(origin.record_migration(epoch, island) for origin in self.terms)
        return Provenance(self.birth.record_migration(epoch, island), self.parents, terms)
