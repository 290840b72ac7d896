"""The registry of timed features.

At the usual size a peer takes up to 0.1 s, or less where ten times the rows would take too much
time or memory. `without` omits the 1,500-column case for methods that are not designed for it.
"""

import dataclasses
import pkgutil
import re
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline

import gpuclust
from bench.data import CACHE_DIRECTORY
from bench.suite import peers
from bench.suite.cases import (
    ALL,
    DENSE,
    GROUPS,
    SIZES,
    identity,
    insert_missing,
    to_binary,
    to_categories,
    to_positive,
    to_proportions,
)

FIT, CALL = ("fit",), ("call",)
PREDICT, TRANSFORM, BOTH = ("fit", "predict"), ("fit", "transform"), ("fit", "predict", "transform")
SEED = {"random_state": 0}
QUADRATIC_PATTERN = (
    r"pairwise_(?!distances_arg)|MDS|Isomap|Spectral|Kernel|Medoids|DIANA|ROCK|average|complete"
)


@dataclasses.dataclass(frozen=True)
class Feature:
    """A class or function and its peers, each given as an object or as its import path.

    `options` are keywords for all of them, or a function of the rows that returns those.
    `arguments` maps a sample to a function's arguments. The time complexity is O(rows ** order).
    """

    name: str
    rows: int
    calls: tuple[str, ...]
    peers: dict
    implementation: str | Callable
    options: dict | Callable = dataclasses.field(default_factory=dict)
    cases: tuple[str, ...] = ALL
    prepare: Callable = identity
    arguments: Callable = lambda sample: (sample.X,)
    order: float = 1
    interface: str = "direct"

    @property
    def is_quadratic(self):
        """Whether the method or its result holds a value for each pair of rows."""
        return re.search(QUADRATIC_PATTERN, self.name) is not None

    @property
    def label(self):
        return f"{self.interface}:{self.name}"


def make_feature(name, rows, calls=CALL, options=None, peers=None, cases=ALL, without=(), **fields):
    """Return a feature whose `name` is its path below gpuclust, and any variant in parentheses."""
    single = () if len(calls) > 1 else ("one-query",)
    cases = tuple(case for case in cases if case not in (*without, *single))
    fields.setdefault("implementation", f"gpuclust.{name.partition('(')[0]}")
    return Feature(name, rows, calls, peers or {}, options=options or {}, cases=cases, **fields)


def make_sklearn_feature(name, rows, calls=CALL, options=None, peers=None, intel=False, **fields):
    """Return a feature that scikit-learn, and with `intel` sklearnex, has under the same name."""
    path = name.partition("(")[0]
    peers = (peers or {}) | {"scikit-learn": f"sklearn.{path}"}
    peers |= {"sklearnex": f"sklearnex.{path}"} if intel else {}
    return make_feature(name, rows, calls, options, peers, **fields)


def estimate_radius(X, k=10):
    """Return the median distance to the `k`-th nearest neighbor."""
    distances = np.sort(pairwise_distances(X[:30], X), axis=1)[:, k]
    return max(float(np.median(distances)), 0.01)


def choose_components(X):
    return {"n_components": min(10, X.shape[1] - 1)}


def get_labeled(sample):
    return sample.X, sample.labels


def make_label_pair(sample):
    return sample.labels, np.where(sample.X[:, 0] > 0, sample.labels, sample.labels // 2)


def make_projection(sample):
    return sample.X, np.asarray(sample.X @ np.random.default_rng(0).random((sample.X.shape[1], 2)))


def get_queries(sample):
    return sample.queries, sample.X


def save_vectors(sample):
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    np.save(path := CACHE_DIRECTORY / "suite-vectors.npy", sample.X)
    return path, path.with_suffix(".parquet")


def consume_chunks(path, *arguments):
    return sum(1 for _ in pkgutil.resolve_name(path)(*arguments))


def make_linkage_feature(method):
    name, fastcluster = (
        f"cluster.AgglomerativeClustering({method})",
        {"fastcluster": peers.run_fastcluster},
    )
    return make_sklearn_feature(
        name, 1000, FIT, {"linkage": method}, fastcluster, cases=DENSE, order=2
    )


DBSCANS = {"dbscan": peers.run_grid_dbscan}
HDBSCANS = {"hdbscan-rs": peers.run_hdbscan_rs}
MIXTURE = {"n_components": 8, **SEED}

CLUSTERERS = [
    make_sklearn_feature("cluster.KMeans", 50_000, BOTH, SEED, intel=True),
    make_sklearn_feature("cluster.MiniBatchKMeans", 50_000, BOTH, SEED),
    make_sklearn_feature("cluster.BisectingKMeans", 50_000, BOTH, SEED),
    make_feature("cluster.GeneticKMeans", 1000, BOTH, SEED),
    make_feature("cluster.KMedians", 5000, BOTH, SEED, cases=DENSE),
    make_feature("cluster.KModes", 5000, BOTH, SEED, cases=DENSE, prepare=to_categories),
    make_feature("cluster.KMedoids", 1000, BOTH, SEED, {"kmedoids": peers.run_fasterpam}, order=2),
    make_feature("cluster.KernelKMeans", 500, PREDICT, SEED, order=2),
    make_feature("cluster.SelfOrganizingMap", 1000, BOTH, SEED, {"minisom": peers.run_minisom}),
    make_sklearn_feature(
        "cluster.DBSCAN",
        3000,
        FIT,
        lambda X: {"eps": estimate_radius(X)},
        DBSCANS,
        intel=True,
        order=2,
    ),
    make_sklearn_feature(
        "cluster.DBSCAN(min_samples=100)",
        3000,
        FIT,
        lambda X: {"eps": estimate_radius(X, 100), "min_samples": 100},
        DBSCANS,
        intel=True,
        order=2,
    ),
    make_sklearn_feature("cluster.HDBSCAN", 1500, PREDICT, {}, HDBSCANS, order=2),
    make_sklearn_feature(
        "cluster.HDBSCAN(min_samples=100)", 1000, FIT, {"min_samples": 100}, HDBSCANS, order=2
    ),
    make_sklearn_feature("cluster.OPTICS", 200, FIT, order=2),
    make_feature(
        "cluster.k_distance_curve", 3000, peers={"scikit-learn": peers.compute_k_distances}, order=2
    ),
    *map(make_linkage_feature, ("ward", "average", "complete", "single")),
    make_sklearn_feature("cluster.Birch", 1000, BOTH, order=2),
    make_sklearn_feature("cluster.SpectralClustering", 400, FIT, SEED, order=2),
    make_feature("cluster.Leiden", 10_000, PREDICT, SEED),
    make_feature(
        "cluster.leiden",
        10_000,
        options=SEED,
        cases=DENSE,
        arguments=lambda sample: (gpuclust.UMAP(transform_mode="graph").fit(sample.X).graph_,),
    ),
    make_feature("cluster.DIANA", 500, FIT, order=2),
    make_feature("cluster.Chameleon", 1000, FIT, SEED, order=2),
    make_feature("cluster.ROCK", 500, PREDICT, SEED, prepare=to_binary, order=2),
    make_feature(
        "cluster.CLIQUE", 5000, PREDICT, {"max_dimensions": 2}, cases=DENSE, without=("wide",)
    ),
    make_feature(
        "cluster.STING",
        20_000,
        PREDICT,
        cases=DENSE,
        without=("wide",),
        prepare=lambda X: X[:, :2].copy(),
    ),
    make_sklearn_feature(
        "mixture.GaussianMixture", 2000, PREDICT, MIXTURE, cases=DENSE, without=("wide",)
    ),
    make_sklearn_feature(
        "mixture.GaussianMixture(diag)",
        5000,
        PREDICT,
        MIXTURE | {"covariance_type": "diag"},
        cases=DENSE,
    ),
]

EMBEDDINGS = [
    make_sklearn_feature("decomposition.PCA", 100_000, TRANSFORM, choose_components, intel=True),
    make_sklearn_feature("decomposition.IncrementalPCA", 10_000, TRANSFORM, choose_components),
    make_sklearn_feature("decomposition.TruncatedSVD", 20_000, TRANSFORM, choose_components),
    make_feature(
        "manifold.UMAP",
        500,
        TRANSFORM,
        {"compatibility_layout": False},
        {"umap-learn": "umap.UMAP"},
        order=2,
    ),
    make_feature("manifold.TSNE", 200, TRANSFORM, peers={"tsne-h2pack": peers.run_h2pack}, order=2),
    make_sklearn_feature("manifold.MDS", 200, FIT, SEED | {"max_iter": 50}, order=2),
    make_sklearn_feature("manifold.ClassicalMDS", 300, FIT, order=2),
    make_sklearn_feature("manifold.Isomap", 300, TRANSFORM, {"n_neighbors": 10}, order=2),
    make_sklearn_feature(
        "manifold.LocallyLinearEmbedding", 500, TRANSFORM, SEED | {"n_neighbors": 10}, order=2
    ),
    make_sklearn_feature("manifold.SpectralEmbedding", 400, FIT, SEED, order=2),
    make_sklearn_feature(
        "neighbors.NearestNeighbors",
        3000,
        ("fit", "kneighbors", "radius_neighbors"),
        lambda X: {"radius": estimate_radius(X)},
        intel=True,
        order=2,
    ),
    make_sklearn_feature("neighbors.KNeighborsTransformer", 3000, TRANSFORM, order=2),
    make_feature(
        "neighbors.knn_graph",
        3000,
        CALL,
        {"n_neighbors": 15},
        {"scikit-learn": peers.build_exact_graph},
        order=2,
    ),
]

COLUMNS = [
    make_sklearn_feature("preprocessing.StandardScaler", 100_000, TRANSFORM, cases=DENSE),
    make_sklearn_feature(
        "preprocessing.StandardScaler(with_mean=False)",
        100_000,
        TRANSFORM,
        {"with_mean": False},
        cases=("sparse",),
    ),
    make_sklearn_feature("preprocessing.MinMaxScaler", 100_000, TRANSFORM, cases=DENSE),
    make_sklearn_feature("preprocessing.RobustScaler", 100_000, TRANSFORM, cases=DENSE),
    make_sklearn_feature("preprocessing.Normalizer", 100_000, TRANSFORM),
    make_sklearn_feature("preprocessing.QuantileTransformer", 5000, TRANSFORM, SEED),
    make_sklearn_feature("preprocessing.PowerTransformer", 1000, TRANSFORM, cases=DENSE),
    make_feature("preprocessing.MeanRangeScaler", 100_000, TRANSFORM, cases=DENSE),
    make_feature("preprocessing.QuantileNormalizer", 10_000, TRANSFORM, cases=DENSE),
    make_feature(
        "preprocessing.LogTransformer",
        100_000,
        TRANSFORM,
        peers=peers.make_transformer(np.log),
        cases=DENSE,
        prepare=to_positive,
    ),
    make_feature(
        "preprocessing.SqrtTransformer",
        100_000,
        TRANSFORM,
        peers=peers.make_transformer(np.sqrt),
        prepare=to_positive,
    ),
    make_feature(
        "preprocessing.ReciprocalTransformer",
        100_000,
        TRANSFORM,
        peers=peers.make_transformer(np.reciprocal),
        cases=DENSE,
        prepare=to_positive,
    ),
    make_feature(
        "preprocessing.ArcsineTransformer",
        100_000,
        TRANSFORM,
        peers=peers.make_transformer(lambda X: np.arcsin(np.sqrt(X))),
        prepare=to_proportions,
    ),
    make_feature(
        "preprocessing.robust_z_scores",
        10_000,
        peers={"scipy": peers.compute_z_scores},
        cases=DENSE,
    ),
    make_feature("preprocessing.screen_outliers", 10_000, cases=DENSE),
    make_feature(
        "preprocessing.suggest_transform",
        10_000,
        cases=DENSE,
        prepare=to_positive,
        arguments=get_labeled,
    ),
    make_sklearn_feature("impute.SimpleImputer", 100_000, TRANSFORM, prepare=insert_missing),
    make_sklearn_feature(
        "impute.MissingIndicator",
        100_000,
        TRANSFORM,
        {"error_on_new": False},
        prepare=insert_missing,
    ),
    make_sklearn_feature(
        "impute.KNNImputer", 500, TRANSFORM, cases=DENSE, prepare=insert_missing, order=2
    ),
    make_feature(
        "impute.HotDeckImputer", 10_000, TRANSFORM, SEED, cases=DENSE, prepare=insert_missing
    ),
    *(
        make_feature(
            f"impute.{name}",
            1000,
            TRANSFORM,
            cases=DENSE,
            without=("wide",),
            prepare=insert_missing,
        )
        for name in ("EMImputer", "RegressionImputer", "MultipleImputer")
    ),
    make_feature(
        "impute.DropMissingColumns", 100_000, TRANSFORM, cases=DENSE, prepare=insert_missing
    ),
    make_feature(
        "impute.drop_missing",
        100_000,
        peers={"pandas": peers.drop_rows},
        cases=DENSE,
        without=("wide",),
        prepare=insert_missing,
    ),
    make_feature(
        "impute.summarize_missing", 1000, cases=DENSE, without=("wide",), prepare=insert_missing
    ),
    make_feature(
        "impute.pool_rubin", 1000, cases=SIZES, prepare=to_positive, arguments=get_queries
    ),
]

LABELS = {"cases": SIZES, "arguments": make_label_pair}
CHUNKED = {
    side: partial(consume_chunks, f"{side}.metrics.pairwise_distances_chunked")
    for side in ("gpuclust", "sklearn")
}
FOUR_CRITERIA = ["elbow", "silhouette", "calinski_harabasz", "davies_bouldin"]

SCORES = [
    *(
        make_sklearn_feature(f"metrics.{name}", 100_000, **LABELS)
        for name in (
            "adjusted_rand_score",
            "rand_score",
            "mutual_info_score",
            "normalized_mutual_info_score",
            "pair_confusion_matrix",
        )
    ),
    make_feature(
        "metrics.contingency_matrix",
        100_000,
        peers={"scikit-learn": "sklearn.metrics.cluster.contingency_matrix"},
        **LABELS,
    ),
    *(
        make_feature(f"metrics.{name}", 100_000, **LABELS)
        for name in (
            "pair_counts",
            "pair_precision_recall_fscore",
            "matched_precision_recall_fscore",
            "purity_score",
        )
    ),
    *(
        make_sklearn_feature(f"metrics.{name}", 100_000, cases=DENSE, arguments=get_labeled)
        for name in ("calinski_harabasz_score", "davies_bouldin_score")
    ),
    make_feature("metrics.sum_of_squares", 100_000, cases=DENSE, arguments=get_labeled),
    *(
        make_sklearn_feature(f"metrics.{name}", 1500, arguments=get_labeled, order=2)
        for name in ("silhouette_score", "silhouette_samples")
    ),
    make_sklearn_feature("metrics.pairwise_distances", 1000, order=2),
    *(
        make_sklearn_feature(
            f"metrics.pairwise_distances({metric})",
            1000,
            options={"metric": metric},
            arguments=get_queries,
            order=2,
        )
        for metric in ("cosine", "manhattan")
    ),
    make_feature(
        "metrics.pairwise_distances_chunked",
        1000,
        peers={"scikit-learn": CHUNKED["sklearn"]},
        implementation=CHUNKED["gpuclust"],
        order=2,
    ),
    *(
        make_sklearn_feature(
            f"metrics.pairwise_distances_{name}", 3000, arguments=get_queries, order=2
        )
        for name in ("argmin", "argmin_min")
    ),
    make_sklearn_feature("metrics.pairwise_kernels", 1000, order=2),
    make_sklearn_feature("metrics.pairwise_kernels(rbf)", 1000, options={"metric": "rbf"}, order=2),
    make_feature(
        "metrics.trustworthiness",
        700,
        peers={"scikit-learn": "sklearn.manifold.trustworthiness"},
        arguments=make_projection,
        order=2,
    ),
    *(
        make_feature(f"metrics.{name}", 500, arguments=make_projection, order=2)
        for name in (
            "neighbor_overlap",
            "neighbor_recall",
            "stress",
            "distance_rank_correlation",
            "distance_ratio_inflation",
        )
    ),
    make_feature(
        "metrics.group_rank_correlation",
        1000,
        arguments=lambda sample: (*make_projection(sample), sample.labels),
        order=2,
    ),
    make_feature("metrics.distance_contrast", 1000, order=2),
    make_feature("metrics.hopkins_statistic", 3000, options=SEED, cases=DENSE, order=2),
    make_feature(
        "selection.choose_k",
        500,
        CALL,
        SEED | {"ks": range(2, 7), "criteria": FOUR_CRITERIA},
        {"scikit-learn": peers.choose_k},
        cases=DENSE,
        order=2,
    ),
    make_feature("neighbors.find_duplicates", 10_000, options={"threshold": 0.1}, order=2),
    make_feature(
        "workflow.embed_file",
        10_000,
        options={"overwrite": True},
        cases=("usual", "tenfold"),
        arguments=save_vectors,
    ),
    make_feature("selection.describe_clusters", 20_000, arguments=get_labeled),
    make_feature(
        "selection.stability",
        2000,
        options=SEED,
        arguments=lambda sample: (gpuclust.KMeans(), sample.X),
    ),
]


def render_plot(name, *arguments):
    from matplotlib import pyplot as plt

    getattr(gpuclust.plot, name)(*arguments)
    plt.gcf().canvas.draw()
    plt.close("all")


def make_plot_feature(name, rows, arguments, **fields):
    """Return a plot feature, timed until rendered. `arguments` takes the rows and their labels."""
    fields |= {
        "implementation": partial(render_plot, name),
        "arguments": lambda s: arguments(s.X, s.labels),
    }
    return make_feature(f"plot.{name}", rows, cases=("usual", "tenfold"), **fields)


def compute_stability(X):
    return gpuclust.selection.stability(gpuclust.KMeans(), X, **SEED)


PLOTS = [
    make_feature(
        "plot.explore",
        20_000,
        cases=("usual", "tenfold"),
        arguments=lambda sample: (sample.X[:, :2], sample.labels),
    ),
    make_plot_feature("scatter", 20_000, lambda X, labels: (X[:, :2], labels)),
    make_plot_feature("silhouette", 20_000, lambda X, labels: (np.tanh(X[:, 0]), labels)),
    make_plot_feature("missing_values", 2000, lambda X, _: (X,), prepare=insert_missing),
    make_plot_feature("distance_concentration", 1000, lambda X, _: (X,)),
    make_plot_feature("dendrogram", 500, lambda X, _: (gpuclust.AgglomerativeClustering().fit(X),)),
    make_plot_feature("reachability", 500, lambda X, _: (gpuclust.OPTICS().fit(X),)),
    make_plot_feature("k_distance", 1000, lambda X, _: (gpuclust.cluster.k_distance_curve(X),)),
    make_plot_feature("scree", 1000, lambda X, _: (gpuclust.PCA().fit(X),)),
    make_plot_feature(
        "k_scores", 200, lambda X, _: (gpuclust.selection.choose_k(X, range(2, 6), **SEED),)
    ),
    make_plot_feature("stability", 500, lambda X, _: (compute_stability(X),)),
    make_plot_feature(
        "sweep", 1000, lambda X, _: (gpuclust.KMeans(), X[:, :2], {"n_clusters": [4, GROUPS]})
    ),
]


def build_pipeline(library, steps):
    return make_pipeline(*(pkgutil.resolve_name(f"{library}.{s}")(**steps[s]) for s in steps))


def make_pipeline_feature(rows, calls, steps, **fields):
    name = " + ".join(step.partition(".")[2] for step in steps)
    build_gpuclust, peer_implementation = (
        partial(build_pipeline, library, steps) for library in ("gpuclust", "sklearn")
    )
    fields |= {
        "interface": "pipeline",
        "implementation": build_gpuclust,
        "cases": (*SIZES, "frame", "one-query"),
    }
    return make_feature(name, rows, calls, peers={"scikit-learn": peer_implementation}, **fields)


def make_accel_feature(feature):
    """Return the same calls to scikit-learn, with the accelerator and without."""
    path = feature.peers["scikit-learn"]
    cases = tuple(case for case in feature.cases if case in (*SIZES, "frame", "one-query"))
    changes = {"implementation": path, "peers": {"scikit-learn": path}, "cases": cases}
    return dataclasses.replace(feature, interface="accelerator", **changes)


def make_dask_feature(name, rows, calls=CALL, options=None, peer=None, **fields):
    peer_implementation = {"dask-ml": f"dask_ml.{peer}"} if peer else {}
    return make_feature(
        f"distributed.{name}",
        rows,
        calls,
        options,
        peer_implementation,
        SIZES[1:],
        interface="dask",
        **fields,
    )


def fit_dask_model(sample, *method):
    return gpuclust.KMeans(**SEED).fit(sample.X[:200].compute()), *method, sample.queries


SCALE, REDUCE = {"preprocessing.StandardScaler": {}}, {"decomposition.PCA": {"n_components": 10}}
FILL = {"impute.SimpleImputer": {}}
DIRECT = [*CLUSTERERS, *EMBEDDINGS, *COLUMNS, *SCORES, *PLOTS]
ACCELERATED = (
    *("cluster.KMeans", "cluster.DBSCAN", "decomposition.PCA", "preprocessing.StandardScaler"),
    *("neighbors.KNeighborsTransformer", "metrics.silhouette_score", "metrics.adjusted_rand_score"),
)
FEATURES = [
    *DIRECT,
    make_pipeline_feature(20_000, BOTH, SCALE | REDUCE | {"cluster.KMeans": SEED}),
    make_pipeline_feature(
        3000, PREDICT, FILL | REDUCE | {"mixture.GaussianMixture": MIXTURE}, prepare=insert_missing
    ),
    *(make_accel_feature(feature) for feature in DIRECT if feature.name in ACCELERATED),
    make_dask_feature("KMeans", 10_000, BOTH, SEED, "cluster.KMeans"),
    make_dask_feature("PCA", 20_000, TRANSFORM, {"n_components": 10}, "decomposition.PCA"),
    make_dask_feature("StandardScaler", 20_000, TRANSFORM, peer="preprocessing.StandardScaler"),
    make_dask_feature("GaussianMixture", 2000, PREDICT, MIXTURE),
    make_dask_feature("UMAP", 1000, TRANSFORM, order=2),
    make_dask_feature("knn_graph", 2000, options={"n_neighbors": 15}, order=2),
    make_dask_feature(
        "apply", 20_000, arguments=lambda sample: fit_dask_model(sample, "transform")
    ),
    *(
        make_dask_feature(name, 20_000, arguments=fit_dask_model)
        for name in ("predict", "transform")
    ),
]
