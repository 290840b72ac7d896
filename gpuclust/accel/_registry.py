"""The classes and functions that are accelerated. Only strings, so that nothing is imported."""

from typing import NamedTuple


class Entry(NamedTuple):
    """A class or function of another library, and its replacement."""

    module: str
    #: The path relative to `module`. Only a function's may contain dots.
    name: str
    #: The path of gpuclust's class or function, relative to `gpuclust`.
    target: str
    #: The path of the adapter class, relative to `gpuclust.accel._libraries`.
    adapter: str

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def library(self) -> str:
        return self.module.partition(".")[0]


class LazyLibrary(NamedTuple):
    """A library that is slow to import, so that stubs replace it until a call falls back."""

    distribution: str
    #: The registered names that the top-level package re-exports.
    exports: tuple[str, ...]
    #: The prefix of the versions whose signatures the stubs have.
    version_prefix: str = ""


#: By scikit-learn package and adapter, the names that have the same path in gpuclust.
_SKLEARN_NAMES = {
    ("cluster", "base.Estimator"): "DBSCAN OPTICS",
    ("cluster", "cluster.{}"): "AgglomerativeClustering Birch HDBSCAN SpectralClustering "
    "BisectingKMeans KMeans MiniBatchKMeans",
    ("mixture", "base.{}"): "GaussianMixture",
    ("decomposition", "base.{}"): "IncrementalPCA PCA",
    ("decomposition", "base.Estimator"): "TruncatedSVD",
    ("manifold", "manifold.{}"): "Isomap LocallyLinearEmbedding SpectralEmbedding TSNE",
    ("manifold", "manifold.MDS"): "ClassicalMDS MDS",
    ("neighbors", "neighbors.NearestNeighbors"): "KNeighborsTransformer NearestNeighbors",
    ("preprocessing", "preprocessing.IncrementalScaler"): "MinMaxScaler",
    ("preprocessing", "preprocessing.{}"): "Normalizer PowerTransformer QuantileTransformer "
    "RobustScaler StandardScaler",
    ("impute", "preprocessing.{}"): "KNNImputer MissingIndicator SimpleImputer",
    ("metrics", "base.DistanceFunction"): "pairwise_distances pairwise_distances_argmin "
    "pairwise_distances_argmin_min pairwise_distances_chunked",
    ("metrics", "base.Function"): "adjusted_rand_score calinski_harabasz_score "
    "davies_bouldin_score mutual_info_score normalized_mutual_info_score pair_confusion_matrix "
    "pairwise_kernels rand_score silhouette_samples silhouette_score",
}
_UMAP_FUNCTIONS = {
    "find_ab_params": ("find_ab_params", "FindABParams"),
    "nearest_neighbors": ("find_neighbors", "NearestNeighbors"),
    "fuzzy_simplicial_set": ("build_fuzzy_graph", "FuzzySimplicialSet"),
    "simplicial_set_embedding": ("embed_graph", "SimplicialSetEmbedding"),
}

ADAPTER_REGISTRY = [
    *(
        Entry(f"sklearn.{package}", name, f"{package}.{name}", f"sklearn_{adapter.format(name)}")
        for (package, adapter), names in _SKLEARN_NAMES.items()
        for name in names.split()
    ),
    *(
        Entry(f"sklearn.{package}", name, f"metrics.{name}", f"sklearn_{adapter}")
        for package, name, adapter in [
            ("manifold", "trustworthiness", "manifold.Trustworthiness"),
            ("metrics.cluster", "contingency_matrix", "base.Function"),
        ]
    ),
    Entry("hdbscan", "HDBSCAN", "cluster.HDBSCAN", "hdbscan.HDBSCAN"),
    Entry("hdbscan", "hdbscan", "cluster.HDBSCAN", "hdbscan.Function"),
    *(
        Entry("hdbscan", name, f"accel._libraries.hdbscan_prediction.{name}", "hdbscan.Prediction")
        for name in ("approximate_predict", "membership_vector", "all_points_membership_vectors")
    ),
    Entry("umap.umap_", "UMAP", "manifold.UMAP", "umap.UMAP"),
    *(
        Entry("umap.umap_", name, f"accel._libraries.umap_stages.{function}", f"umap.{adapter}")
        for name, (function, adapter) in _UMAP_FUNCTIONS.items()
    ),
    *(
        Entry("pynndescent.pynndescent_", name, "neighbors.NearestNeighbors", f"pynndescent.{name}")
        for name in ("NNDescent", "PyNNDescentTransformer")
    ),
    Entry("scanpy", "tl.leiden", "cluster.leiden", "scanpy_leiden.Leiden"),
    Entry("scanpy", "tl.ingest", "neighbors.NearestNeighbors", "scanpy_ingest.Ingest"),
]

#: By module, the classes and functions whose algorithms call registered names. Dispatch is
#: suspended while they run, because they may depend on the original's exact rounding, tie-breaking
#: or dtypes. For example, `mutual_info_regression` compares distances from two searches.
UNACCELERATED_CALLERS = {
    "sklearn.cluster": "AffinityPropagation MeanShift SpectralBiclustering SpectralCoclustering "
    "compute_optics_graph estimate_bandwidth",
    "sklearn.covariance": "EmpiricalCovariance",
    "sklearn.decomposition": "KernelPCA",
    "sklearn.discriminant_analysis": "LinearDiscriminantAnalysis QuadraticDiscriminantAnalysis",
    "sklearn.feature_selection": "mutual_info_classif mutual_info_regression",
    "sklearn.gaussian_process.kernels": "PairwiseKernel",
    "sklearn.impute._iterative": "IterativeImputer",
    "sklearn.kernel_approximation": "Nystroem",
    "sklearn.kernel_ridge": "KernelRidge",
    "sklearn.manifold": "locally_linear_embedding",
    "sklearn.mixture": "BayesianGaussianMixture",
    "sklearn.neighbors": "KNeighborsClassifier KNeighborsRegressor LocalOutlierFactor "
    "NearestCentroid NeighborhoodComponentsAnalysis RadiusNeighborsClassifier "
    "RadiusNeighborsRegressor RadiusNeighborsTransformer",
    "sklearn.preprocessing": "KBinsDiscretizer",
    "sklearn.semi_supervised": "LabelPropagation LabelSpreading",
    "hdbscan": "RobustSingleLinkage robust_single_linkage validity_index",
    "hdbscan.flat": "HDBSCAN_flat",
    "umap.aligned_umap": "AlignedUMAP",
}

#: By module, the steps of a registered function that its adapter replaces while the rest of the
#: function runs unchanged: see `_overrides.py`. All other callers get the original step.
OVERRIDABLE_STEPS = {
    "leidenalg": "find_partition",
    "scanpy._utils": "get_igraph_from_adjacency",
    "scanpy.tools._leiden": "_leiden_networkit",
    "scanpy.tools._ingest": "Ingest._init_pynndescent Ingest._init_umap Ingest.neighbors "
    "Ingest._knn_classify",
}

LAZY_LIBRARIES = {
    "umap": LazyLibrary("umap-learn", ("UMAP",), "0.6."),
    "pynndescent": LazyLibrary("pynndescent", ("NNDescent", "PyNNDescentTransformer"), "0.8."),
}
