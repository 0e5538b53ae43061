import numpy as np
import pytest

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.config import AlgorithmConfig, validate_settings
from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.plan import make_plan
from skerry.coordinator.search.topology import list_senders
from skerry.engine.errors import SkerryError
from skerry.engine.objectives.arc.objective import arc_fitness
from skerry.islands.settings import ROW_WISE_KINDS

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = X[:, 0] * X[:, 1] + abs(X[:, 2]) + 0.3 * RNG.normal(size=600)
PERIODS = np.arange(600) // 20
ALL_KINDS = [{"kind": kind, "population": 8} for kind in ROW_WISE_KINDS]


def run_test_search(
    X=X, y=Y, periods=None, islands=None, migration=None, pool=None, options=None, validation=0.2, **keys
):
    dataset = from_arrays(X, y, periods)
    config = validate_settings(
        AlgorithmConfig, {"search": keys, "islands": islands, "migration": migration or {}}
    )
    split = split_rows(dataset, SplitSettings(test=0, validation=validation), 0)
    return run_search(
        make_plan(config, dataset, split, 0), dataset, split, pool or InlinePool(), **options or {}
    )


def test_topology_senders():
    assert list_senders("ring", 3) == [[2], [0], [1]]
    assert list_senders("star", 3) == [[1, 2], [0], [0]]
    assert list_senders("full", 3) == [[1, 2], [0, 2], [0, 1]]
    assert list_senders("none", 2) == [[], []]
    assert list_senders("ring", 1) == [[]]


@pytest.mark.parametrize("topology", ["ring", "star", "full", "none"])
def test_migrants_follow_topology_and_are_logged(topology):
    log = run_test_search(
        islands=ALL_KINDS[2:6], migration={"topology": topology, "every": 2}, generations=6
    ).migrations
    links = {(sender, index) for index, senders in enumerate(list_senders(topology, 4)) for sender in senders}
    assert set(zip(log.source, log.target, strict=True)) == links
    assert len(log) == 2 * 2 * len(links)


def test_hall_of_fame_sends_migrants():
    migration = {"topology": "none", "hall_of_fame": 2, "every": 2}
    log = run_test_search(islands=ALL_KINDS[:5], migration=migration, generations=6).migrations
    assert set(log.source_kind) == {"hall_of_fame"}
    assert log.accepted.any()


def test_result_is_independent_of_worker_count():
    def search_panel(pool=None):
        return run_test_search(
            periods=PERIODS, islands=ALL_KINDS, migration={"every": 3}, generations=10, pool=pool
        )

    inline = search_panel()
    for workers in (1, 2):
        with open_pool(workers) as pool:
            on_ray = search_panel(pool)
        assert on_ray.model == inline.model
        assert on_ray.history.equals(inline.history)
        assert on_ray.migrations.equals(inline.migrations)


@pytest.mark.parametrize("islands", [None, ALL_KINDS], ids=["default", "all kinds"])
def test_resumed_search_equals_uninterrupted_search(islands):
    states, keys = [], {"islands": islands, "migration": {"every": 2, "hall_of_fame": 1}, "generations": 7}
    expected = run_test_search(**keys, options={"callback": lambda result: states.append(result.state)})
    for state in states[:3]:
        resumed = run_test_search(**keys, options={"resume": state})
        assert resumed.model == expected.model
        assert resumed.history.equals(expected.history)


def test_timed_search_is_reproduced_by_generation_count():
    timed = run_test_search(seconds=0.4)
    assert timed.stopped == "seconds"
    assert run_test_search(generations=max(timed.generations, 1)).model == timed.model


def test_evaluation_budget_counts_every_candidate():
    result = run_test_search(islands=ALL_KINDS[:2], evaluations=200)
    assert (result.stopped, result.generations, result.evaluations) == ("evaluations", 11, 192)


def test_exact_fit_stops_search():
    result = run_test_search(y=3 * X[:, 0] * X[:, 1] - 1, generations=1000)
    assert (result.stopped, result.model.size) == ("exact", 5)
    assert result.generations <= 30


def test_unbudgeted_search_stops_early():
    result = run_test_search()
    assert result.stopped == "converged"
    assert np.mean((result.model.predict(X) - Y) ** 2) < 0.1


def test_callback_runs_each_epoch_and_stops_search():
    generations = []

    def callback(result):
        generations.append(result.generations)
        return result.epoch == 2

    assert (
        run_test_search(generations=100, migration={"every": 3}, options={"callback": callback}).stopped
        == "callback"
    )
    assert generations == [3, 6]


def test_arc_metric_is_geometric_mean_over_periods():
    result = run_test_search(periods=PERIODS, generations=3)
    rows = result.split.train
    for point in result.front:
        fitness = arc_fitness(point.model.predict(X[rows], PERIODS[rows]), Y[rows], PERIODS[rows])
        assert point.train == pytest.approx(np.prod(fitness.score) ** (1 / len(fitness.score)))


def test_front_has_ascending_size_and_descending_loss():
    front = run_test_search(generations=20).state.hall_of_fame.front
    assert len(front) > 3
    assert (np.diff([entry.individual.size for entry in front]) > 0).all()
    assert (np.diff([entry.loss for entry in front]) < 0).all()


def test_best_model_of_all_generations_is_retained():
    result = run_test_search(islands=[{"kind": "pgm"}], generations=15, validation=0, migration={"every": 1})
    assert np.mean((result.model.predict(X) - Y) ** 2) == pytest.approx(result.history.best.min())


def test_champion_has_provenance_of_each_term():
    islands = [{"kind": "gsgp", "population": 20}, {"kind": "mvl"}]
    result = run_test_search(islands=islands, generations=12, migration={"every": 2}, validation=0)
    terms = result.model.provenance()
    assert len(terms) == len(result.model.graph.terms)
    assert {(term["island"], term["kind"]) for term in terms} <= {(0, "gsgp"), (1, "mvl")}
    imported_terms = [
        term for entry in result.state.snapshots[0].imported_individuals for term in entry.origins.terms
    ]
    assert {term.route[-1][1] for term in imported_terms} == {0}


def test_extreme_constant_and_duplicate_columns():
    features = np.column_stack([RNG.integers(-1, 2, 600), np.ones(600), X[:, 0], X[:, 0], X[:, 1] * 1e150])
    result = run_test_search(features, X[:, 0] + 0.1 * X[:, 2], islands=ALL_KINDS, generations=6)
    assert np.mean((result.model.predict(features) - X[:, 0]) ** 2) < 0.01


@pytest.mark.parametrize("periods", [None, PERIODS], ids=["table", "panel"])
def test_constant_target_gives_constant_model(periods):
    assert run_test_search(y=np.full(600, 2.5), periods=periods, generations=3).model.predict(
        X, periods
    ) == pytest.approx(2.5)


def test_ranking_preserves_sign():
    model = run_test_search(y=-X[:, 0], periods=PERIODS, generations=5).model
    assert (arc_fitness(model.predict(X, PERIODS), -X[:, 0], PERIODS).order == 1).all()


def test_noisy_wide_table_gives_small_model():
    rng = np.random.default_rng(1)
    features, test_features = rng.normal(size=(2, 100, 300))
    model = run_test_search(features, 2 * features[:, 7] + rng.normal(size=100), generations=30).model
    assert model.size <= 10
    assert np.mean((model.predict(test_features) - 2 * test_features[:, 7]) ** 2) < 0.4


def test_improving_islands_get_larger_work_share():
    result = run_test_search(generations=5)
    work_shares = result.state.work_shares
    assert work_shares[result.champion.individual.origins.birth.island] > 1 > min(work_shares)


def test_model_is_independent_of_test_row_count():
    def fit_model(row_count):
        dataset = from_arrays(X[:row_count], Y[:row_count], PERIODS[:row_count])
        split = split_rows(dataset, SplitSettings(test_from=15), 0)
        plan = make_plan(
            validate_settings(AlgorithmConfig, {"search": {"generations": 5}}), dataset, split, 0
        )
        return run_search(plan, dataset, split, InlinePool()).model

    assert fit_model(400) == fit_model(600)


def test_formulas_seed_syntactic_islands_only():
    formulas = ["mvlregress(x1*x2, abs(x3));"]
    unguided_islands = [{"kind": "mvl", "tries": 1, "greed": 0}]
    champion = run_test_search(islands=unguided_islands, formulas=formulas, generations=1).champion
    assert champion.individual.origins.birth.operator == "seed"
    with pytest.raises(SkerryError, match="islands of WFFs"):
        run_test_search(islands=["gsgp"], formulas=formulas)


def test_state_size_is_bounded():
    sizes = []

    def callback(result):
        sizes.append(
            len(result.state.hall_of_fame.entries)
            + sum(len(snapshot.members) for snapshot in result.state.snapshots)
        )

    islands = [{"kind": "mvl", "population": 2, "tries": 20}]
    run_test_search(islands=islands, generations=2000, max_size=40, options={"callback": callback})
    assert max(sizes) <= 2 * 40 + 2
