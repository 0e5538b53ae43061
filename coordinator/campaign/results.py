"""The stored runs of a campaign, as tables and curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, islice

import numpy as np
import pandas as pd

from skerry.coordinator.campaign.config import METRICS, CampaignReportSettings
from skerry.coordinator.campaign.store import CampaignStore, Experiment, Manifest, RunRecord
from skerry.coordinator.config import validate_settings
from skerry.engine.arrays import Floats, Ints
from skerry.engine.objectives.registry import OBJECTIVES

MAX_CURVE_RUNS = 500
_MAX_CURVE_POINTS = 400
_INTEGER_COLUMNS = ("size", "generations", "evaluations")
_NUMERIC_COLUMNS = (*METRICS, *_INTEGER_COLUMNS, "seconds")
_TEXT_COLUMNS = ("status", "error", "model", "release")
_SEEDS_PER_CHUNK = 500


@dataclass(frozen=True, eq=False)
class CampaignTables:
    store: CampaignStore
    manifest: Manifest

    @cached_property
    def settings(self) -> CampaignReportSettings:
        return validate_settings(CampaignReportSettings, self.manifest.report)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per dataset, method and seed. Its `status` is `finished`, `failed` or `missing`."""
        chunks = (
            self._read_rows(experiment, seeds)
            for experiment in self.manifest.experiments
            for seeds in batched(self.manifest.seeds, _SEEDS_PER_CHUNK, strict=False)
        )
        return pd.concat(chunks, ignore_index=True).astype(dict.fromkeys(_INTEGER_COLUMNS, "Int64"))

    @cached_property
    def metrics(self) -> list[str]:
        """The reported metrics that some run has. IC and order are defaults only with a ranking objective."""
        kinds = {experiment.kind for experiment in self.manifest.experiments}
        has_ranking = any(kind in OBJECTIVES and OBJECTIVES[kind].is_ranking for kind in kinds)
        names = ("ic", "order", "mae", "mse") if has_ranking else ("mae", "mse")
        defaults = [f"{split_name}_{name}" for name in names for split_name in ("train", "test")]
        return [metric for metric in self.settings.metrics or defaults if self.table[metric].notna().any()]

    def get_sample(self, dataset: str, method: str, metric: str) -> Floats:
        """Return the value of `metric` for each seed, or NaN where the run has none."""
        seed_count = len(self.manifest.seeds)
        start = self._experiment_indices[dataset, method] * seed_count
        return self._columns[metric][start : start + seed_count]

    def get_finite_values(self, dataset: str, method: str, metric: str) -> Floats:
        sample = self.get_sample(dataset, method, metric)
        return sample[~np.isnan(sample)]

    def get_median(self, dataset: str, method: str, metric: str) -> float:
        values = self.get_finite_values(dataset, method, metric)
        return float(np.median(values)) if len(values) else np.nan

    def read_curves(self, experiment: Experiment) -> tuple[Ints, Floats] | None:
        """Return sampled generation numbers, and quartiles of shape (3, generations, `CURVE_NAMES`).

        A run that stopped early is padded with its last values.
        """

        def iterate_curves() -> Iterator[Floats]:
            records = (self.store.read_record(experiment.get_run_id(seed)) for seed in self.manifest.seeds)
            with_curves = (record for record in records if record and record.curves)
            return map(RunRecord.decode_curves, islice(with_curves, MAX_CURVE_RUNS))

        if not (generation_count := max(map(len, iterate_curves()), default=0)):
            return None
        indices = np.unique(np.linspace(0, generation_count - 1, _MAX_CURVE_POINTS).round().astype(np.int64))
        values = np.array([curves.take(indices, axis=0, mode="clip") for curves in iterate_curves()])
        with np.errstate(invalid="ignore"):
            return indices + 1, np.quantile(values, [0.25, 0.5, 0.75], axis=0)

    @cached_property
    def _experiment_indices(self) -> dict[tuple[str, str], int]:
        return {
            (experiment.dataset, experiment.method): index
            for index, experiment in enumerate(self.manifest.experiments)
        }

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        return {name: self.table[name].to_numpy(np.float64, na_value=np.nan) for name in _NUMERIC_COLUMNS}

    def _read_rows(self, experiment: Experiment, seeds: tuple[int, ...]) -> pd.DataFrame:
        numbers, texts = np.full((len(seeds), len(_NUMERIC_COLUMNS)), np.nan), list[tuple[str | None, ...]]()
        for row_index, run in enumerate(map(experiment.get_run_id, seeds)):
            if record := self.store.read_record(run):
                numbers[row_index] = [record.metrics.get(name, np.nan) for name in _NUMERIC_COLUMNS]
                model_path = self.store.get_model_path(run).relative_to(self.store.path).as_posix()
                texts.append(("finished", None, model_path if record.model_hash else None, record.release))
            elif failure := self.store.read_failure(run):
                texts.append(("failed", failure.cause, None, None))
            else:
                texts.append(("missing", None, None, None))
        return pd.concat(
            [
                pd.DataFrame({"dataset": experiment.dataset, "method": experiment.method, "seed": seeds}),
                pd.DataFrame(numbers, columns=_NUMERIC_COLUMNS),
                pd.DataFrame(texts, columns=_TEXT_COLUMNS, dtype="str"),
            ],
            axis=1,
        )
