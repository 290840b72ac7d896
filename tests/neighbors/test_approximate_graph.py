"""The approximate graph's recall, measured against brute force on every row."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import config_context, knn_graph
from gpuclust._arrays import Tuning, to_host
from gpuclust._search.approximate import candidate_index, ivf_graph, projection
from gpuclust._search.approximate.nn_descent import DescentGraph
from gpuclust._search.exact import ivf
from gpuclust._search.sharded import approximate as sharded
from gpuclust_kernels.neighbors.nn_descent import JoinState
from gpuclust_kernels.runtime.kernel import TileKernel
from gpuclust_kernels.topk.sorted_lists import TopK
from tests.support.datasets import compute_exact_knn, make_read_only
from tests.support.gpu_fixtures import record_launches

K = 10


@pytest.fixture(autouse=True)
def small_ivf_lists(monkeypatch):
    monkeypatch.setattr(ivf_graph, "_LIST_SIZE", 20)


@pytest.fixture
def descent_outcomes(monkeypatch):
    """Run NN-descent on small input after two probes, and record whether it reaches its target."""
    monkeypatch.setattr(ivf_graph, "_INITIAL_ROWS", 0)
    monkeypatch.setattr(ivf_graph, "_MIN_INITIAL_PROBES", 2)
    monkeypatch.setattr(ivf_graph, "_DESCENT_COST", Tuning(0.01, 0.01))
    monkeypatch.setattr(sharded, "_STREAMED_DESCENT_COST", Tuning(0.01, 0.01))
    return record_results(monkeypatch, DescentGraph, "run_rounds")


@pytest.fixture
def projected_indexes(monkeypatch):
    """Allow a projection of small input, and record each index on one, or None."""
    monkeypatch.setattr(projection, "_MIN_ROWS", Tuning(0, 0))
    return record_results(monkeypatch, candidate_index, "_build_projected")


def record_results(monkeypatch, owner, name):
    results, function = [], getattr(owner, name)

    def call_and_record(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, call_and_record)
    return results


def make_manifold(n, dimensions, n_features=40):
    """Sample a curved manifold. More `dimensions` scatter a row's neighbors over more lists."""
    random = np.random.default_rng(0)
    angles = random.normal(size=(n, dimensions)) @ random.normal(size=(dimensions, n_features))
    return np.sin(angles / np.sqrt(dimensions))


def build_approximate(X, **options):
    return knn_graph(X, K, **{"method": "approximate", "random_state": 0} | options)


def compute_recall(X, metric="euclidean", **options):
    """Check the invariants of an approximate graph, and return its recall."""
    distances, indices = build_approximate(X, metric=metric, **options)
    dense = X.toarray() if scipy.sparse.issparse(X) else X
    ranked, order = compute_exact_knn(dense, len(dense), metric)
    exact = np.take_along_axis(ranked, np.take_along_axis(np.argsort(order), indices, 1), 1)
    assert_allclose(distances, exact, rtol=1e-6, atol=1e-12)
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(indices)) > 0).all()
    return (exact <= ranked[:, K - 1, None] * (1 + 1e-9)).mean()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_reaches_its_target_without_exact_search(device, metric):
    assert 0.9 <= compute_recall(make_read_only(make_manifold(1200, 8)), metric) < 1


def test_recall_follows_the_target():
    # The cheap probes alone reach 0.9 here, so only higher targets can differ from the first.
    X, targets = make_read_only(make_manifold(3000, 14)), [0.6, 0.93, 0.98]
    recalls = [compute_recall(X, target_recall=target) for target in targets]
    assert (np.array(recalls) >= targets).all()
    assert recalls[0] < recalls[1] < recalls[2] < 1


def test_noise_falls_back_to_exact_search():
    assert (
        compute_recall(
            make_read_only(np.random.default_rng(0).normal(size=(1500, 200))), target_recall=0.99
        )
        == 1
    )


@pytest.mark.parametrize("separation", [300, 1e5])
def test_tight_clusters_use_a_more_precise_prefilter(device, separation):
    X = make_manifold(1200, 6) + separation * np.eye(3, 40)[np.arange(1200) % 3]
    assert 0.9 <= compute_recall(make_read_only(X)) < 1


def test_recall_includes_rows_below_the_prefilter_resolution():
    X = make_manifold(2000, 6)
    X[:300] = X[:300] / 1000 + 3
    assert compute_recall(make_read_only(X), target_recall=0.95) >= 0.95


def test_large_values_in_wide_rows_do_not_overflow_int8():
    X = np.sign(make_manifold(900, 6, n_features=3000))
    X[::50, 0] = 500
    assert compute_recall(make_read_only(X)) >= 0.9


def test_duplicates_and_outliers():
    X = np.vstack(
        [np.repeat(make_manifold(6, 3), 150, axis=0), make_manifold(600, 5), 50 * np.eye(40)]
    )
    assert compute_recall(make_read_only(X)) >= 0.9


def test_two_level_quantizer(device, monkeypatch):
    monkeypatch.setattr(ivf, "_MAX_FLAT_CENTERS", 30)
    monkeypatch.setattr(ivf, "_CENTERS_PER_LIST", 4)
    assert 0.9 <= compute_recall(make_read_only(make_manifold(1200, 8))) < 1


def test_sparse_rows_use_nn_descent(device):
    X = scipy.sparse.csr_matrix(
        np.maximum(make_manifold(500, 30, n_features=400) - 0.97, 0).astype("f4")
    )
    assert 0.8 <= compute_recall(X, "cosine", target_recall=0.8) < 1


@pytest.mark.full
def test_sparse_near_duplicates_are_listed_once(descent_outcomes):
    # A correlation distance near zero rounds differently in its two directions.
    X = np.maximum(make_manifold(300, 30, n_features=400) - 0.9, 0)
    X = scipy.sparse.csr_matrix(np.vstack([X, 3 * X]))
    indices = build_approximate(X, metric="correlation", target_recall=0.7)[1]
    assert descent_outcomes == [True]
    assert (np.diff(np.sort(indices)) > 0).all()


def test_seeded_result_is_independent_of_thread_count():
    X = make_read_only(make_manifold(9000, 12))
    one, many = build_approximate(X, n_jobs=1), build_approximate(X, n_jobs=5)
    assert_array_equal(one, many)
    assert not np.array_equal(one[1], build_approximate(X, random_state=1)[1])


@pytest.mark.full
@pytest.mark.cuda
@pytest.mark.parametrize("capability", ["90", "120"])
def test_join_tile_assembles_without_spills_or_float64(cuda, descent_outcomes, capability):
    from gpuclust_kernels.backends.cuda import target as cuda_target
    from tests.support.ptx_emulator import assemble_ptx

    with record_launches() as launches:
        build_approximate(make_manifold(700, 20))
    (kernel, signature), *_ = [
        (launch.kernel, launch.signature)
        for launch in launches
        if isinstance(launch.kernel, TileKernel)
        and getattr(launch.signature[-1], "cls", None) is JoinState
    ]
    report = assemble_ptx(cuda_target.get_ptx(kernel, signature, capability), capability)
    assert report.spill_bytes == 0
    assert not report.float64_instructions


@pytest.mark.parametrize("metric", ["cosine", pytest.param("cityblock", marks=pytest.mark.full)])
def test_nn_descent_reaches_the_target_from_two_probes(device, descent_outcomes, metric):
    assert 0.9 <= compute_recall(make_read_only(make_manifold(700, 20)), metric) < 1
    assert descent_outcomes == [True]


def test_nn_descent_widens_its_lists_when_it_stalls(descent_outcomes, monkeypatch):
    monkeypatch.setattr(ivf_graph, "_MIN_DEGREE", 4)
    widenings = record_results(monkeypatch, DescentGraph, "_widen_lists")
    assert compute_recall(make_manifold(1500, 25), "cosine", target_recall=0.97) >= 0.97
    assert descent_outcomes == [True]
    assert widenings


def test_stalled_nn_descent_falls_back(descent_outcomes, monkeypatch):
    monkeypatch.setattr(ivf_graph, "_MIN_DEGREE", 5)
    monkeypatch.setattr(ivf_graph, "_MAX_DEGREE", 5)
    assert compute_recall(make_manifold(1500, 25), "cosine") >= 0.9
    assert descent_outcomes == [False]


def test_nn_descent_with_duplicates_and_a_hub(descent_outcomes):
    X = make_manifold(1200, 30)
    X[:200], X[200] = np.repeat(X[:5], 40, axis=0), 0
    assert compute_recall(make_read_only(X), target_recall=0.95) >= 0.95
    assert descent_outcomes == [True]


def test_nn_descent_is_independent_of_thread_count(descent_outcomes):
    X = make_read_only(make_manifold(9000, 20))
    assert_array_equal(build_approximate(X, n_jobs=1), build_approximate(X, n_jobs=5))
    assert descent_outcomes == [True, True]


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.full])],
    indirect=True,
)
def test_streamed_nn_descent(device, descent_outcomes, monkeypatch):
    results = record_results(monkeypatch, sharded, "_descend_until_target")
    with config_context(memory_limit=2**21):
        assert 0.9 <= compute_recall(make_read_only(make_manifold(1100, 20, 256)), "cosine") < 1
    assert descent_outcomes == [True]
    assert results[0] is not None


def test_lists_keep_the_lowest_distinct_pairs_in_both_directions(device, request):
    random, row_count, size = np.random.default_rng(0), 60, 16
    scores = random.integers(0, 30, (row_count, row_count)).astype(np.float32)
    scores += scores.T
    rows = np.arange(row_count, dtype=np.int32)
    put = request.getfixturevalue("cuda").xp.asarray if device == "cuda" else np.asarray
    order = put(rows)
    offered = random.integers(0, row_count, (row_count, 40), dtype=np.int32)
    graph = DescentGraph(order, size)
    values = np.take_along_axis(scores, offered, 1)
    graph.insert_topk(order, TopK(put(values), put(offered), 40))
    is_offered = np.zeros(scores.shape, bool)
    is_offered[rows[:, None], offered] = is_offered[offered, rows[:, None]] = True
    is_offered[rows, rows] = False
    expected = np.argsort(np.where(is_offered, scores, np.inf), kind="stable")[:, :size]
    assert_array_equal(to_host(graph.get_candidates(order, size + 1).indices)[:, 1:], expected)


@pytest.mark.parametrize(("dimensions", "expected"), [(3, []), (25, [True])])
def test_sample_chooses_between_probes_and_rounds(monkeypatch, dimensions, expected):
    monkeypatch.setattr(ivf_graph, "_INITIAL_ROWS", 200)
    monkeypatch.setattr(ivf_graph, "_DESCENT_COST", Tuning(0.3, 0.3))
    outcomes = record_results(monkeypatch, DescentGraph, "run_rounds")
    assert compute_recall(make_manifold(2000, dimensions)) >= 0.9
    assert outcomes == expected


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_rows_of_low_rank_are_projected(projected_indexes, metric):
    X = make_read_only(make_manifold(1500, 7, n_features=256))
    assert 0.95 <= compute_recall(X, metric, target_recall=0.95) < 1
    assert projected_indexes[0][0].coarse.dataset.n_features == 64


def test_nn_descent_on_a_projection(projected_indexes, descent_outcomes):
    assert compute_recall(make_manifold(1500, 7, n_features=256), target_recall=0.97) >= 0.97
    assert projected_indexes[0] is not None
    assert descent_outcomes == [True]


def test_projection_that_loses_the_neighbors_is_rejected(projected_indexes):
    # The cluster centers hold nearly all of the variance, but do not order the rows in a cluster.
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 256)) + 8 * random.normal(size=(6, 256))[np.arange(1500) % 6]
    assert compute_recall(make_read_only(X)) >= 0.9
    assert projected_indexes == [None]


@pytest.mark.parametrize("outlier", [1e3, 1e15])
def test_projection_tolerates_outliers(projected_indexes, outlier):
    X = make_manifold(2600, 5, n_features=256).astype(np.float32)
    X[7] *= outlier
    assert compute_recall(make_read_only(X)) >= 0.9
    assert len(projected_indexes) == 1
