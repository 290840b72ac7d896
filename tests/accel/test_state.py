"""Ownership, pickling and modification of accelerated models, and unknown library versions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.cluster import Birch, KMeans, MiniBatchKMeans
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.manifold import Isomap
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import Normalizer, PowerTransformer

from gpuclust import accel, config_context
from tests.support.accelerator import CLASSES, assert_no_fallback
from tests.support.datasets import make_clusters
from tests.support.density_data import make_duplicates
from tests.support.estimator_registry import REGISTRY, count_stored_rows, make_sample, run_queries
from tests.support.fitted_state import READ_ATTRIBUTES, edit_values, get_fitted_arrays
from tests.support.preprocessing_data import skip_older_quantiles
from tests.support.subprocesses import run_python

pytestmark = [
    pytest.mark.usefixtures("accelerated"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]
for_every_class = pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)


def make_model(cls):
    skip_older_quantiles(cls.__name__)
    options = {"random_state": 0, "whiten": True, "add_indicator": True, "copy": True}
    options |= REGISTRY[cls.__name__].settings
    return cls(**{name: options[name] for name in options.keys() & cls().get_params()})


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


def find_arrays(value):
    """Return the arrays in nested dictionaries, lists and tuples."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [array for part in parts for array in find_arrays(part)]
    return [value] if isinstance(value, np.ndarray | bytes) else []


@for_every_class
def test_overwriting_the_input_changes_nothing(cls):
    original, new = make_sample(cls.__name__, dtype="f8")
    X = original.copy()
    model, expected = make_model(cls).fit(X), make_model(cls).fit(original)
    X[:] = make_sample(cls.__name__, seed=1)[0][::-1]
    assert_equal(run_queries(model, new), run_queries(expected, new))
    assert_no_fallback()
    accel.uninstall()
    assert_equal(run_queries(model, new), run_queries(expected, new))
    assert_equal(get_fitted_arrays(model), get_fitted_arrays(expected))


@for_every_class
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_pickle_holds_no_more_than_the_original(cls, dtype):
    (first, new), second = (
        make_sample(cls.__name__, dtype=dtype),
        make_sample(cls.__name__, seed=1)[0],
    )
    model = make_model(cls).fit(first)
    stored, expected = pickle.dumps(model), run_queries(model, new)
    for method, actual in run_queries(pickle.loads(stored), new).items():
        assert_allclose(actual, expected[method], atol=1e-5 if cls is Isomap else 0, err_msg=method)
    assert_no_fallback()
    accel.uninstall()
    loaded, plain = pickle.loads(stored), clone(model).fit(first)
    assert count_stored_rows(stored, first) <= count_stored_rows(pickle.dumps(plain), first)
    extras = [value for name, value in vars(loaded).items() if name not in vars(plain)]
    # At most rounding errors and their bounds.
    assert all(abs(array).max() < 1e-3 for array in find_arrays(extras))
    for refitted in loaded.fit(second), model.fit(second):
        assert count_stored_rows(pickle.dumps(refitted), first) == 0


def test_pickle_holds_no_text_that_the_original_does_not():
    frame = pd.DataFrame({"name": ["common", "common", "rare value", np.nan]}, dtype=object)
    stored = pickle.dumps(SimpleImputer(strategy="most_frequent").fit(frame))
    assert b"rare value" not in stored
    assert pickle.loads(stored).transform(frame)[-1, 0] == "common"
    assert_no_fallback()


@pytest.mark.parametrize(
    ("cls", "attribute"),
    [(cls, name) for cls in CLASSES for name in READ_ATTRIBUTES.get(cls.__name__, "").split()],
)
def test_an_edit_in_place_applies_as_in_the_original(cls, attribute):
    X, new = make_sample(cls.__name__, dtype="f8")
    model = make_model(cls)
    if attribute == "features_":  # scikit-learn does not read it if it has every column.
        model.set_params(features="missing-only")
    run_queries(model.fit(X), new)
    getattr(model, attribute)[...] = edit_values(model, attribute)
    actual = run_queries(model, new), run_queries(copy_by_pickle(model), new)
    accel.uninstall()
    if attribute == "subcluster_centers_":  # scikit-learn does not refresh its own cache.
        model._subcluster_norms = (model.subcluster_centers_**2).sum(axis=1)
    for method, expected in run_queries(model, new).items():
        assert_allclose(actual[0][method], expected, 1e-6, 1e-6, err_msg=method)
        assert_allclose(actual[1][method], expected, 1e-6, 1e-6, err_msg=method)


@pytest.mark.parametrize(
    ("model", "get_values"),
    [
        (PowerTransformer(), lambda model: model._scaler.scale_),
        (Isomap(n_neighbors=25), lambda model: model.kernel_pca_.eigenvalues_),
    ],
)
def test_an_edit_of_a_nested_attribute_applies(model, get_values):
    X, new = make_sample("PCA", dtype="f8")
    before = model.fit(X).transform(new)
    get_values(model)[:] *= 4
    for edited in model, copy_by_pickle(model):
        assert_allclose(edited.transform(new), before / (2 if isinstance(model, Isomap) else 4))


def test_a_saturated_power_is_not_amplified_without_the_accelerator():
    X = make_sample("PCA", rows=200, dtype="f8")[0] + 1000
    model = PowerTransformer().fit(X)
    assert_allclose(copy_by_pickle(model).transform(X).std(axis=0), 1)
    accel.uninstall()
    assert abs(model.transform(X)).max() < 10


@pytest.mark.parametrize("cls", [KMeans, MiniBatchKMeans])
def test_centers_of_the_wrong_shape_raise(cls):
    X, new = make_sample("KMeans")
    model = make_model(cls).fit(X)
    model.cluster_centers_ = model.cluster_centers_[:, :2].copy()
    for edited in model, copy_by_pickle(model):
        for method in edited.predict, edited.score:
            with pytest.raises(ValueError, match=r"cluster_centers_ has shape \(3, 2\)"):
                method(new)


@pytest.mark.parametrize(
    ("container", "options"),
    [
        (scipy.sparse.csr_array, {}),
        (np.array, {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 6)}}),
        (np.array, {"p": 3}),
    ],
)
def test_a_search_owns_converted_rows(container, options):
    original = make_sample("PCA", dtype="f8")[0]
    X = container(original)
    model = NearestNeighbors(**options).fit(X)
    X *= 3
    actual = [m.kneighbors(container(original), 1)[1] for m in (model, copy_by_pickle(model))]
    assert_no_fallback()
    accel.uninstall()
    for indices in *actual, model.kneighbors(container(original), 1)[1]:
        assert_array_equal(indices[:, 0], np.arange(len(original)))


def test_modified_streamed_rows_do_not_fall_back():
    X = make_clusters(3000, 32)[0]
    with config_context(memory_limit=1e6):
        model = NearestNeighbors().fit(X)
        X *= 2
        for use in (lambda: model.kneighbors(X[:2]), lambda: pickle.dumps(model)):
            with pytest.raises(RuntimeError, match="X was modified after fit"):
                use()
        X /= 2


def make_nested_blobs(seed):
    """Return 12 tight blobs in 3 groups."""
    normal = np.random.default_rng(seed).normal
    centers = 40 * np.eye(3, 2)[:, None, None] + normal(size=(3, 4, 1, 2))
    return (centers + 0.03 * normal(size=(3, 4, 15, 2))).reshape(-1, 2)


@pytest.mark.parametrize(
    ("make_rows", "options"),
    [
        (make_nested_blobs, {"cluster_selection_epsilon": 3.0}),
        (lambda seed: make_duplicates("copies", seed), {}),
        (lambda seed: make_duplicates("grid", seed), {"min_cluster_size": 3}),
        (
            lambda seed: make_clusters(100, 2, 1, seed)[0],
            {"min_cluster_size": 40, "allow_single_cluster": True},
        ),
        (
            lambda seed: make_clusters(100, 2, 1, seed)[0],
            {"allow_single_cluster": True, "cluster_selection_epsilon": 0.9},
        ),
    ],
)
def test_hdbscan_predicts_its_labels_with_and_without_the_accelerator(make_rows, options):
    hdbscan = pytest.importorskip("hdbscan")
    options = {"min_cluster_size": 10, "prediction_data": True} | options
    inputs = [make_rows(seed) for seed in range(4)]
    models = [hdbscan.HDBSCAN(**options).fit(X) for X in inputs]
    for X in inputs:
        X[:] *= 2

    def check_predictions():
        for model, X in zip(map(copy_by_pickle, models), inputs, strict=True):
            labels, probabilities = hdbscan.approximate_predict(model, X / 2)
            assert_array_equal(labels, model.labels_)
            assert labels.max() >= 0
            assert (probabilities[labels >= 0] > 0).all()
            assert (model.outlier_scores_ < 1).all()

    check_predictions()
    assert_no_fallback()
    accel.uninstall()
    check_predictions()
    if make_rows is make_nested_blobs:
        for model in models:
            membership = hdbscan.all_points_membership_vectors(model)
            assert_array_equal(membership.argmax(axis=1), model.labels_)


def test_renamed_private_names_fall_back(tmp_path):
    accel.uninstall()
    program = """
        import importlib.machinery, logging, sys
        from gpuclust import accel

        RENAMED = {"_birch": "_CFNode", "_knn": "_mask_fit_X", "_base": "_check_algorithm_metric"}
        loader = importlib.machinery.SourceFileLoader
        get_original_code = loader.get_code

        def get_code(self, name):
            old = RENAMED.get(name.rpartition(".")[2])
            if not (old and name.startswith("sklearn.") and old in self.get_source(name)):
                return get_original_code(self, name)
            return compile(self.get_source(name).replace(old, old + "2"), self.path, "exec")

        loader.get_code = get_code
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        accel.install()
        import sklearn.cluster, sklearn.impute, sklearn.neighbors

        X = [[0.0, 1], [1, 1], [9, 5], [9, float("nan")]]
        print(len(set(sklearn.cluster.Birch(n_clusters=2).fit_predict(X[:3]))))
        print(sklearn.impute.KNNImputer(n_neighbors=1).fit(X).transform(X)[3, 1])
        print(sklearn.neighbors.NearestNeighbors().fit(X[:3]).kneighbors([[8, 5]], 1)[1].item())
        sklearn.cluster.DBSCAN().fit(X[:3])
        print(accel.report())
    """
    output = run_python(program, tmp_path).splitlines()
    assert [line for line in output if len(line) < 5] == ["2", "5.0", "2"]
    assert "not supported: cannot import name '_CFNode'" in output[0]
    for call, text in [
        ("Birch.fit", "_CFNode"),
        ("KNNImputer.fit", "_mask_fit_X"),
        ("NearestNeighbors.fit", "_check_algorithm_metric"),
        ("DBSCAN.fit", "gpuclust (cpu)"),
    ]:
        assert any(call in line and text in line for line in output), call


def mask_one_value(values, fill_value):
    masked = np.ma.array(values, copy=True)
    masked[(3,) * masked.ndim] = fill_value
    masked[(3,) * masked.ndim] = np.ma.masked
    return masked


@for_every_class
def test_values_under_a_mask_are_never_used(cls):
    X, new = make_sample(cls.__name__, dtype="f8")
    if cls.__module__.split(".")[1] not in ("impute", "preprocessing") or cls is Normalizer:
        with pytest.raises(ValueError, match="X has masked values"):
            make_model(cls).fit(mask_one_value(X, 1e6))
        return
    actual = copy_by_pickle(make_model(cls).fit(mask_one_value(X, 1e6)))
    expected = copy_by_pickle(make_model(cls).fit(mask_one_value(X, np.nan).data))
    assert_equal(run_queries(actual, new), run_queries(expected, new))


def test_masked_arguments_do_not_fall_back():
    hdbscan = pytest.importorskip("hdbscan")
    X = make_clusters(60, 5)[0]
    masked = mask_one_value(X, 1e6)
    with pytest.raises(ValueError, match="sample_weight has masked values"):
        KMeans(3).fit(X, sample_weight=mask_one_value(np.ones(60), 1e6))
    model = hdbscan.HDBSCAN(prediction_data=True).fit(X)
    for call in (
        SimpleImputer(copy=False).fit_transform,
        hdbscan.HDBSCAN().fit,
        lambda rows: hdbscan.approximate_predict(model, rows),
        lambda rows: hdbscan.membership_vector(model, rows),
        lambda rows: sklearn.metrics.pairwise_distances(list(rows)),
    ):
        with pytest.raises(ValueError, match="has masked values"):
            call(masked)
    # The original treats NaN as missing, so it does not use the masked value.
    filled = SimpleImputer(copy=False).fit_transform(mask_one_value(X, np.nan))
    assert filled[3, 3] == pytest.approx(np.delete(X[:, 3], 3).mean())


def test_a_search_stores_nan_for_masked_values():
    X = mask_one_value(make_clusters(60, 5)[0], 1e6)
    model = copy_by_pickle(NearestNeighbors(metric="nan_euclidean").fit(X))
    assert model.kneighbors(X.filled(np.nan)[3:4])[0][0, 0] == 0


def test_knn_imputer_keeps_observed_values_of_empty_features():
    X = np.array([[1, np.nan, 3], [2, np.nan, np.nan], [4, np.nan, 5]])
    new = np.array([[1, 7, np.nan], [2, 8, 3]])
    actual = KNNImputer(keep_empty_features=True).fit(X).transform(new)
    assert_no_fallback()
    assert_allclose(actual, [[1, 7, 4], [2, 8, 3]])


@pytest.mark.parametrize("branching_factor", [4, 50])
def test_birch_continues_as_the_original(branching_factor):
    first, second = np.split(make_clusters(400, 4)[0].astype("f8"), 2)

    def fit_first():
        return Birch(threshold=1.5, branching_factor=branching_factor).fit(first)

    def continue_fit(model):
        return np.sort(model.partial_fit(second).subcluster_centers_, axis=0)

    accelerated_results = continue_fit(fit_first()), continue_fit(copy_by_pickle(fit_first()))
    model, stored = fit_first(), pickle.dumps(fit_first())
    assert_no_fallback()
    accel.uninstall()
    for actual in (*accelerated_results, continue_fit(model)):
        assert_allclose(actual, continue_fit(fit_first()))
    # A pickle detaches each node's `centroids_` from `init_centroids_`, also in scikit-learn's fit.
    assert_allclose(continue_fit(pickle.loads(stored)), continue_fit(copy_by_pickle(fit_first())))


@pytest.mark.filterwarnings("ignore")
def test_a_fallback_does_not_overflow_silently():
    X = (np.sign(make_clusters(60, 5)[0]) * 3.3e38).astype("f4")
    for call in KMeans(3).fit, KMeans(3).fit_predict, sklearn.metrics.pairwise_distances:
        with pytest.raises(ValueError, match="convert it to float64"):
            call(X)
    # gpuclust rejects these too, but the original's result is finite.
    assert sklearn.metrics.pairwise_distances([[1e200], [0]], metric="manhattan")[0, 1] == 1e200


@pytest.mark.parametrize(("value", "hint"), [("x", "gower"), (np.nan, "gpuclust.impute")])
def test_the_originals_error_gets_the_column_and_a_hint(value, hint):
    with pytest.raises(ValueError, match=r"convert string|contains NaN") as caught:
        KMeans(1).fit(pd.DataFrame({"age": [1, 2], "town": [value, value]}))
    (note,) = caught.value.__notes__
    assert "column 'town'" in note
    assert hint in note
