"""Generates the format-1 fixture of non-default options, accelerated models and result objects.

It must run on the released code, so it imports nothing from `tests`. In a checkout of commit
01fdebd, with pandas, polars, hdbscan and Dask installed:

    PYTHONPATH=.:kernels python <this checkout>/tests/common/stored_models/format1_options.py

Each case is pickled separately, so that a missing package affects only the cases that need it.
The recorded values are NumPy arrays and built-in types.
"""

import dataclasses
import functools
import importlib
import lzma
import pickle
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.distance import canberra, cdist

import gpuclust
from gpuclust import accel
from gpuclust._base.estimator import PICKLE_FORMAT

FIXTURE_PATH = Path(__file__).with_suffix(".pickle.xz")
TRAINING_ROW_COUNT, QUERY_ROW_COUNT = 48, 12
QUERY_METHODS = (
    *("predict", "predict_proba", "score", "score_samples", "bic", "transform", "imputations"),
    *("kneighbors", "radius_neighbors_graph", "approximate_predict", "membership_vector"),
    *("quantization_error", "topographic_error"),
)
#: Methods that take no rows, with their arguments.
MODEL_METHODS = {
    "get_feature_names_out": (),
    "get_precision": (),
    "reconstruction_error": (),
    "dbscan_clustering": (3.0,),
    "labels_at": (3.0,),
    "cut": (4,),
}


class Case(NamedTuple):
    """An estimator's import path, its parameters, and a format that `convert_rows` knows."""

    class_path: str
    input_format: str
    parameters: dict

    @property
    def is_accelerated(self):
        return not self.class_path.startswith("gpuclust.")

    @property
    def is_distributed(self):
        return self.class_path.startswith("gpuclust.distributed.")

    @property
    def required_packages(self):
        names = self.class_path.partition(".")[0], self.input_format.partition("_")[0]
        packages = [name for name in names if name in ("hdbscan", "pandas", "polars")]
        return ["dask.array", "distributed"] if self.is_distributed else packages


CASES = {}


def add_case(class_path, input_format="float32", /, **parameters):
    prefix = f"{class_path}-{input_format}-"
    index = sum(name.startswith(prefix) for name in CASES)
    CASES[f"{prefix}{index}"] = Case(class_path, input_format, parameters)


def add_cluster_cases():
    def add(name, *arguments, **parameters):
        add_case(f"gpuclust.cluster.{name}", *arguments, **parameters)

    add("AgglomerativeClustering", linkage="average", metric="cosine", compute_distances=True)
    add("AgglomerativeClustering", "pandas", n_clusters=None, distance_threshold=9.0)
    add("Birch", threshold=1.0, branching_factor=4, n_clusters=None)
    add("Birch", "sparse", threshold=1.5, branching_factor=5, n_clusters=2)
    add("BisectingKMeans", n_clusters=4, init="k-means++", bisecting_strategy="largest_cluster")
    add("BisectingKMeans", "sparse", n_clusters=3, n_init=2)
    add("Chameleon", n_clusters=3, n_neighbors=6, alpha=1.0, metric="manhattan")
    add("CLIQUE", "pandas", n_intervals=4, threshold=0.1, max_dimensions=2, prune=True)
    add("DBSCAN", "sparse", eps=0.1, min_samples=3, metric="cosine")
    add("DIANA", n_clusters=None, distance_threshold=12.0, metric="manhattan")
    add("GeneticKMeans", n_clusters=3, population_size=4, max_generations=2, mutation_rate=0.2)
    add("HDBSCAN", metric="manhattan", cluster_selection_method="leaf", store_centers="both")
    add("HDBSCAN", "sparse", metric="cosine", min_samples=3, cluster_selection_epsilon=0.01)
    add("HDBSCAN", "pandas_mixed", metric="gower", min_cluster_size=4)
    add("HDBSCAN", "duplicates", min_cluster_size=4, min_samples=2, alpha=1.2)
    add("KernelKMeans", n_clusters=3, kernel="poly", degree=2, gamma=0.1, n_init=2)
    add("KernelKMeans", "sparse", n_clusters=3, kernel="cosine", n_init=1)
    add("KMeans", "sparse", n_clusters=4, init="random", n_init=2)
    add("KMeans", "pandas", n_clusters=3, algorithm="elkan", tol=0.0)
    add("KMeans", "polars", n_clusters=3, max_iter=5)
    add("KMedians", "pandas", n_clusters=4, init="random", n_init=2)
    add("KMedoids", n_clusters=3, metric="mahalanobis", method="pam", init="build")
    add("KMedoids", "sparse", n_clusters=3, metric="cosine", n_init=2)
    add("KMedoids", "precomputed", n_clusters=3, metric="precomputed")
    add("KMedoids", "pandas_mixed", n_clusters=3, metric="gower")
    add("KModes", "pandas_categorical", n_clusters=3, init="random", n_init=2)
    add("KModes", "integer", n_clusters=4, max_iter=5)
    add("MiniBatchKMeans", n_clusters=6, batch_size=16, reassignment_ratio=0.5)
    add("MiniBatchKMeans", "sparse", n_clusters=3, batch_size=16, init="random")
    add("OPTICS", metric="manhattan", min_samples=4, cluster_method="dbscan", eps=5.0)
    add("ROCK", "pandas_categorical", n_clusters=3, theta=0.3, max_samples=40)
    add("ROCK", "sparse_binary", n_clusters=3, theta=0.4)
    add("SelfOrganizingMap", "pandas", n_rows=3, n_columns=2, topology="hexagonal", n_epochs=4)
    add("SpectralClustering", n_clusters=3, gamma=0.02, assign_labels="cluster_qr")
    add("STING", "pandas", cell_size=6.0, min_samples=2, min_cluster_size=3)
    for covariance_type in ("tied", "diag", "spherical"):
        add_case(
            "gpuclust.mixture.GaussianMixture",
            "pandas",
            n_components=3,
            covariance_type=covariance_type,
            warm_start=True,
        )


def add_embedding_cases():
    def add(name, *arguments, **parameters):
        add_case(f"gpuclust.{name}", *arguments, **parameters)

    add("decomposition.IncrementalPCA", "pandas", n_components=3, whiten=True, batch_size=16)
    add("decomposition.IncrementalPCA", n_components=2, batch_size=20)
    add("decomposition.PCA", "pandas", n_components=0.9, whiten=True, svd_solver="full")
    add("decomposition.PCA", "sparse", n_components=2, svd_solver="arpack")
    add("decomposition.TruncatedSVD", "sparse", n_components=3, algorithm="arpack")
    add("manifold.ClassicalMDS", n_components=3, metric="manhattan")
    add("manifold.Isomap", n_neighbors=20, metric="manhattan", n_landmarks=16)
    add("manifold.Isomap", "sparse", n_neighbors=None, radius=3.0, metric="cosine")
    add("manifold.LocallyLinearEmbedding", "pandas", n_neighbors=20, method="modified", reg=0.01)
    add("manifold.MDS", metric_mds=False, metric="manhattan", max_iter=5)
    add("manifold.SpectralEmbedding", n_components=3, affinity="rbf", gamma=0.02)
    add("manifold.TSNE", perplexity=5, max_iter=300, metric="manhattan", method="exact")
    add("manifold.TSNE", "sparse", perplexity=5, max_iter=300, metric="cosine", init="random")
    # Few epochs, so that `transform` amplifies rounding errors less than a change of random stream.
    add_umap = functools.partial(add, "manifold.UMAP", n_neighbors=8, n_epochs=12)
    add_umap(metric="manhattan", n_components=3, min_dist=0.3, transform_seed=7)
    add_umap("sparse", metric="cosine", negative_sample_rate=3, init="random")
    add_umap("pandas", set_op_mix_ratio=0.5, repulsion_strength=2.0)
    add_umap("duplicates", unique=True, local_connectivity=2.0)
    add_umap("precomputed", metric="precomputed", init="random")
    add_umap(transform_mode="graph")
    add_umap(densmap=True, output_dens=True)
    add("neighbors.KNeighborsTransformer", "sparse", mode="connectivity", metric="cosine")
    add_neighbors = functools.partial(add, "neighbors.NearestNeighbors", n_neighbors=3)
    add_neighbors("sparse", metric="manhattan", radius=5.0)
    add_neighbors("pandas", p=3, metric_params={"w": np.arange(1.0, 6.0)}, radius=3.0)
    add_neighbors("precomputed", metric="precomputed", radius=5.0)
    add_neighbors("pandas_mixed", metric="gower", radius=0.1)
    add_neighbors("missing", metric="nan_euclidean", radius=3.0)
    add_neighbors("pandas_dates", metric="gower", radius=0.1)
    add_neighbors("pandas_categorical", metric="hamming", radius=0.3)
    add_neighbors("integer", metric="ordinal", radius=0.1)
    add_neighbors(metric=canberra)
    for metric in ("mahalanobis", "seuclidean", "correlation", "dtw"):
        add_neighbors(metric=metric)


def add_column_cases():
    def add(name, *arguments, **parameters):
        add_case(f"gpuclust.{name}", *arguments, **parameters)

    add("preprocessing.ArcsineTransformer", "proportions", n_jobs=1)
    add("preprocessing.LogTransformer", "pandas", shift=20.0, reflect=True)
    add("preprocessing.MeanRangeScaler", "missing", n_jobs=1)
    add("preprocessing.MinMaxScaler", "pandas", feature_range=(-1, 2), clip=True)
    add("preprocessing.Normalizer", "sparse", norm="l1")
    add("preprocessing.PowerTransformer", "proportions", method="box-cox", standardize=False)
    add("preprocessing.PowerTransformer", "missing", copy=False)
    add("preprocessing.QuantileNormalizer", "pandas", n_jobs=1)
    add("preprocessing.QuantileTransformer", "pandas", output_distribution="normal")
    add("preprocessing.QuantileTransformer", "sparse", n_quantiles=10, ignore_implicit_zeros=True)
    add("preprocessing.ReciprocalTransformer", "pandas", shift=30.0)
    add("preprocessing.RobustScaler", "pandas", quantile_range=(10, 90), unit_variance=True)
    add("preprocessing.RobustScaler", "sparse", with_centering=False)
    add("preprocessing.SqrtTransformer", "polars", shift=30.0)
    add("preprocessing.StandardScaler", "missing", ddof=1)
    add("preprocessing.StandardScaler", "sparse", with_mean=False)
    add("preprocessing.StandardScaler", "pandas", with_std=False)
    add("impute.DropMissingColumns", "pandas_mixed", max_fraction=0.05)
    add("impute.EMImputer", "missing", tol=1e-3, add_indicator=True)
    add("impute.HotDeckImputer", "pandas_mixed", groups="group", add_indicator=True)
    add("impute.KNNImputer", "missing", n_neighbors=3, weights="distance", add_indicator=True)
    add("impute.KNNImputer", "pandas_mixed", n_neighbors=3, metric="gower")
    add("impute.MissingIndicator", "missing", sparse=True, error_on_new=False)
    add("impute.MultipleImputer", "missing", n_imputations=2, shift=0.5)
    add("impute.RegressionImputer", "missing", noise=True, rows="complete")
    add("impute.SimpleImputer", "missing", strategy="constant", fill_value=-1, add_indicator=True)
    for input_format in ("pandas_mixed", "polars_mixed"):
        add(
            "impute.SimpleImputer",
            input_format,
            strategy="median",
            groups="group",
            categorical_strategy="most_frequent",
        )
    add("impute.SimpleImputer", "pandas_dates", strategy="most_frequent")
    add("impute.SimpleImputer", "pandas_dates", categorical_strategy="most_frequent")
    add("impute.KNNImputer", "pandas_dates", n_neighbors=3, metric="gower")
    add("impute.HotDeckImputer", "pandas_dates", keep_empty_features=True)


def add_distributed_cases():
    add_case("gpuclust.distributed.GaussianMixture", n_components=3, covariance_type="diag")
    add_case("gpuclust.distributed.KMeans", n_clusters=3, init="random")
    add_case("gpuclust.distributed.PCA", n_components=3, whiten=True)
    add_case("gpuclust.distributed.StandardScaler", ddof=1)
    add_case("gpuclust.distributed.UMAP", n_neighbors=8, n_epochs=12, metric="cosine")


def add_accelerated_cases():
    def add(name, *arguments, **parameters):
        add_case(f"sklearn.{name}", *arguments, **parameters)

    add("cluster.AgglomerativeClustering", n_clusters=3, linkage="average", metric="cosine")
    add("cluster.Birch", threshold=1.0, branching_factor=4)
    add("cluster.BisectingKMeans", n_clusters=4, bisecting_strategy="largest_cluster")
    add("cluster.DBSCAN", "sparse", eps=0.1, min_samples=3, metric="cosine")
    add("cluster.HDBSCAN", metric="manhattan", store_centers="centroid", copy=True)
    add("cluster.KMeans", "pandas", n_clusters=3, init="random")
    add("cluster.MiniBatchKMeans", n_clusters=6, batch_size=16, reassignment_ratio=0.5)
    add("cluster.OPTICS", metric="manhattan", min_samples=4)
    add("cluster.SpectralClustering", n_clusters=3, gamma=0.02, assign_labels="cluster_qr")
    add("mixture.GaussianMixture", "pandas", n_components=3, covariance_type="diag")
    add("decomposition.IncrementalPCA", "pandas", n_components=3, whiten=True, batch_size=16)
    add("decomposition.PCA", "pandas", n_components=3, whiten=True)
    add("decomposition.TruncatedSVD", "sparse", n_components=3, algorithm="arpack")
    add("manifold.ClassicalMDS", n_components=3, metric="manhattan")
    add("manifold.Isomap", n_neighbors=20, metric="manhattan")
    add("manifold.LocallyLinearEmbedding", "pandas", n_neighbors=20, method="modified")
    add("manifold.MDS", init="random", n_init=1, max_iter=5)
    add("manifold.SpectralEmbedding", affinity="rbf", gamma=0.02)
    add("manifold.TSNE", perplexity=5, max_iter=300, metric="manhattan", method="exact")
    add("neighbors.KNeighborsTransformer", "sparse", mode="connectivity", metric="cosine")
    add("neighbors.NearestNeighbors", n_neighbors=3, metric="manhattan", radius=5.0)
    add("preprocessing.MinMaxScaler", "pandas", feature_range=(-1, 2), clip=True)
    add("preprocessing.Normalizer", "sparse", norm="l1")
    add("preprocessing.PowerTransformer", "pandas")
    # QuantileTransformer is absent: release 0.1.0 leaves its fit to scikit-learn 1.10.
    add("preprocessing.RobustScaler", "pandas", quantile_range=(10, 90), unit_variance=True)
    add("preprocessing.StandardScaler", "missing")
    add("preprocessing.StandardScaler", "sparse", with_mean=False)
    add("impute.KNNImputer", "missing", n_neighbors=3, weights="distance", add_indicator=True)
    add("impute.MissingIndicator", "missing", features="all")
    add("impute.SimpleImputer", "missing", strategy="median", add_indicator=True)
    add_case("hdbscan.HDBSCAN", prediction_data=True, metric="manhattan", gen_min_span_tree=True)
    add_case("hdbscan.HDBSCAN", "duplicates", prediction_data=True, min_samples=2)


add_cluster_cases()
add_embedding_cases()
add_column_cases()
add_distributed_cases()
add_accelerated_cases()


def generate_rows():
    """Return three clusters: training rows, query rows, then a batch for `partial_fit`."""
    generator = np.random.default_rng(0)
    centers = np.array([[4, -3, 0, 2, 5], [-4, 3, 4, 0, 1], [0, 4, -4, -5, -2]])
    row_count = TRAINING_ROW_COUNT + 2 * QUERY_ROW_COUNT
    rows = centers[np.arange(row_count) % 3] + generator.normal(size=(row_count, 5))
    return rows.astype(np.float32)


def convert_rows(rows, input_format):
    """Return the rows in the container and with the column types that `input_format` names."""
    indices = np.arange(len(rows))
    is_missing = (indices[:, None] + np.arange(5)) % 7 == 0
    with_missing = np.where(is_missing & (np.arange(5) >= 3), np.nan, rows)
    codes = np.round(rows / 3).astype(np.int64)
    sparse = scipy.sparse.csr_matrix(np.where(np.abs(rows) > 1, rows, 0))
    arrays = {
        "float32": rows,
        "duplicates": rows[np.where((indices >= 12) & (indices < 24), indices % 3, indices)],
        "integer": codes,
        "missing": with_missing,
        "precomputed": cdist(rows, rows[:TRAINING_ROW_COUNT], "cityblock"),
        "proportions": (rows + 10) / 20,
        "sparse": sparse,
        "sparse_binary": sparse > 0,
    }
    if input_format in arrays:
        return arrays[input_format]
    library, _, column_types = input_format.partition("_")
    columns = dict(zip("abcde", rows.T.astype(np.float64), strict=True))
    if column_types == "categorical":
        columns = {name: [f"c{code}" for code in codes[:, i]] for i, name in enumerate(columns)}
    elif column_types:
        colors = np.where(is_missing[:, 0], None, np.where(rows[:, 1] > 3, "red", "blue"))
        columns = {
            "size": with_missing[:, 3].astype(np.float64),
            "weight": columns["a"],
            "count": codes[:, 2],
            "color": colors.tolist(),
            "group": [f"g{index % 3}" for index in indices],
        }
    if column_types == "dates":
        dates = np.datetime64("2020-01-01", "s") + codes[:, 0] * np.timedelta64(86400, "s")
        columns["date"] = np.where(is_missing[:, 1], np.datetime64("NaT", "s"), dates)
        columns["duration"] = columns["date"] - np.datetime64("2019-01-01", "s")
        columns["identifier"] = codes[:, 0] + 2**40
    frame = importlib.import_module(library).DataFrame(columns)
    if input_format == "pandas_mixed":
        return frame.astype({"color": "category"})
    return frame


def split_inputs(rows, input_format):
    """Return the training rows, the query rows and the batch for `partial_fit`."""
    data, query_end = convert_rows(rows, input_format), TRAINING_ROW_COUNT + QUERY_ROW_COUNT
    return data[:TRAINING_ROW_COUNT], data[TRAINING_ROW_COUNT:query_end], data[query_end:]


def convert_to_plain(value):
    """Return a copy that consists of arrays, scalars, strings, lists and dictionaries."""
    if scipy.sparse.issparse(value):
        return {"sparse": value.toarray()}
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return {name: value[name].copy() for name in value.dtype.names}
        return convert_to_plain(value.tolist()) if value.dtype.hasobject else np.array(value)
    if isinstance(value, np.generic | int | float | str | None):
        return value
    if isinstance(value, dict):
        return {str(key): convert_to_plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return convert_to_plain(value._asdict())
    if isinstance(value, list | tuple):
        return [convert_to_plain(item) for item in value]
    if dataclasses.is_dataclass(value) or hasattr(value, "get_params"):
        return record_attributes(value)
    if hasattr(value, "columns"):
        return {name: convert_to_plain(value[name].to_numpy()) for name in value.columns}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if type(value).__module__.startswith("hdbscan.") and hasattr(value, "to_numpy"):
        return convert_to_plain(value.to_numpy())
    return getattr(value, "__name__", type(value).__name__)


def record_attributes(instance):
    """Return the parameters, fitted attributes and public properties."""
    names = {
        name for name in dir(instance) if isinstance(getattr(type(instance), name, 0), property)
    }
    attributes = {}
    for name in sorted(names | set(vars(instance))):
        if not name.startswith("_") and hasattr(instance, name):
            attributes[name] = convert_to_plain(getattr(instance, name))
    return attributes


def get_queries(model, X):
    """Return the calls whose results are recorded, by name."""

    def bind_method(name):
        return lambda: getattr(model, name)(X.clone() if hasattr(X, "clone") else X.copy())

    queries = {name: bind_method(name) for name in QUERY_METHODS if hasattr(model, name)}
    for name, arguments in MODEL_METHODS.items():
        if hasattr(model, name):
            queries[name] = functools.partial(getattr(model, name), *arguments)
    if hasattr(model, "inverse_transform"):
        queries["inverse_transform"] = lambda: model.inverse_transform(queries["transform"]())
    if type(model).__module__.startswith("hdbscan."):
        hdbscan = importlib.import_module("hdbscan")
        for name in ("approximate_predict", "membership_vector"):
            queries[name] = functools.partial(getattr(hdbscan, name), model, X)
    return queries


def record_predictions(model, X):
    """Return the result of each query that the model's parameters and input format support."""
    predictions = {}
    for name, query in get_queries(model, X).items():
        try:
            predictions[name] = convert_to_plain(query())
        except (ValueError, TypeError, NotImplementedError) as error:
            print(f"  {name} is not recorded: {error}")
    return predictions


def continue_fit(model, X):
    """Update the model with `partial_fit` or a warm start. Return whether it supports either."""
    if hasattr(model, "partial_fit"):
        model.partial_fit(X)
    elif getattr(model, "warm_start", False):
        model.fit(X)
    else:
        return False
    return True


def record_case(case, rows):
    module_name, _, class_name = case.class_path.rpartition(".")
    model = getattr(importlib.import_module(module_name), class_name)(**case.parameters)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    training_rows, query_rows, batch = split_inputs(rows, case.input_format)
    if case.is_distributed:
        with importlib.import_module("distributed").Client(processes=False, dashboard_address=None):
            model.fit(importlib.import_module("dask.array").from_array(training_rows, (16, -1)))
            record = {"pickle": pickle.dumps(model, protocol=5)}
    else:
        record = {"pickle": pickle.dumps(model.fit(training_rows), protocol=5)}
    # The values come from the loaded model: they are what a user of the release got from it.
    model = pickle.loads(record["pickle"])
    record["attributes"] = record_attributes(model)
    record["predictions"] = record_predictions(model, query_rows)
    if continue_fit(model, batch):
        record["continued"] = {
            "attributes": record_attributes(model),
            "predictions": record_predictions(model, query_rows),
        }
    return record


def record_accelerated_case(case, rows):
    accel.install()
    record = record_case(case, rows)
    accel.uninstall()
    if fallbacks := [call for call in accel.calls(clear=True) if call.reason]:
        raise RuntimeError(f"The accelerator fell back for {case}: {fallbacks}")
    query_rows = split_inputs(rows, case.input_format)[1]
    model = pickle.loads(record["pickle"])
    return record | {"unaccelerated_predictions": record_predictions(model, query_rows)}


def create_results(rows):
    """Return an instance of each result class, by its public path."""
    labels = np.arange(len(rows)) % 3
    summary = gpuclust.impute.summarize_missing(convert_rows(rows, "missing"))
    kmeans = gpuclust.KMeans(3, random_state=0)
    skewed = np.exp(rows / 4 + np.arange(len(rows))[:, None] % 6)
    return {
        "accel.Calls": accel.Calls("sklearn.cluster.KMeans.fit", "gpuclust (cpu)", None, 2, 0.5),
        "cluster.KDistanceCurve": gpuclust.cluster.k_distance_curve(rows, 4, metric="manhattan"),
        "impute.McarTest": summary.mcar,
        "impute.MissingSummary": summary,
        "impute.PooledEstimate": gpuclust.impute.pool_rubin(rows[:5], rows[5:10] ** 2),
        "metrics.SumOfSquares": gpuclust.metrics.sum_of_squares(rows, labels),
        "preprocessing.OutlierScreen": gpuclust.preprocessing.screen_outliers(rows, threshold=1),
        "preprocessing.TransformSuggestion": gpuclust.preprocessing.suggest_transform(
            skewed, np.arange(len(rows)) % 6
        ),
        "selection.KChoice": gpuclust.selection.choose_k(rows, range(1, 5), random_state=0),
        "selection.Stability": gpuclust.selection.stability(kmeans, rows, n_runs=3, random_state=0),
    }


def write_fixture():
    if PICKLE_FORMAT != 1:
        raise SystemExit(f"PICKLE_FORMAT is {PICKLE_FORMAT}; run this with commit 01fdebd.")
    gpuclust.set_config(device="cpu")
    warnings.simplefilter("ignore")
    rows, models = generate_rows(), {}
    for name, case in CASES.items():
        print(name)
        models[name] = (record_accelerated_case if case.is_accelerated else record_case)(case, rows)
    results = {
        path: {"pickle": pickle.dumps(result, protocol=5), "attributes": convert_to_plain(result)}
        for path, result in create_results(rows).items()
    }
    fixture = {"rows": rows, "models": models, "results": results}
    FIXTURE_PATH.write_bytes(lzma.compress(pickle.dumps(fixture, protocol=5)))


if __name__ == "__main__":
    write_fixture()
