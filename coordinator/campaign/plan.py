"""Expansion of a campaign's settings to experiments. Invalid settings are reported before any run starts."""

import logging
from dataclasses import dataclass
from typing import Any

from skerry.coordinator.campaign.baseline_identities import BASELINE_IDENTITIES
from skerry.coordinator.campaign.cache_key import compute_cache_key
from skerry.coordinator.campaign.config import CampaignConfig, DatasetSettings, MethodSettings, prefix_errors
from skerry.coordinator.campaign.estimator_identity import identify_estimator
from skerry.coordinator.campaign.run_task import RunSpec, find_seed_parameters, list_splits
from skerry.coordinator.campaign.store import DatasetMetadata, Experiment, Manifest
from skerry.coordinator.config import AlgorithmConfig
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.split import measure_lookahead
from skerry.coordinator.metrics.naive_baseline import NaiveRule, resolve_naive_rule
from skerry.coordinator.search.plan import SearchPlan, make_plan
from skerry.engine.errors import SkerryError, suggest_name

_log = logging.getLogger("skerry")


@dataclass(frozen=True)
class CampaignPlan:
    """`datasets` is indexed by data hash; `run_specs` and `search_plans` (archipelagos only) by run key."""

    manifest: Manifest
    datasets: dict[str, Dataset]
    run_specs: dict[str, RunSpec]
    search_plans: dict[str, SearchPlan]


def plan_campaign(config: CampaignConfig) -> CampaignPlan:
    """Load the datasets of `config`, and create an experiment for each dataset and method."""
    experiments, dataset_metadata, run_specs = [], [], {}
    datasets, search_plans = dict[str, Dataset](), dict[str, SearchPlan]()
    estimator_identities = {
        name: identify_estimator(method.estimator, name)
        for name, method in config.methods.items()
        if method.estimator is not None
    }
    for dataset_name, settings in config.datasets.items():
        with prefix_errors(f"datasets.{dataset_name}"):
            dataset, naive_rule, metadata = _prepare_dataset(dataset_name, settings, config.seeds[0])
        datasets.setdefault(dataset.digest, dataset)
        dataset_metadata.append(metadata)
        split = list_splits(dataset, settings.split, config.seeds[0])[0]
        for method_name, method in config.methods.items():
            with prefix_errors(f"methods.{method_name} on {dataset_name}"):
                learner = _create_learner(method, naive_rule)
                plan = make_plan(learner, dataset, split, 0) if isinstance(learner, AlgorithmConfig) else None
                if plan:
                    identity: Any = plan.algorithm.model_dump(), plan.adaptive, config.curves
                elif method.baseline is None:
                    identity = estimator_identities[method_name]
                elif learner is naive_rule:
                    identity = naive_rule.get_identity()
                else:
                    identity = BASELINE_IDENTITIES[method.baseline]
                key = compute_cache_key(
                    dataset.digest, settings.split.model_dump(mode="json"), settings.blanks, identity
                )
            run_specs[key] = RunSpec(dataset.digest, settings.split, settings.blanks, learner, config.curves)
            if plan:
                search_plans[key] = plan
            ignores_seed = learner is naive_rule or (
                method.baseline is not None and not find_seed_parameters(learner)
            )
            kind = method.baseline or (plan.parameters.objective_name if plan else "estimator")
            is_deterministic = ignores_seed and not metadata.shuffled
            experiments.append(Experiment(dataset_name, method_name, key, kind, is_deterministic))
    report_settings = config.report.model_dump(mode="json")
    manifest = Manifest(config.seeds, tuple(dataset_metadata), tuple(experiments), report_settings)
    return CampaignPlan(manifest, datasets, run_specs, search_plans)


def _prepare_dataset(
    name: str, settings: DatasetSettings, seed: int
) -> tuple[Dataset, NaiveRule, DatasetMetadata]:
    """Load a dataset. Check it for leakage and select its naive rule on the training rows of `seed`."""
    dataset = load_dataset(settings)
    splits = list_splits(dataset, settings.split, seed)
    split = splits[0]
    lookahead = measure_lookahead(dataset, settings.split, split.train)
    check_leaks(dataset, split.train, settings.split.horizon)
    for note in dataset.notes:
        _log.info("note on %s: %s", name, note)
    naive_rule = resolve_naive_rule(settings.naive, dataset, split.train, lookahead)
    row_counts = len(split.train), len(split.validation), sum(len(fold.test) for fold in splits)
    is_shuffled = not dataset.is_chronological and any(row_counts[1:])
    feature_count = len(dataset.feature_names)
    metadata = DatasetMetadata(name, dataset.target, feature_count, row_counts, is_shuffled, str(naive_rule))
    return dataset, naive_rule, metadata


def _create_learner(method: MethodSettings, naive_rule: NaiveRule) -> Any:
    """Return the value of `RunSpec.learner` for `method`."""
    if method.estimator is not None:
        return method.estimator
    if method.baseline is None:
        return AlgorithmConfig(search=method.search, migration=method.migration, islands=method.islands)
    if method.baseline == "naive":
        return naive_rule
    from skerry.coordinator.campaign.baselines import BASELINES

    if method.baseline not in BASELINES:
        suggestion = suggest_name(method.baseline, [*BASELINES, "naive"])
        raise SkerryError(f"unknown baseline {method.baseline!r}; {suggestion}")
    return BASELINES[method.baseline]()
