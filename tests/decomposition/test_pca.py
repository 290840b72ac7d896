"""PCA against scikit-learn in float64 and R, on both devices."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import PCA
from gpuclust._solvers.eigen import iterative
from tests.support.paths import REFERENCE
from tests.support.pca_reference import fit_reference, make_count_data, make_decaying_data

SOLVERS = ["auto", "full", "covariance_eigh", "arpack", "randomized"]
SPARSE_SOLVERS = [solver for solver in SOLVERS if solver != "full"]
ATTRIBUTES = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
]


def assert_same_fit(actual, reference, tolerance):
    assert (actual.n_components_, actual.n_samples_) == (
        reference.n_components_,
        reference.n_samples_,
    )
    for name in ATTRIBUTES:
        expected = getattr(reference, name)
        assert_allclose(
            getattr(actual, name), expected, rtol=tolerance, atol=tolerance, err_msg=name
        )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(120, 20), (20, 120)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-9)])
def test_solvers_match_scikit_learn(device, solver, shape, dtype, tolerance):
    X = make_decaying_data(*shape, dtype=dtype)
    pca, expected = PCA(4, svd_solver=solver, random_state=0), fit_reference(X, 4)
    scores = pca.fit_transform(X)
    assert pca.device_.startswith(device)
    assert_same_fit(pca, expected, tolerance)
    assert_allclose(scores, expected.transform(X), atol=10 * tolerance)
    assert_array_equal(scores, pca.transform(X))
    assert {getattr(pca, name).dtype for name in ATTRIBUTES} | {scores.dtype} == {X.dtype}


@pytest.mark.parametrize("solver", SPARSE_SOLVERS)
@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_sparse_input_is_centered(device, solver, shape):
    X = make_count_data(*shape, density=1)
    pca = PCA(3, svd_solver=solver, random_state=np.random.RandomState(0))
    scores, expected = pca.fit_transform(X), fit_reference(X, 3)
    assert scores.dtype == pca.components_.dtype == np.float32
    assert_same_fit(pca, expected, 1e-4)
    assert_allclose(scores, expected.transform(X), atol=1e-3)
    assert_allclose(pca.transform(X.toarray()), scores, atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh", "arpack"])
@pytest.mark.parametrize("shape", [(600, 480), (480, 600)])
def test_iteration_converges_on_a_flat_spectrum(device, solver, shape):
    X = np.random.default_rng(0).normal(size=shape)
    assert_same_fit(PCA(5, svd_solver=solver, random_state=0).fit(X), fit_reference(X, 5), 1e-8)


@pytest.mark.parametrize("shape", [(900, 500), (500, 900)])
def test_iteration_on_sparse_counts(shape):
    X = make_count_data(*shape)
    pca = PCA(20, svd_solver="arpack", random_state=np.random.RandomState(0)).fit(X)
    assert_same_fit(pca, fit_reference(X, 20), 1e-4)


def test_iteration_finds_every_copy_of_a_repeated_variance():
    sizes = np.concatenate([np.full(30, 1.02), np.linspace(1, 0.1, 470)])
    X = scipy.sparse.vstack([scipy.sparse.diags(sizes), scipy.sparse.diags(-sizes)])
    pca = PCA(32, svd_solver="arpack", tol=1e-6, random_state=0).fit(X)
    assert_allclose(pca.singular_values_, np.sqrt(2) * sizes[:32], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_iteration_beyond_the_rank(dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(600, 3)) @ rng.normal(size=(3, 500))).astype(dtype)
    pca = PCA(20, svd_solver="arpack", whiten=True, random_state=0).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(20), atol=1e-5)
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), np.arange(20) < 3, atol=1e-4)


def test_tolerance_and_unconverged_iteration(monkeypatch):
    X = np.random.default_rng(0).normal(size=(500, 400))
    monkeypatch.setattr(iterative, "_MAX_ITER", 12)
    loose = PCA(2, svd_solver="arpack", tol=0.1, random_state=0).fit(X)
    assert_allclose(loose.singular_values_, fit_reference(X, 2).singular_values_, rtol=0.1)
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        PCA(2, svd_solver="arpack", random_state=0).fit(X)


@pytest.mark.parametrize("normalizer", ["auto", "QR", "LU", "none"])
def test_randomized_settings_improve_accuracy(normalizer):
    X = make_decaying_data(200, 100, decay=0.95)
    expected = fit_reference(X, 5).explained_variance_.sum()

    def compute_error(iterations, n_oversamples):
        pca = PCA(
            5, svd_solver="randomized", iterated_power=iterations, n_oversamples=n_oversamples
        )
        pca.set_params(power_iteration_normalizer=normalizer, random_state=0)
        return 1 - pca.fit(X).explained_variance_.sum() / expected

    assert compute_error(0, 1) > compute_error(4, 1) > compute_error(4, 20)
    assert compute_error(4, 20) < 1e-6


@pytest.mark.parametrize("n_components", [None, 0, 0.3, 0.9, 0.999, "mle"])
def test_number_of_components(device, n_components):
    X = make_decaying_data() + 0.05 * np.random.default_rng(1).normal(size=(120, 20))
    pca = PCA(n_components).fit(X)
    assert_same_fit(pca, fit_reference(X, n_components), 1e-8)
    assert pca.transform(X).shape == (120, pca.n_components_)


@pytest.mark.parametrize("noise", [0, 0.003, 0.02, 0.1, 0.3, 1])
def test_mle_rank_matches_scikit_learn(noise):
    X = make_decaying_data(300, 25) + noise * np.random.default_rng(1).normal(size=(300, 25))
    assert PCA("mle").fit(X).n_components_ == fit_reference(X, "mle").n_components_


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [3, 8])
def test_methods_match_scikit_learn(device, whiten, n_components):
    X = make_decaying_data(columns=8)
    pca, expected = (
        PCA(n_components, whiten=whiten).fit(X),
        fit_reference(X, n_components, whiten=whiten),
    )
    scores = expected.transform(X)
    assert_allclose(pca.transform(X), scores, atol=1e-9)
    assert_allclose(pca.inverse_transform(scores), expected.inverse_transform(scores), atol=1e-9)
    assert_allclose(pca.get_covariance(), expected.get_covariance(), atol=1e-9)
    assert_allclose(pca.get_precision(), expected.get_precision(), rtol=1e-7)
    assert_allclose(pca.score_samples(X), expected.score_samples(X), rtol=1e-7)
    assert pca.score(X) == pytest.approx(expected.score(X))


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="R's results are not available")
def test_matches_prcomp(device):
    result = json.loads((REFERENCE / "prcomp_usarrests.json").read_text())["result"]
    frame = pd.read_csv(REFERENCE / "inputs" / "USArrests.csv", index_col=0)
    pca = PCA()
    scores = pca.fit_transform((frame - frame.mean()) / frame.std())
    signs = np.sign((pca.components_.T * result["rotation"]).sum(axis=0))
    assert_allclose(np.sqrt(pca.explained_variance_), result["sdev"], rtol=1e-12)
    assert_allclose(pca.components_.T * signs, result["rotation"], atol=1e-12)
    assert_allclose(scores * signs, result["scores"], atol=1e-12)


@pytest.mark.parametrize(
    ("solver", "layout"),
    [(solver, np.asarray) for solver in SOLVERS]
    + [(solver, scipy.sparse.csr_matrix) for solver in SPARSE_SOLVERS],
)
@pytest.mark.parametrize(("offset", "dtype"), [(1e3, "f4"), (1e5, "f4"), (1.7e9, "f8")])
def test_large_offset(solver, layout, offset, dtype):
    X = np.random.default_rng(0).normal(size=(3000, 5)) * [3, 2, 1, 0.5, 0.2] + offset
    X = X.astype(dtype)
    shifted = X.astype("f8") - offset
    pca, expected = PCA(4, svd_solver=solver, random_state=0), fit_reference(shifted, 4)
    assert_allclose(pca.fit_transform(layout(X)), expected.transform(shifted), atol=1e-4)
    assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("factor", "dtype"), [(1e149, "f8"), (1e-149, "f8"), (1e30, "f4"), (1e-30, "f4")]
)
def test_extreme_units(solver, factor, dtype):
    X = make_decaying_data()
    pca, expected = (
        PCA(3, whiten=True, svd_solver=solver, random_state=0),
        fit_reference(X, 3, whiten=True),
    )
    assert_allclose(pca.fit_transform((X * factor).astype(dtype)), expected.transform(X), atol=1e-4)
    assert_allclose(pca.singular_values_ / factor, expected.singular_values_, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(300, 9), (9, 300)])
@pytest.mark.parametrize("offset", [0, 1000])
def test_whitening_leaves_null_directions_at_zero(solver, dtype, shape, offset):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(shape[0], 4)) @ rng.normal(size=(4, shape[1])) + offset).astype(dtype)
    pca = PCA(8, whiten=True, svd_solver=solver, random_state=0)
    scores = pca.fit_transform(X)
    assert_allclose(scores.var(axis=0, ddof=1), np.arange(8) < 4, atol=1e-3)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(8), atol=1e-5)
    assert_allclose(pca.inverse_transform(scores), X, atol=1e-3)
    assert np.isfinite(pca.score(X))


@pytest.mark.parametrize(("dtype", "decay"), [("f4", 0.8), ("f8", 0.55)])
@pytest.mark.parametrize("shape", [(4500, 40), (40, 4500)])
def test_auto_resolves_small_variances(dtype, decay, shape):
    X = make_decaying_data(*shape, decay=decay, dtype=dtype)
    assert_allclose(
        PCA(38).fit(X).singular_values_, fit_reference(X, 38).singular_values_, rtol=1e-3
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(40, 4), (4, 40)])
def test_constant_data(device, solver, shape):
    pca = PCA(2, whiten=True, svd_solver=solver)
    assert not pca.fit_transform(np.full(shape, 0.1)).any()
    assert not pca.explained_variance_ratio_.any()
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(2), atol=1e-12)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])
def test_a_row_has_the_same_scores_in_any_batch(device, layout):
    X = make_decaying_data(61, 45, decay=0.95, dtype="f4")
    pca = PCA(19, whiten=True).fit(X)
    expected = pca.transform(layout(X))
    assert_array_equal(pca.transform(layout(X[::-1]))[::-1], expected)
    for row in (0, 7, 60):
        assert_array_equal(pca.transform(layout(X[row : row + 1]))[0], expected[row])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(2500, 330), (330, 2500)])
def test_bits_do_not_depend_on_threads(solver, shape):
    X = make_decaying_data(*shape, decay=0.9, dtype="f4")
    one, three = (PCA(5, svd_solver=solver, random_state=0, n_jobs=jobs) for jobs in (1, 3))
    assert_array_equal(one.fit_transform(X), three.fit_transform(X))


def to_int64_csr(X):
    matrix = scipy.sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


@pytest.mark.parametrize(
    "container",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype("f2"),
        lambda X: X.astype("u1"),
        lambda X: X.astype(">f8"),
        np.ndarray.tolist,
        lambda X: pd.DataFrame(X).astype("Int64"),
        lambda X: pytest.importorskip("polars").DataFrame(X),
        scipy.sparse.csc_matrix,
        scipy.sparse.coo_array,
        to_int64_csr,
    ],
)
def test_containers_give_the_same_scores(container):
    X = make_count_data(50, 8, density=2).toarray().astype("f8")
    assert_allclose(PCA(3).fit_transform(container(X)), PCA(3).fit_transform(X), atol=1e-4)


def test_input_is_unchanged_even_without_copy():
    X = make_decaying_data().copy()
    PCA(3, copy=False, svd_solver="full").fit_transform(X)
    assert_array_equal(X, make_decaying_data())


def test_named_output():
    frame = pd.DataFrame(make_decaying_data(columns=3), columns=list("abc"), index=range(5, 125))
    scores = PCA(2).set_output(transform="pandas").fit_transform(frame)
    assert list(scores.columns) == ["pca0", "pca1"]
    assert scores.index.equals(frame.index)


@pytest.mark.parametrize(
    ("parameters", "pattern"),
    [
        ({"n_components": 21}, "between 0 and 20"),
        ({"n_components": 20, "svd_solver": "arpack"}, "between 1 and 19"),
        ({"n_components": 0.5, "svd_solver": "randomized"}, "needs all the variances"),
        ({"n_components": "mle"}, "n_samples >= n_features"),
        *(({"n_components": value}, "'n_components'") for value in (-1, 1.0, "all", True)),
        ({"svd_solver": "lobpcg"}, "'svd_solver'"),
        ({"whiten": "yes"}, "'whiten'"),
        ({"tol": -1}, "'tol'"),
        ({"iterated_power": "many"}, "'iterated_power'"),
        ({"n_oversamples": 0}, "'n_oversamples'"),
        ({"power_iteration_normalizer": "qr"}, "'power_iteration_normalizer'"),
        ({"random_state": "seed"}, "'random_state'"),
    ],
)
def test_bad_parameters_are_named(parameters, pattern):
    with pytest.raises(ValueError, match=pattern):
        PCA(**parameters).fit(make_decaying_data(20, 30))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="1 sample"):
        PCA().fit([[1.0, 2.0]])
    with pytest.raises(TypeError, match="'full' does not take sparse"):
        PCA(2, svd_solver="full").fit(make_count_data(20, 10))
    with pytest.raises(ValueError, match="20 columns, but this PCA has 2 components"):
        PCA(2).fit(make_decaying_data()).inverse_transform(make_decaying_data())


def test_oversize_matrices_raise():
    with pytest.raises(MemoryError, match=r"1,000,000 × 1,000,000.*GiB.*arpack"):
        PCA(2, svd_solver="covariance_eigh").fit(scipy.sparse.eye(10**6, format="csr"))
    with pytest.raises(MemoryError, match=r"1,000,000 × 1,000,000.*GiB.*components_"):
        PCA(1).fit(scipy.sparse.eye(3, 10**6, format="csr")).get_covariance()


@pytest.mark.parametrize("solver", SOLVERS)
def test_host_input_is_uploaded_once(counters, solver):
    X = make_decaying_data(2000, 20, dtype="f4")
    PCA(2, svd_solver=solver).fit_transform(X)
    assert X.nbytes <= counters.uploads.bytes < 1.05 * X.nbytes


@pytest.mark.parametrize("solver", SOLVERS)
def test_device_input_stays_on_the_device(cuda, counters, solver):
    X = cuda.xp.asarray(make_decaying_data(2000, 20, dtype="f4"))
    counters.reset()
    pca = PCA(2, whiten=True, svd_solver=solver)
    scores = pca.fit_transform(X)
    results = scores, pca.inverse_transform(scores), pca.score_samples(X), pca.components_
    assert all(isinstance(result, cuda.xp.ndarray) for result in results)
    assert counters.downloads.bytes < 2000
    assert counters.unordered_sums == 0


def test_model_fitted_on_a_gpu_pickles_as_host_arrays(cuda):
    X = make_decaying_data()
    pca = PCA(3, whiten=True).fit(cuda.xp.asarray(X))
    loaded = pickle.loads(pickle.dumps(pca))
    assert isinstance(loaded.components_, np.ndarray)
    assert_array_equal(loaded.transform(X), pca.transform(X))


@parametrize_with_checks([PCA(), PCA(1, whiten=True, svd_solver="randomized")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_low_density_matches_dense_variances(device, offset):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (120, 20)) * (rng.random((120, 20)) < 0.1)
    X[:, 0] += offset
    model = PCA(5).fit(scipy.sparse.csr_matrix(X))
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-6:-1], rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_components", [1, 2, 3, 16, 17, 33])
def test_scores_have_the_same_bits_in_any_order_and_batch(n_components, dtype):
    rows = np.random.default_rng(0).normal(3, 1, (299, 35)).astype(dtype)
    model = PCA(n_components).fit(rows)
    scores = model.transform(rows)
    assert_allclose(scores, (rows - model.mean_) @ model.components_.T, atol=1e-5)
    assert_array_equal(model.transform(np.asfortranarray(rows)), scores)
    for size in (1, 5, 97):
        assert_array_equal(model.transform(np.asfortranarray(rows[-size:])), scores[-size:])
    assert_array_equal(
        PCA(n_components).fit(np.asfortranarray(rows)).components_, model.components_
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_components", [0, 2, 19])
def test_every_value_of_a_query_is_checked(device, n_components, order):
    rows = np.random.default_rng(0).normal(size=(101, 23)).astype(np.float32)
    model = PCA(n_components).fit(rows)
    for index in [*range(0, rows.size, 97), rows.size - 1]:
        invalid = rows.copy(order)
        invalid.flat[index] = np.inf
        with pytest.raises(ValueError, match="infinity"):
            model.transform(invalid)
    for size in (1e-160, 1e160):
        with pytest.raises(ValueError, match="Rescale"):
            model.transform(np.full((3, 23), size, order=order))


@pytest.mark.parametrize("rank", [12, 60])
def test_variance_ratio_on_wide_data_matches_scikit_learn(rank):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, rank)) @ rng.normal(size=(rank, 90)) + 5
    actual, expected = PCA(0.8).fit(rows), decomposition.PCA(0.8).fit(rows)
    assert actual.n_components_ == expected.n_components_
    assert_allclose(actual.components_, expected.components_, atol=1e-9)
    assert_allclose(actual.noise_variance_, expected.noise_variance_)


@pytest.mark.parametrize("size", [65, 66, 67, 70, 100, 101])
def test_truncation_among_equal_variances(size):
    model = PCA(3).fit(np.eye(size))
    assert_allclose(model.explained_variance_, 1 / (size - 1))
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-10)
    assert_allclose(model.transform(np.eye(size)).var(axis=0, ddof=1), 1 / (size - 1))
