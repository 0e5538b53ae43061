"""The objectives by name. To add one, subclass `Objective` and list the class here."""

from skerry.engine.errors import SkerryError
from skerry.engine.objectives.arc.objective import ArcObjective
from skerry.engine.objectives.base import Objective, ObjectiveName
from skerry.engine.objectives.regression import MaeObjective, MseObjective

OBJECTIVES: dict[ObjectiveName, type[Objective]] = {
    objective.name: objective for objective in (ArcObjective, MseObjective, MaeObjective)
}


def validate_objective_name(name: object) -> ObjectiveName:
    """Return `name`, or raise `SkerryError` if it is not a key of `OBJECTIVES`."""
    if not isinstance(name, str) or name not in OBJECTIVES:
        raise SkerryError(f"objective must be one of {', '.join(OBJECTIVES)}, not {name!r}")
    return name


def get_default_objective(has_cross_sections: bool) -> type[Objective]:
    """Return ARC if the data has periods of several rows (`has_cross_sections`), and otherwise MSE."""
    return ArcObjective if has_cross_sections else MseObjective
