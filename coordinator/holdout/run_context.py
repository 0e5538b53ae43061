"""The inputs of a run's searches: data, plan, splits and evaluation settings."""

import logging
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from skerry.coordinator.config import RunConfig
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.split import Split, split_rows
from skerry.coordinator.holdout.evaluation import EvaluationSettings, build_evaluation_settings
from skerry.coordinator.holdout.walk_forward import build_splits
from skerry.coordinator.metrics.metrics import is_panel
from skerry.coordinator.search.plan import SearchPlan, make_plan
from skerry.coordinator.search.state import SearchState
from skerry.engine.errors import SkerryError

_log = logging.getLogger("skerry")


@dataclass(frozen=True, eq=False)
class SearchJob:
    """A repetition of the main search: on a walk-forward fold, or on permuted targets."""

    kind: Literal["fold", "null"]
    number: int
    split: Split

    def __str__(self) -> str:
        return f"{'fold' if self.kind == 'fold' else 'null run'} {self.number}"


class RunContext(NamedTuple):
    """The inputs that all searches of a run share. `plan` is that of a new main search."""

    plan: SearchPlan
    dataset: Dataset
    evaluation_settings: EvaluationSettings
    imputation: str

    @property
    def budget(self) -> str:
        """The budget in the form that is stored with each finished search."""
        search = self.plan.algorithm.search
        return f"generations={search.generations} seconds={search.seconds} evaluations={search.evaluations}"

    def make_plan(self, split: Split, checkpoint: SearchState | None) -> SearchPlan:
        """Return the plan for `split`. A search with a `checkpoint` has the islands that it began with."""
        stored_kinds = checkpoint.auxiliary_kinds if checkpoint else None
        return make_plan(self.plan.config, self.dataset, split, self.plan.parameters.seed, stored_kinds)

    def is_within_budget(self, checkpoint: SearchState) -> bool:
        return checkpoint.generation <= (self.plan.last_generation or checkpoint.generation)


def prepare_run(config: RunConfig, stored_data_hash: str | None) -> tuple[RunContext, Split, list[SearchJob]]:
    """Load and validate the data and settings. Return the context, the main search's split and the jobs."""
    dataset = load_dataset(config.data)
    if stored_data_hash and dataset.split_groups:
        # A run that was stored before dependent rows were grouped resumes on its original split.
        ungrouped = replace(dataset, splits_by_row=True)
        dataset = ungrouped if ungrouped.digest == stored_data_hash else dataset
    main_split, folds = build_splits(dataset, config.split, config.seed)
    plan = make_plan(config, dataset, main_split, config.seed)
    holdout_split = split_rows(dataset, config.split, config.seed) if folds else main_split
    null_run_count = config.verdict.null_runs
    if null_run_count and not len(holdout_split.test):
        raise SkerryError(f"null runs need test rows, but split.test is {config.split.test}")
    settings = build_evaluation_settings(config, dataset, plan.parameters.objective_name, holdout_split.train)
    if null_run_count and settings.horizon > 1 and is_panel(dataset) and dataset.entities is None:
        raise SkerryError(
            f"null runs at horizon {settings.horizon} need data.entity, to keep the overlap of each "
            "entity's targets; set it, or set null_runs = 0"
        )
    check_leaks(dataset, holdout_split.train, config.split.horizon)
    for note in dataset.notes:
        _log.info("note: %s", note)
    jobs = [SearchJob("fold", number, fold) for number, fold in enumerate(folds, 1)]
    jobs += [SearchJob("null", number, holdout_split) for number in range(1, null_run_count + 1)]
    return RunContext(plan, dataset, settings, config.data.blanks), main_split, jobs
