"""A registry of all public estimators, with small parameters and suitable data for each."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust._base import Estimator
from tests.support.datasets import make_clusters, make_read_only

PACKAGES = (
    "cluster",
    "decomposition",
    "impute",
    "manifold",
    "mixture",
    "neighbors",
    "preprocessing",
)
#: The methods that take new rows.
QUERIES = ("predict", "predict_proba", "score_samples", "transform", "kneighbors")
#: The attributes that hold results for the training rows.
RESULTS = ("labels_", "embedding_")


def keep_unchanged(X):
    return X


def make_categorical(X):
    return np.abs(np.round(X / 4))


def make_positive(X):
    return np.abs(X) + 1


def make_proportions(X):
    return np.minimum(np.abs(X) / 16, 1)


def add_missing(X):
    """Set a tenth of the values after the third column to NaN, selected by their low bits."""
    is_missing = (np.round(X * 1024) % 10 == 0) & (np.arange(X.shape[1]) >= 3)
    return np.where(is_missing, np.nan, X)


class Entry(NamedTuple):
    settings: dict
    prepare: Callable = keep_unchanged


THREE_CLUSTERS, TWO_COMPONENTS = {"n_clusters": 3}, {"n_components": 2}
REGISTRY = {
    "AgglomerativeClustering": Entry(THREE_CLUSTERS),
    "Birch": Entry(THREE_CLUSTERS | {"threshold": 2.0}),
    "BisectingKMeans": Entry(THREE_CLUSTERS),
    "Chameleon": Entry(THREE_CLUSTERS),
    "CLIQUE": Entry({"n_intervals": 3, "threshold": 0.15, "max_dimensions": 3}),
    "DBSCAN": Entry({"eps": 3.0}),
    "DIANA": Entry(THREE_CLUSTERS),
    "GeneticKMeans": Entry(THREE_CLUSTERS | {"population_size": 4, "max_generations": 3}),
    "HDBSCAN": Entry({}),
    "KernelKMeans": Entry(THREE_CLUSTERS | {"gamma": 0.02, "n_init": 2}),
    "KMeans": Entry(THREE_CLUSTERS),
    "KMedians": Entry(THREE_CLUSTERS),
    "KMedoids": Entry(THREE_CLUSTERS),
    "KModes": Entry(THREE_CLUSTERS, make_categorical),
    "Leiden": Entry({"resolution": 0.2}),
    "MiniBatchKMeans": Entry(THREE_CLUSTERS),
    "OPTICS": Entry({"min_cluster_size": 0.2}),
    "ROCK": Entry(THREE_CLUSTERS, make_categorical),
    "SelfOrganizingMap": Entry({"n_rows": 2, "n_columns": 3, "n_epochs": 5}),
    "SpectralClustering": Entry(THREE_CLUSTERS | {"gamma": 0.02, "n_init": 2}),
    "STING": Entry({"cell_size": 5.0}),
    "GaussianMixture": Entry({"n_components": 3}),
    "IncrementalPCA": Entry(TWO_COMPONENTS),
    "PCA": Entry(TWO_COMPONENTS),
    "TruncatedSVD": Entry(TWO_COMPONENTS),
    "ClassicalMDS": Entry({}),
    "Isomap": Entry({"n_neighbors": 25}),
    "LocallyLinearEmbedding": Entry({"n_neighbors": 25}),
    "MDS": Entry({"init": "random", "max_iter": 20}),
    "SpectralEmbedding": Entry({"n_neighbors": 25}),
    "TSNE": Entry({"perplexity": 5, "max_iter": 300}),
    "UMAP": Entry({"n_epochs": 20}),
    "KNeighborsTransformer": Entry({}),
    "NearestNeighbors": Entry({}),
    "ArcsineTransformer": Entry({}, make_proportions),
    "LogTransformer": Entry({}, make_positive),
    "MeanRangeScaler": Entry({}),
    "MinMaxScaler": Entry({}),
    "Normalizer": Entry({}),
    "PowerTransformer": Entry({}),
    "QuantileNormalizer": Entry({}),
    "QuantileTransformer": Entry({"n_quantiles": 20}),
    "ReciprocalTransformer": Entry({}, make_positive),
    "RobustScaler": Entry({}),
    "SqrtTransformer": Entry({}, make_positive),
    "StandardScaler": Entry({}),
    "DropMissingColumns": Entry({}, add_missing),
    "EMImputer": Entry({}, add_missing),
    "HotDeckImputer": Entry({}, add_missing),
    "KNNImputer": Entry({}, add_missing),
    "MissingIndicator": Entry({"features": "all"}, add_missing),
    "MultipleImputer": Entry({"n_imputations": 2}, add_missing),
    "RegressionImputer": Entry({"noise": True}, add_missing),
    "SimpleImputer": Entry({}, add_missing),
}
NAMES = list(REGISTRY)


def find_public_classes():
    """Return every estimator class that a public package exports, by name."""
    packages = [importlib.import_module(f"gpuclust.{package}") for package in PACKAGES]
    exported = {name: getattr(package, name) for package in packages for name in package.__all__}
    return {
        name: value
        for name, value in exported.items()
        if isinstance(value, type) and issubclass(value, Estimator)
    }


CLASSES = find_public_classes()


def list_with_attribute(attribute):
    """Return the names of the estimators that have a method or parameter."""
    return [name for name in NAMES if hasattr(CLASSES[name](), attribute)]


def list_in_packages(*packages):
    return [name for name in NAMES if CLASSES[name].__module__.split(".")[1] in packages]


def list_except(exempt):
    """Return the names of all estimators except those in `exempt`, a dict of reason to names."""
    names = {name for group in exempt.values() for name in group}
    assert names <= set(NAMES)
    return [name for name in NAMES if name not in names]


def make_estimator(name, **changes):
    """Return a seeded estimator. Parameters that it does not have are ignored."""
    model = CLASSES[name]()
    parameters = {"random_state": 0} | REGISTRY[name].settings | changes
    return model.set_params(
        **{key: parameters[key] for key in parameters.keys() & model.get_params()}
    )


def make_sample(name, rows=60, columns=5, seed=0, dtype="f4"):
    """Return three clusters in a form that suits the estimator: training rows, and 12 new rows.

    Values are multiples of 1/1024, so that they are exact in float32, also after moderate shifts.
    """
    points = np.round(make_clusters(rows + 12, columns, seed=seed)[0] * 1024) / 1024
    points = make_read_only(REGISTRY[name].prepare(points), dtype)
    return points[:rows], points[rows:]


def _to_array(result):
    if isinstance(result, tuple):
        return np.hstack(result)
    return result.toarray() if scipy.sparse.issparse(result) else np.asarray(result)


def run_queries(model, new):
    """Return the result of each of a fitted model's query methods for new rows."""
    return {name: _to_array(getattr(model, name)(new)) for name in QUERIES if hasattr(model, name)}


def collect_results(model, new):
    """Return a fitted model's results for the training rows and for new rows."""
    results = {name: getattr(model, name) for name in RESULTS if hasattr(model, name)}
    return results | run_queries(model, new)


def count_stored_rows(stored, X):
    """Count the complete rows of `X` whose bytes, as float32 or float64, occur in a pickle."""
    rows = X[~np.isnan(X).any(axis=1)]
    return sum(any(row.astype(dtype).tobytes() in stored for dtype in "fd") for row in rows)


def fit_estimator(name, **changes):
    return make_estimator(name, **changes).fit(make_sample(name)[0])


def get_default_results(name, **changes):
    return collect_results(fit_estimator(name, **changes), make_sample(name)[1])


def _canonicalize_labels(labels):
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.where(labels < 0, -1, firsts[inverse])


def assert_results_close(actual, expected, tolerance=1e-4):
    """Compare results: labels as partitions, and other arrays relative to their largest value."""
    assert actual.keys() == expected.keys()
    for key, expected_values in expected.items():
        if key in ("labels_", "predict"):
            assert_array_equal(
                *map(_canonicalize_labels, (actual[key], expected_values)), err_msg=key
            )
        else:
            values = expected_values.astype(float)
            assert_allclose(actual[key], values, 0, tolerance * np.abs(values).max(), err_msg=key)
