"""Pairwise distances and kernels against SciPy and scikit-learn."""

import decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics as reference
from sklearn.metrics.pairwise import haversine_distances, nan_euclidean_distances

from gpuclust import NearestNeighbors
from gpuclust._distances.core.metric_dataset import MetricDataset
from gpuclust._distances.pairwise import dispatch, expanded_euclidean
from gpuclust.metrics import (
    pairwise_distances,
    pairwise_distances_argmin,
    pairwise_distances_argmin_min,
    pairwise_distances_chunked,
    pairwise_kernels,
    silhouette_samples,
)

N_FEATURES = 37
WEIGHTS = np.arange(N_FEATURES) / 7
POSITIONS = np.random.default_rng(5).normal(size=N_FEATURES)


def make_rows(n_rows, seed=0, n_features=N_FEATURES, dtype="f8"):
    """Return read-only non-negative rows, half of whose entries are 0."""
    X = np.random.default_rng(seed).normal(size=(n_rows, n_features)).clip(0).astype(dtype)
    X.setflags(write=False)
    return X


def wrap_cdist(name, **parameters):
    return lambda X, Y: cdist(X, Y, name, **parameters)


def normalize_rows(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def make_kernel_distance(**parameters):
    def compute_distances(X, Y):
        kxx, kyy = (np.diag(reference.pairwise_kernels(Z, **parameters)) for Z in (X, Y))
        return np.sqrt(kxx[:, None] - 2 * reference.pairwise_kernels(X, Y, **parameters) + kyy)

    return compute_distances


def compute_kl(u, v):
    return scipy.stats.entropy(u + 0.1, v + 0.1)


def compute_wasserstein(u, v):
    return scipy.stats.wasserstein_distance(POSITIONS, POSITIONS, u, v)


def make_case(name, parameters=None, expected=None):
    expected = expected or wrap_cdist(name, **(parameters or {}))
    return name, parameters or {}, expected


CASES = {
    **{name: make_case(name) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev")},
    **{name: make_case(name) for name in ("cosine", "correlation", "seuclidean", "mahalanobis")},
    **{name: make_case(name) for name in ("hamming", "canberra", "braycurtis", "jensenshannon")},
    "minkowski": make_case("minkowski", {"p": 3}),
    "weighted": make_case("minkowski", {"p": 1.5, "w": WEIGHTS}),
    "weighted-l2": make_case("euclidean", {"w": WEIGHTS}),
    "weighted-max": make_case("chebyshev", {"w": WEIGHTS}),
    "jaccard": make_case("jaccard", expected=lambda X, Y: cdist(X != 0, Y != 0, "jaccard")),
    "dice": make_case("dice", expected=lambda X, Y: cdist(X != 0, Y != 0, "dice")),
    "chord": make_case("chord", expected=lambda X, Y: cdist(normalize_rows(X), normalize_rows(Y))),
    "gaussian": make_case(
        "kernel", {"gamma": 0.002}, make_kernel_distance(metric="rbf", gamma=0.002)
    ),
    "polynomial": make_case("kernel", {"kernel": "poly"}, make_kernel_distance(metric="poly")),
    "hellinger": make_case(
        "hellinger", {}, lambda X, Y: cdist(normalize_rows(X**0.5), normalize_rows(Y**0.5)) / 2**0.5
    ),
    "kl": make_case("kl", {"smoothing": 0.1}, wrap_cdist(compute_kl)),
    "symmetric_kl": make_case(
        "symmetric_kl",
        {"smoothing": 0.1},
        wrap_cdist(lambda u, v: (compute_kl(u, v) + compute_kl(v, u)) / 2),
    ),
    "histograms": make_case(
        "wasserstein", {"positions": POSITIONS}, wrap_cdist(compute_wasserstein)
    ),
    "samples": make_case(
        "wasserstein", {"samples": True}, wrap_cdist(scipy.stats.wasserstein_distance)
    ),
    "nan_euclidean": make_case("nan_euclidean", expected=cdist),
    "callable": make_case(
        lambda u, v, by: by * abs(u - v).sum(), {"by": 1}, wrap_cdist("cityblock")
    ),
}
# Each kind of kernel, and each step or finish that is not plain arithmetic, once on the GPU.
ON_GPU_IN_CI = {"euclidean", "mahalanobis", "jaccard", "gaussian", "kl", "hamming", "callable"}


def check_matrices(key, dtype, tolerance):
    metric, parameters, expected = CASES[key]
    X, Y = make_rows(23, 0, dtype=dtype), make_rows(70, 1, dtype=dtype)
    actual = pairwise_distances(X, Y, metric, **parameters)
    assert actual.dtype == dtype
    assert_allclose(actual, expected(X.astype("f8"), Y.astype("f8")), rtol=tolerance)
    twice = np.vstack([Y, Y[:5]])
    square = pairwise_distances(twice, metric=metric, **parameters)
    assert not square.diagonal().any()
    assert not square.diagonal(len(Y)).any()
    if metric != "kl":
        assert_array_equal(square, square.T)
    if metric not in ("seuclidean", "mahalanobis"):
        assert_array_equal(square[:9], pairwise_distances(twice[:9], twice, metric, **parameters))


@pytest.mark.parametrize("key", CASES)
def test_float64(key):
    check_matrices(key, "f8", 1e-11)


@pytest.mark.parametrize(
    "key",
    [pytest.param(key, marks=[] if key in ON_GPU_IN_CI else pytest.mark.full) for key in CASES],
)
def test_float32(device, key):
    check_matrices(key, "f4", 2e-6)


@pytest.mark.full
@pytest.mark.parametrize("key", CASES)
def test_float64_on_gpu(cuda, key):
    check_matrices(key, "f8", 1e-11)


@pytest.mark.small
def test_gpu_input_stays_there(cuda):
    X = make_rows(70, dtype="f4")
    on_gpu = cuda.xp.asarray(X)
    cuda.counters.reset()
    with cuda.schedule(reverse=True):
        actual = pairwise_distances(on_gpu)
    assert cuda.counters.downloads.largest <= 64
    assert cuda.counters.uploads.largest <= 64
    assert_allclose(actual.get(), cdist(X, X), rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "mahalanobis"])
@pytest.mark.parametrize("signs", [[1], [1, -1]])
def test_float32_offsets(metric, signs):
    X = (make_rows(300, n_features=20) + 1e4 * np.resize(signs, (300, 1))).astype("f4")
    wide = X.astype("f8")
    expected = squareform(pdist(wide, metric))
    if metric == "cosine":
        expected = cdist(normalize_rows(wide), normalize_rows(wide), "sqeuclidean") / 2
    tolerance = 3e-3 if metric == "cosine" and len(signs) == 2 else 1e-5
    assert_allclose(pairwise_distances(X, metric=metric), expected, rtol=tolerance)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_squares_stay_in_range(scale):
    X = (make_rows(20) * scale).astype("f4")
    assert_allclose(pairwise_distances(X), cdist(X, X), rtol=1e-6)


def compute_decimal_minkowski(X, p):
    """Return Minkowski distances computed in `Decimal`, whose exponents reach a million."""
    exact = [[decimal.Decimal(value) for value in row] for row in X.tolist()]
    root = decimal.Decimal(1) / p

    def compute_distance(u, v):
        return float(sum(abs(x - y) ** p for x, y in zip(u, v, strict=True)) ** root)

    return np.array([[compute_distance(u, v) for v in exact] for u in exact])


@pytest.mark.parametrize(
    ("device", "container"),
    [
        ("cpu", np.asarray),
        ("cpu", scipy.sparse.csr_array),
        pytest.param("cuda", np.asarray, marks=pytest.mark.cuda),
        pytest.param("cuda", scipy.sparse.csr_array, marks=[pytest.mark.cuda, pytest.mark.full]),
    ],
    indirect=["device"],
)
@pytest.mark.parametrize(("p", "scale"), [(400, 100), (3, 1e140)])
def test_minkowski_powers_stay_in_range(device, monkeypatch, container, p, scale):
    monkeypatch.setattr(dispatch, "_MAX_DENSIFIED_SIZE", 0)
    X = (make_rows(14, n_features=150) - 1).clip(0) * np.geomspace(1 / scale, scale, 14)[:, None]
    X[4], X[9] = X[5], -X[8]
    expected = compute_decimal_minkowski(X, p)
    for Y in None, container(X.copy()):
        assert_allclose(pairwise_distances(container(X), Y, "minkowski", p=p), expected, rtol=1e-13)
    search = NearestNeighbors(n_neighbors=3, p=p).fit(container(X))
    assert_allclose(search.kneighbors()[0], np.sort(expected)[:, 1:4], rtol=1e-13)


def test_many_tasks_and_threads():
    X = make_rows(1100, dtype="f4")
    actual = pairwise_distances(X, n_jobs=3)
    assert_allclose(actual, cdist(X, X), rtol=1e-6)
    assert_array_equal(actual, pairwise_distances(X, X.copy(), n_jobs=1))


@pytest.mark.parametrize("n_rows", [1, 32, 65, 211])
def test_symmetric_computation_is_bitwise_equal(device, n_rows):
    X = make_rows(n_rows, n_features=260, dtype="f4")
    actual = pairwise_distances(X, n_jobs=3)
    assert_allclose(actual, cdist(X, X), rtol=1e-6)
    assert_array_equal(actual, pairwise_distances(X, X.copy(), n_jobs=1))


def test_silhouettes_of_wide_rows(device):
    X, labels = make_rows(70, n_features=260, dtype="f4"), np.arange(70) % 4
    expected = reference.silhouette_samples(X.astype("f8"), labels)
    assert_allclose(silhouette_samples(X, labels), expected, atol=1e-6)


def test_zero_rows():
    X = np.array([[0, 0], [0, 0], [3, 4], [-3, -4]])
    assert_allclose(pairwise_distances(X, metric="cosine")[1:3], [[0, 0, 1, 1], [1, 1, 0, 2]])
    assert_array_equal(pairwise_distances(X, metric="jaccard")[1], [0, 0, 1, 1])
    assert_array_equal(pairwise_kernels(X, metric="cosine")[1], 0)


def test_cosine_violates_the_triangle_inequality_and_chord_does_not():
    X = [(-0.591, 0.027), (-1.517, -1.363), (1.178, -0.934)]
    cosine, chord = (pairwise_distances(X, metric=name) for name in ("cosine", "chord"))
    assert_allclose([cosine[0, 1] + cosine[1, 2], cosine[0, 2]], [1.455068, 1.811124], atol=1e-6)
    assert chord[0, 1] + chord[1, 2] >= chord[0, 2]


def test_haversine(device):
    X = np.random.default_rng(0).uniform([-1.57, -3.14], [1.57, 3.14], (40, 2))
    X[1] = X[0] + 1e-5
    assert_allclose(pairwise_distances(X, metric="haversine"), haversine_distances(X), rtol=1e-10)


def test_nan_euclidean():
    X = np.where(
        np.random.default_rng(1).random((30, 4)) < 0.4, np.nan, make_rows(30, n_features=4) + 1
    )
    expected = nan_euclidean_distances(X, X.copy())
    assert np.isnan(expected).any()
    assert_allclose(pairwise_distances(X, metric="nan_euclidean"), expected, atol=1e-7)


def test_kl_is_infinite_without_support():
    actual = pairwise_distances([[1, 0], [1, 1]], metric="kl")
    assert_allclose(actual, [[0, np.log(2)], [np.inf, 0]])


def test_mahalanobis_ignores_units_and_dependent_columns():
    X = make_rows(50, n_features=4)
    skewed = np.column_stack([X * [1e-8, 1, 1e8, 1], X[:, 1] + X[:, 3], np.full(50, 0.1)])
    expected = cdist(X, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    assert_allclose(pairwise_distances(skewed, metric="mahalanobis"), expected, rtol=1e-9)
    assert_allclose(pairwise_distances(X, metric="mahalanobis", V=np.cov(X.T)), expected)


def check_sparse(key, monkeypatch):
    monkeypatch.setattr(dispatch, "_MAX_DENSIFIED_SIZE", 0)
    metric, parameters, expected = CASES[key]
    X = (make_rows(30, n_features=150) - 1).clip(0)
    X[1], X[2] = X[0], X[0] * (1 + 1e-7)
    matrix = scipy.sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    actual = pairwise_distances(matrix, metric=metric, **parameters)
    assert_allclose(actual, expected(X, X), rtol=1e-10, atol=1e-15)
    assert_array_equal(actual, actual.T)
    assert actual[0, 1] == actual[3, 3] == 0
    assert_allclose(pairwise_distances(X[:4], matrix, metric, **parameters), actual[:4], atol=1e-14)


def test_sparse(device, monkeypatch):
    check_sparse("euclidean", monkeypatch)


@pytest.mark.parametrize(
    "key",
    [
        "correlation",
        "chebyshev",
        *(
            pytest.param(key, marks=pytest.mark.full)
            for key in ("cosine", "cityblock", "jaccard", "hamming", "hellinger", "canberra")
        ),
    ],
)
def test_sparse_metrics(key, monkeypatch):
    check_sparse(key, monkeypatch)


def test_forms_of_input():
    X = (make_rows(20, n_features=6) * 4).round()
    forms = [X.astype(int), np.asfortranarray(X), X.tolist(), pd.DataFrame(X).astype("Int64")]
    for form in [*forms, scipy.sparse.coo_matrix(X), np.repeat(X, 2, axis=1)[:, ::2]]:
        for metric in ("euclidean", "hamming", "nan_euclidean", "gower", "dtw"):
            expected = pairwise_distances(X, metric=metric)
            assert_array_equal(pairwise_distances(form, metric=metric), expected)


def test_chunks():
    X = make_rows(50)
    chunks = list(pairwise_distances_chunked(X, metric="mahalanobis", working_memory=0.003))
    assert [len(chunk) for chunk in chunks] == [7] * 7 + [1]
    assert_array_equal(np.vstack(chunks), pairwise_distances(X, metric="mahalanobis"))
    offsets = pairwise_distances_chunked(
        X, reduce_func=lambda chunk, start: start + np.arange(len(chunk)), working_memory=0
    )
    assert_array_equal(np.concatenate(list(offsets)), np.arange(50))
    with pytest.raises(ValueError, match=r"length 1\. Rows in its input: 50"):
        next(pairwise_distances_chunked(X, reduce_func=lambda chunk, start: [0]))


@pytest.mark.parametrize("axis", [0, 1])
def test_argmin(axis):
    X, Y = make_rows(40, 0), np.vstack([make_rows(9, 1)] * 2)
    expected = cdist(X, Y)
    indices, distances = pairwise_distances_argmin_min(X, Y, axis=axis)
    assert_array_equal(indices, expected.argmin(axis))
    assert_allclose(distances, expected.min(axis))
    precomputed = pairwise_distances_argmin(expected, Y, axis=axis, metric="precomputed")
    assert_array_equal(precomputed, indices)


@pytest.mark.parametrize("name", reference.pairwise.kernel_metrics())
def test_kernels(name):
    X, Y = make_rows(20, 0), make_rows(45, 1)
    options = {"metric": name, "filter_params": True}
    for parameters in ({}, {"gamma": 0.2, "coef0": 0.5, "degree": 2}):
        expected = reference.pairwise_kernels(X.copy(), Y.copy(), **options, **parameters)
        assert_allclose(pairwise_kernels(X, Y, **options, **parameters), expected, rtol=1e-12)


def test_kernel_on_each_device(device):
    X = make_rows(20, dtype="f4")
    actual = pairwise_kernels(scipy.sparse.csr_matrix(X), metric="rbf")
    assert actual.dtype == np.float32
    assert_allclose(actual, reference.pairwise_kernels(X.astype("f8"), metric="rbf"), rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, np.nan]], {}, "NaN"),
        ([[1, np.inf]], {"metric": "nan_euclidean"}, "infinity"),
        ([[1, 2]], {"Y": [[1]]}, "X has 2 and Y has 1"),
        ([[1, 2]], {"metric": "nearness"}, "'metric' parameter"),
        ([[1, 2]], {"metric": "cosine", "w": [1, 1]}, "does not take"),
        ([[1, 2]], {"metric": "gower", "window": 1}, "does not take"),
        ([[1, 2]], {"metric": "minkowski", "w": [1, -1]}, "negative"),
        ([[1, 2]], {"metric": "minkowski", "w": [1]}, "shape"),
        ([[1, 2]], {"metric": "mahalanobis", "VI": [[1, 2], [2, 1]]}, "semi-definite"),
        ([[1, 2, 3]], {"metric": "haversine"}, "2 columns"),
        ([[1, -2]], {"metric": "hellinger"}, "Negative"),
        ([[1, 2], [0, 0]], {"metric": "kl"}, "Row 1 is all zeros"),
        ([[1, 2]], {"metric": "precomputed"}, "square"),
        ([[1, 2]], {"metric": lambda u, v: u.fill(0)}, "read-only"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(X, **options)


def test_too_large_a_matrix():
    with pytest.raises(MemoryError, match="pairwise_distances_chunked"):
        pairwise_distances(np.zeros((3_000_000, 1), "f4"))


@pytest.fixture
def small_products(monkeypatch):
    """Use the expanded Euclidean form for small matrices, however many pairs need recomputing."""
    for name, value in ("_MIN_FEATURES", 8), ("_MIN_ROWS", 8), ("_PROBE_ROWS", 8):
        monkeypatch.setattr(expanded_euclidean, name, value)
    monkeypatch.setattr(expanded_euclidean, "_MAX_RECOMPUTED_FRACTION", 1)


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("cosine", marks=pytest.mark.full)])
def test_expanded_form_has_no_cancellation(device, small_products, metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, N_FEATURES)) + 1e3
    X[:60] = X[0] + rng.normal(size=(60, N_FEATURES)) * np.geomspace(1e-9, 1, 60)[:, None]
    X[-1] = X[70]
    actual = pairwise_distances(X, metric=metric)
    if metric == "cosine":
        assert_allclose(
            actual,
            cdist(normalize_rows(X), normalize_rows(X), "sqeuclidean") / 2,
            rtol=1e-9,
            atol=1e-20,
        )
    else:
        assert_allclose(actual, cdist(X, X), rtol=1e-12)
    assert actual[70, -1] == 0
    assert_array_equal(actual, actual.T)
    assert_array_equal(pairwise_distances(X[[77, 3]], X, metric=metric), actual[[77, 3]])


def test_expanded_form_preserves_integer_ties():
    X = np.random.default_rng(0).integers(0, 9, (520, 260)) + 1e6
    assert dispatch.make_distance_matrix(*[MetricDataset(X)] * 2)._centered is not None
    assert_array_equal(pairwise_distances(X[:40], X), cdist(X[:40], X))


def test_tight_clusters_disable_the_expanded_form():
    X = make_rows(520, n_features=260) + 1e3 * (np.arange(520) % 2)[:, None]
    assert dispatch.make_distance_matrix(*[MetricDataset(X)] * 2)._centered is None
