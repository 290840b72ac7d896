"""Inspects the arrays that fitted models hold."""

import numpy as np

#: The fitted arrays that `run_queries` depends on.
READ_ATTRIBUTES = {
    **dict.fromkeys(
        ("BisectingKMeans", "GeneticKMeans", "KMeans", "KMedians", "KMedoids"), "cluster_centers_"
    ),
    **dict.fromkeys(("KModes", "MiniBatchKMeans", "SelfOrganizingMap"), "cluster_centers_"),
    **dict.fromkeys(("LocallyLinearEmbedding", "TSNE", "UMAP"), "embedding_"),
    **dict.fromkeys(("EMImputer", "RegressionImputer"), "mean_ covariance_"),
    **dict.fromkeys(("MeanRangeScaler", "StandardScaler"), "mean_ scale_"),
    **dict.fromkeys(("DropMissingColumns", "MissingIndicator"), "features_"),
    "Birch": "subcluster_centers_ subcluster_labels_",
    "CLIQUE": "edges_ selected_",
    "GaussianMixture": "weights_ means_ precisions_cholesky_",
    "IncrementalPCA": "mean_ components_ explained_variance_",
    "Isomap": "dist_matrix_",
    "KernelKMeans": "X_fit_",
    "Leiden": "labels_",
    "LogTransformer": "shift_",
    "MinMaxScaler": "min_ scale_",
    "PCA": "mean_ components_ explained_variance_",
    "PowerTransformer": "lambdas_",
    "QuantileNormalizer": "reference_",
    "QuantileTransformer": "quantiles_ references_",
    "RobustScaler": "center_ scale_",
    "SimpleImputer": "statistics_",
    "STING": "origin_",
    "TruncatedSVD": "components_",
}


def get_fitted_arrays(model):
    """Return the public fitted arrays by name, with those that are computed on demand."""
    names = [name for name in dir(model) if name[-1] == "_" and name[0] != "_"]
    values = {name: getattr(model, name, None) for name in names}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def edit_values(model, attribute):
    """Return other valid values for a fitted array, which change the result of some query."""
    values = getattr(model, attribute)
    if values.dtype.kind == "i" or attribute in ("cluster_centers_", "X_fit_"):
        return np.roll(values, 1, axis=0)
    if attribute == "covariance_":
        return np.diag(values.diagonal())
    return values + 7 if attribute in ("origin_", "shift_") else values / 4
