"""Every estimator and function of scikit-learn and hdbscan under the accelerator."""

import importlib
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
import sklearn.neighbors
import sklearn.preprocessing
from numpy.testing import assert_allclose
from sklearn.base import clone

from gpuclust import accel
from gpuclust.accel._registry import ADAPTER_REGISTRY
from tests.support.accelerator import CLASSES, ENTRIES, assert_no_fallback, get_original
from tests.support.preprocessing_data import skip_older_quantiles
from tests.support.subprocesses import ROOT, build_python_command

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(150) % 3
X, NEW = np.split(RANDOM.normal(size=(180, 4)) + 8 * np.eye(3, 4)[np.arange(180) % 3], [150])
QUERIES = ["predict", "predict_proba", "transform", "score_samples", "score", "bic", "kneighbors"]
PACKAGES = "cluster decomposition impute manifold metrics mixture neighbors preprocessing"
OPTIONS = {
    "Birch": {"branching_factor": 4},
    "IncrementalPCA": {"n_components": 2},
    "KNNImputer": {"add_indicator": True},
    "QuantileTransformer": {"n_quantiles": 20},
    "SimpleImputer": {"add_indicator": True},
}


def add_missing(cls, rows):
    missing = (np.arange(rows.size).reshape(rows.shape) % 7 == 0) & ("impute" in cls.__module__)
    return np.where(missing, np.nan, rows)


def query_model(model):
    rows = add_missing(type(model), NEW)
    values = {name: getattr(model, name)(rows) for name in QUERIES if hasattr(model, name)}
    return {k: v.toarray() if scipy.sparse.issparse(v) else np.array(v) for k, v in values.items()}


class WithoutGpuclust(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("gpuclust")
        return super().find_class(module, name)


def test_registry_has_all_shared_names():
    shared = set()
    for package in PACKAGES.split():
        reference = dir(importlib.import_module(f"sklearn.{package}"))
        shared |= set(importlib.import_module(f"gpuclust.{package}").__all__) & set(reference)
    assert shared <= {entry.name for entry in ENTRIES}


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*(connected|n_quantiles|sparsity)")
def test_accelerated_model_works_without_the_accelerator(cls, accelerated, tmp_path):
    skip_older_quantiles(cls.__name__)
    rows = add_missing(cls, X)
    model = cls().fit(rows)
    if cls.__name__ in OPTIONS:
        model.set_params(**OPTIONS[cls.__name__]).fit(rows)
    expected, stored = query_model(model), tmp_path / "model"
    stored.write_bytes(pickle.dumps(model))
    reloaded = query_model(pickle.loads(stored.read_bytes()))
    assert all(np.array_equal(reloaded[name], expected[name]) for name in expected)
    assert_no_fallback()

    accel.uninstall()
    with stored.open("rb") as file:
        loaded = WithoutGpuclust(file).load()
    plain = clone(model).fit(rows)
    for name in (name for name in vars(plain) if name.endswith("_") and name[0] != "_"):
        actual, reference = getattr(loaded, name), getattr(plain, name)
        assert np.ndim(actual) == np.ndim(reference), name
        assert np.isscalar(reference) or type(actual) is type(reference), name
    for candidate in (loaded, model):
        for name, values in query_model(candidate).items():
            assert_allclose(values.astype(float), expected[name], 1e-6, 1e-8, err_msg=name)


@pytest.mark.parametrize("cls", [cls for cls in CLASSES if hasattr(cls, "partial_fit")])
def test_the_original_continues_an_accelerated_partial_fit(cls, accelerated):
    model = cls(**OPTIONS.get(cls.__name__, {}))
    if cls is sklearn.cluster.MiniBatchKMeans:
        model.set_params(n_clusters=3, random_state=0)
    model, copied = (clone(model).partial_fit(X[:60]).partial_fit(X[60:100]) for _ in range(2))
    model = pickle.loads(pickle.dumps(model))
    expected = model.partial_fit(X[100:]).transform(NEW)
    assert_no_fallback()
    accel.uninstall()
    assert_allclose(copied.partial_fit(X[100:]).transform(NEW), expected, 1e-6, 1e-8)


@pytest.mark.parametrize("entry", [e for e in ENTRIES if e.name[0].islower()], ids=lambda e: e.name)
def test_functions_agree(entry, accelerated):
    inputs = {"X": X, "Y": NEW, "X_embedded": X[:, :2], "labels": GROUPS}
    inputs |= {"labels_true": GROUPS, "labels_pred": X[:, 0] > 1}
    arguments = {
        k: inputs[k] for k in inspect.signature(get_original(entry)).parameters if k in inputs
    }

    def call_function():
        values = get_original(entry)(**arguments)
        return next(values) if inspect.isgenerator(values) else values

    expected = call_function()
    assert_no_fallback()
    accel.uninstall()
    assert_allclose(expected, call_function(), 1e-7, 1e-9)
    assert not accel.calls()


def test_calls_with_different_semantics_fall_back(accelerated):
    from sklearn.impute import SimpleImputer

    rows = np.array([[1.0], [np.nan]])
    SimpleImputer(copy=False).fit_transform(rows)
    assert rows[1, 0] == 1
    dtype_kinds = set()
    sklearn.metrics.pairwise_distances(
        X[:2] > 0, metric=lambda a, _: dtype_kinds.add(a.dtype.kind) or 0
    )
    assert dtype_kinds == {"b"}


@pytest.mark.parametrize("container", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize(
    "model",
    [
        sklearn.preprocessing.QuantileTransformer(n_quantiles=5),
        sklearn.preprocessing.RobustScaler(with_centering=False),
        sklearn.preprocessing.StandardScaler(with_mean=False),
        sklearn.neighbors.KNeighborsTransformer(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_sparse_results_have_the_originals_format(model, container, accelerated):
    skip_older_quantiles(type(model).__name__)

    def get_result_type():
        with sklearn.config_context(sparse_interface="sparray"):
            return type(clone(model).fit_transform(container(X.clip(0))))

    actual = get_result_type()
    assert_no_fallback()
    accel.uninstall()
    assert actual is get_result_type()


def test_device_fit_leaves_host_arrays(cuda, accelerated):
    model = sklearn.neighbors.NearestNeighbors().fit(X)
    expected = model.kneighbors(NEW)[1]
    assert {row.ran_in for row in accel.calls()} == {"gpuclust (cuda:0)"}
    accel.uninstall()
    assert np.array_equal(pickle.loads(pickle.dumps(model)).kneighbors(NEW)[1], expected)


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_hdbscan_package(method, device, accelerated):
    hdbscan = pytest.importorskip("hdbscan")
    options = {"cluster_selection_method": method, "gen_min_span_tree": True}
    model = hdbscan.HDBSCAN(6, 4, prediction_data=True, **options).fit(X)
    new = np.vstack([NEW, 3 * NEW, X[:5]])

    def predict_all():
        return [
            *hdbscan.approximate_predict(model, new, return_connecting_points=True),
            hdbscan.membership_vector(model, new),
            hdbscan.all_points_membership_vectors(model),
        ]

    expected = predict_all()
    assert_no_fallback()
    assert "_prediction_data" not in vars(model)
    accel.uninstall()
    for actual, reference in zip(expected, predict_all(), strict=True):
        assert_allclose(actual, reference, atol=1e-4)
    plain = clone(model).set_params(approx_min_span_tree=False).fit(X)
    assert_allclose(*(m.minimum_spanning_tree_.to_numpy()[:, 2] for m in (model, plain)))
    # Ties make trees differ, so compare with the package's results for the same tree.
    labels, probabilities, persistence, tree, _ = hdbscan.hdbscan_._tree_to_labels(
        X, model.single_linkage_tree_.to_numpy(), 6, method
    )
    assert sklearn.metrics.adjusted_rand_score(labels, model.labels_) == 1
    assert_allclose(model.probabilities_, probabilities)
    assert_allclose(np.sort(model.cluster_persistence_), np.sort(persistence))
    assert_allclose(model.outlier_scores_, hdbscan.hdbscan_.outlier_scores(tree), atol=1e-12)
    assert_allclose(np.sort(model._condensed_tree["child_size"]), np.sort(tree["child_size"]))


def test_hdbscan_package_labels_non_finite_rows_as_noise(accelerated):
    hdbscan = pytest.importorskip("hdbscan")
    rows = X.copy()
    rows[[3, 70], 1] = np.nan, np.inf
    model = hdbscan.HDBSCAN()
    labels, clean = model.fit_predict(rows), hdbscan.HDBSCAN().fit(np.delete(X, [3, 70], axis=0))
    assert_no_fallback()
    accel.uninstall()
    plain = hdbscan.HDBSCAN(approx_min_span_tree=False).fit(rows)
    assert labels[[3, 70]].tolist() == [-1, -1]
    assert sklearn.metrics.adjusted_rand_score(labels, plain.labels_) == 1
    for name, fill_value in (("probabilities_", 0), ("outlier_scores_", 1)):
        assert_allclose(getattr(model, name), np.insert(getattr(clean, name), [3, 69], fill_value))


def test_subset_of_the_upstream_tests():
    pytest.importorskip("hdbscan")
    files = ["test_k_means", "test_pca", "hdbscan/tests/test_hdbscan"]
    command = [
        sys.executable,
        ROOT / "ci" / "upstream_tests.py",
        "-k",
        "not plot",
        "--only",
        *files,
    ]
    environment = build_python_command("")["env"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-5000:] + process.stderr[-2000:]
    passed, reached = map(int, process.stdout.splitlines()[-1].split()[1].split("/"))
    assert passed > 0.95 * reached > 500


def test_the_manual_names_every_entry():
    page = (ROOT / "docs" / "migrating.md").read_text()
    assert not [entry.name for entry in ADAPTER_REGISTRY if f"`{entry.name}`" not in page]


@pytest.mark.usefixtures("accelerated")
def test_a_column_that_barely_varies_is_constant_without_a_fallback():
    rows = np.random.default_rng(0).normal(size=(5000, 2)) * [1, 3e-7] + [0, 1e6]
    model = sklearn.preprocessing.StandardScaler()
    scaled = model.fit_transform(rows)
    assert model.scale_[1] == 1
    assert_allclose(scaled, (rows - rows.mean(axis=0)) / [rows[:, 0].std(), 1], atol=1e-7)
    assert "fell back: 0" in accel.report()
