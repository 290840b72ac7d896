"""Upgrades the pickled state of estimators from earlier formats."""

from typing import Any

PICKLE_FORMAT = 3

#: The private attributes of formats 1 and 2, by the class that defines them: each one's current
#: name, or None if it is now derived from public attributes.
RENAMED_ATTRIBUTES: dict[str, dict[str, str | None]] = {
    "Estimator": {
        "_measure_state": "_metric_state",
        "_input_place": "_output_template",
        "_given_dtype": "_input_dtype",
        "_given_input": "_input_rows",
    },
    "DendrogramClusterer": {"_levels": None},
    "GaussianMixture": {"_fitted_kind": "_fitted_covariance_type"},
    "HDBSCAN": {
        "_core": "_core_distances",
        "_flaws": "_nonfinite_labels",
        "_hierarchy": "_condensed_tree",
    },
    "HotDeckImputer": {"_starts": "_group_offsets"},
    "_Imputer": {
        "_centre": "_center",
        "_gives_objects": "_returns_objects",
        "_kept": "_retained_columns",
        "_levels": "_categories",
    },
    "IncrementalPCA": {"_least_variance": "_min_variance", "_running": "_state"},
    "Isomap": {
        "_axes": "_projection",
        "_origin": "_offset",
        "_values": "_eigenvalues",
        "_vectors": "_eigenvectors",
    },
    "KMedoids": {"_medoid_points": None, "_n_features_out": None},
    "OPTICS": {"_limits": "_fit_params"},
    "PCA": {"_least_variance": "_min_variance"},
    "PowerTransformer": {"_standardisation": "_standardization"},
    "QuantileTransformer": {"_ranks": None},
    "TSNE": {"_placing": "_transform_params"},
    "UMAP": {"_given_rows_": "_original_rows_"},
}


def migrate_state(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that an instance of `cls` has for the pickled `state`."""
    if (version := state["_pickle_format"]) > PICKLE_FORMAT:
        raise ValueError(
            f"This model was saved in format {version} by a newer gpuclust; "
            f"this one reads formats up to {PICKLE_FORMAT}."
        )
    renames: dict[str, str | None] = {"_pickle_format": None}
    for base in cls.__mro__ if version < PICKLE_FORMAT else ():
        renames |= RENAMED_ATTRIBUTES.get(base.__name__, {})
    return {new: value for old, value in state.items() if (new := renames.get(old, old))}
