"""Every rule that chooses the champion and the model that is delivered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skerry.coordinator.search.hall_of_fame import HallOfFame, HallOfFameEntry
from skerry.coordinator.training_data import TrainingData
from skerry.engine.arrays import Ints
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import MAX_READABLE_SIZE, fits_every_row
from skerry.islands.individual import Individual, compute_size_penalty
from skerry.islands.problem import SearchParameters

_EXACTNESS_CACHE_SIZE = 256


@dataclass(frozen=True)
class SelectionSettings:
    """Tuned constants of model selection. Penalties are deviance per node, times `compute_size_penalty`."""

    training_weight: float = 0.3
    """The weight of the penalized training deviance; that of the validation deviance is 1."""
    size_penalty: float = 3.3
    """About the training deviance that one node removes by chance."""
    max_overfit_ratio: float = 10
    """A training loss counts as at least the validation loss divided by this, since less is interpolation."""
    min_period_count: int = 4
    """The validation periods needed to estimate the correlation of the rows within a period."""
    ensemble_standard_errors: float = 0.5
    """The lead on the validation rows that an ensemble needs over the best formula."""
    min_ensemble_parts: int = 5
    """The validation loss parts needed to estimate that standard error."""
    refit_size_penalty: float = 0.7
    """The penalty of a refitted formula's nodes up to the champion's size; others have `size_penalty`."""
    max_refit_growth: int = 2
    """The nodes by which a refitted formula may exceed a champion of readable size."""


class ModelSelector:
    """Compares models by deviance. Few validation rows are noisy, so the training rows count a little too."""

    def __init__(
        self,
        training_data: TrainingData,
        validation_rows: Ints,
        parameters: SearchParameters,
        settings: SelectionSettings,
    ) -> None:
        self._training_data, self._validation_rows, self._settings = training_data, validation_rows, settings
        self._objective = parameters.create_objective(training_data.panel)
        self._unit_penalty = compute_size_penalty(len(training_data.panel.columns))
        self.training_row_count = training_data.panel.row_count
        self.validation_row_count = len(validation_rows)
        self._exactness_cache: dict[Graph, bool] = {}

    def select_champion(self, hall_of_fame: HallOfFame) -> HallOfFameEntry | None:
        """Return the best formula, or the ensemble if it is significantly better."""
        formula, ensemble = self.select_best_formula(hall_of_fame), hall_of_fame.ensemble
        return ensemble if formula and ensemble and self._is_ensemble_better(ensemble, formula) else formula

    def select_best_formula(self, hall_of_fame: HallOfFame) -> HallOfFameEntry | None:
        """Return the smallest exact entry, or else the one with the lowest selection score."""
        if not (entries := hall_of_fame.entries):
            return None
        return next(
            filter(self.is_exact, entries), entries[np.argmin(self.compute_selection_scores(entries))]
        )

    def is_exact(self, entry: HallOfFameEntry) -> bool:
        """Return whether `entry` fits every row. In a mean loss, large targets hide errors on small ones."""
        is_negligible = max(entry.loss, entry.selection_loss) <= self._objective.exact_loss
        graph = entry.individual.graph
        return (
            is_negligible and not any(term.is_factor for term in graph.terms) and self._fits_every_row(graph)
        )

    def compute_selection_scores(self, entries: Sequence[HallOfFameEntry]) -> list[float]:
        """Return a score for each of `entries`, lower if better; without validation, the training loss."""
        if not self.validation_row_count:
            return [entry.loss for entry in entries]
        objective, settings = self._objective, self._settings
        row_weight, penalty = self._compute_row_weight(entries), settings.size_penalty * self._unit_penalty
        scores = []
        for entry in entries:
            loss = (
                entry.loss
                if objective.is_ranking
                else max(entry.loss, entry.selection_loss / settings.max_overfit_ratio)
            )
            training = row_weight * objective.compute_deviance(loss, self.training_row_count)
            validation = row_weight * objective.compute_deviance(
                entry.selection_loss, self.validation_row_count
            )
            scores.append(
                validation + settings.training_weight * (training + penalty * entry.individual.size)
            )
        return scores

    def select_refit_model(
        self, champion: HallOfFameEntry, refit_individuals: Sequence[Individual]
    ) -> Individual:
        """Return the best of `champion` and `refit_individuals` on the training and validation rows together.

        Only an ensemble can replace an ensemble, and only a formula a formula.
        """
        settings, individual = self._settings, champion.individual
        row_count = self.training_row_count + self.validation_row_count
        loss_sum = (
            champion.loss * self.training_row_count + champion.selection_loss * self.validation_row_count
        )
        is_formula = individual.graph.grammar is not None

        def compute_score(competitor: Individual) -> float:
            excess_size = max(0, competitor.size - individual.size)
            penalty = settings.refit_size_penalty * competitor.size
            penalty += (settings.size_penalty - settings.refit_size_penalty) * excess_size
            deviance = self._objective.compute_deviance(competitor.loss, row_count)
            return deviance + is_formula * self._unit_penalty * penalty

        max_size = (
            individual.size + settings.max_refit_growth if individual.size <= MAX_READABLE_SIZE else np.inf
        )
        competitors = [
            other
            for other in refit_individuals
            if is_formula == bool(other.graph.grammar) and other.size <= max_size
        ]
        if not competitors or self.is_exact(champion):
            return individual
        best = min(competitors, key=compute_score)
        champion_score = compute_score(replace(individual, loss=loss_sum / row_count))
        return individual if champion_score <= compute_score(best) else best

    def _is_ensemble_better(self, ensemble: HallOfFameEntry, formula: HallOfFameEntry) -> bool:
        """Test the lead of `ensemble` on the validation rows. Its size overstates its degrees of freedom."""
        settings, lead = self._settings, formula.validation_parts - ensemble.validation_parts
        if (
            formula.individual.size <= MAX_READABLE_SIZE
            or self.is_exact(formula)
            or len(lead) < settings.min_ensemble_parts
        ):
            return False
        return bool(lead.mean() > settings.ensemble_standard_errors * lead.std(ddof=1) / np.sqrt(len(lead)))

    def _compute_row_weight(self, entries: Sequence[HallOfFameEntry]) -> float:
        """Return the effective sample size per row, from the variance of a ranking's loss across periods."""
        part_count = len(entries[0].validation_parts) if entries else 0
        if not self._objective.is_ranking or part_count < self._settings.min_period_count:
            return 1.0
        variance = float(np.median([entry.validation_parts.var(ddof=1) for entry in entries]))
        return 1 / max(1.0, variance * self.validation_row_count / part_count)

    def _fits_every_row(self, graph: Graph) -> bool:
        if graph not in self._exactness_cache:
            panels = [self._training_data.panel]
            if self.validation_row_count:
                panels.append(self._training_data.build_panel(self._validation_rows))
            predictions = np.concatenate([graph.evaluate(panel.columns, panel.periods) for panel in panels])
            targets = np.concatenate([panel.targets for panel in panels])
            if len(self._exactness_cache) >= _EXACTNESS_CACHE_SIZE:
                self._exactness_cache.clear()
            self._exactness_cache[graph] = fits_every_row(predictions, targets)
        return self._exactness_cache[graph]
