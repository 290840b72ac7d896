"""Every estimator's handling of unusual, degenerate and invalid input."""

import contextlib
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from tests.support.datasets import BAD_DATA, CONTAINERS, MALFORMED_SPARSE, make_read_only
from tests.support.estimator_registry import (
    NAMES,
    QUERIES,
    assert_results_close,
    collect_results,
    fit_estimator,
    list_except,
    list_in_packages,
    list_with_attribute,
    make_estimator,
    make_sample,
    run_queries,
)

ALL_CONTAINERS = CONTAINERS | {
    "objects": lambda X: X.astype(object),
    "matrix": lambda X: scipy.sparse.csr_matrix(X).todense(),
    "nothing masked": np.ma.array,
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "i1", 1: "f4", 2: "Float64"}),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "list column": lambda X: pd.DataFrame({"embedding": X.tolist()}),
    "float16": lambda X: X.astype("f2"),
}
DEGENERATE = {
    "constant": lambda X: np.full_like(X, 0.75),
    "four distinct rows": lambda X: np.repeat(X[:4], 50, axis=0),
    "a constant column": lambda X: np.where(np.arange(5) == 1, 0.5, X),
    "repeated columns": lambda X: X[:, [0, 0, 1, 1, 0]],
    "zero rows": lambda X: np.where(np.arange(60)[:, None] % 7, X, 0),
}
ELEMENTWISE = ["ArcsineTransformer", "LogTransformer", "SqrtTransformer"]
CATEGORICAL = ["KModes", "ROCK"]
BY_COLUMN = list_in_packages("preprocessing", "impute")
#: For each kind of invalid data, the estimators that accept it, by reason.
ACCEPTED_BY = {
    "infinite": {"it labels such rows -2, as scikit-learn's does": ["HDBSCAN"]},
    "masked": {"masked values are missing values": BY_COLUMN},
    "ragged": {"baskets differ in size": ["ROCK"]},
    "text": {"they take labels": CATEGORICAL + list_in_packages("impute")},
    "huge": {"most compute no squares": CATEGORICAL + BY_COLUMN},
    "dates": {"they take labels": CATEGORICAL + list_in_packages("impute")},
    "nan": {
        "NaN is missing": [n for n in NAMES if get_tags(make_estimator(n)).input_tags.allow_nan]
    },
}
INVALID_DATA = {kind: BAD_DATA[kind] for kind in BAD_DATA.keys() - {"sparse nan", "missing"}} | {
    "dates": (np.array([["2020-01-01", "NaT"]] * 30, "M8[s]"), "dates or times")
}
#: The minimum row count of each estimator that has one, with the registry's parameters.
MIN_ROW_COUNTS = {
    **dict.fromkeys(["IncrementalPCA", "PCA", "ClassicalMDS", "MDS"], 2),
    **dict.fromkeys(set(list_with_attribute("n_clusters")) - {"Birch"} | {"GaussianMixture"}, 3),
    **dict.fromkeys(["HDBSCAN", "OPTICS", "NearestNeighbors"], 5),
    **dict.fromkeys(["TSNE", "KNeighborsTransformer"], 6),
    **dict.fromkeys(["Isomap", "LocallyLinearEmbedding"], 26),
    "SpectralEmbedding": 25,
}
#: Parameters for which any string is valid, or which are unused with the registry's parameters.
UNCHECKED = {
    "a flag, by its truth": ["verbose", "force_approximation_algorithm"],
    "free text": ["fill_value", "missing_values", "memory"],
    "ignored hints": [
        "angular_rp_forest",
        "low_memory",
        "nearest_neighbor_backend",
        "transform_queue_size",
    ],
    "read only with y, verbose, or radius queries": [
        "target_metric",
        "target_metric_kwds",
        "tqdm_kwds",
        "NearestNeighbors.radius",
    ],
    "read only with landmarks": ["Isomap.random_state"],
    "arrays, for which the error is scikit-learn's": [
        "connectivity",
        "means_init",
        "precisions_init",
        "weights_init",
    ],
}


def mark_full_except(values, *quick_values):
    """Mark all values except the listed ones as `full`."""
    assert set(quick_values) <= set(values)
    return [pytest.param(v, marks=() if v in quick_values else pytest.mark.full) for v in values]


def make_integer_sample(name):
    maximum = 1 if name == "ArcsineTransformer" else 99
    return [
        make_read_only(np.nan_to_num(part).round().clip(0, maximum), "f8")
        for part in make_sample(name)
    ]


def copy_contents(data):
    if scipy.sparse.issparse(data):
        return [np.copy(part) for part in vars(data).values() if isinstance(part, np.ndarray)]
    return np.array(data)


@pytest.mark.parametrize(
    "holder", mark_full_except(ALL_CONTAINERS, "strided", "sparse frame", "list column")
)
@pytest.mark.parametrize("name", NAMES)
def test_containers_give_the_results_of_an_array(name, holder):
    plain = [
        part.astype("f4" if holder == "float16" else "f8") for part in make_integer_sample(name)
    ]
    X, new = map(ALL_CONTAINERS[holder], plain)
    takes_sparse = get_tags(make_estimator(name)).input_tags.sparse
    if scipy.sparse.issparse(X) and not takes_sparse:
        with pytest.raises((TypeError, ValueError), match=r"[sS]parse"):
            make_estimator(name).fit(X)
        return
    is_sparse = takes_sparse and (scipy.sparse.issparse(X) or holder == "sparse frame")
    changes = {"input_type": "flags"} if is_sparse else {}  # ROCK reads sparse rows as flags.
    before, model = copy_contents(X), make_estimator(name, **changes).fit(X)
    actual = collect_results(
        model, plain[1] if name == "PCA" and is_sparse else new
    )  # Scores are dense.
    expected = collect_results(make_estimator(name, **changes).fit(plain[0]), plain[1])
    (assert_results_close if is_sparse else assert_equal)(actual, expected)
    assert_equal(copy_contents(X), before)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Too few clusters, or a disconnected graph.
@pytest.mark.parametrize("kind", mark_full_except(DEGENERATE, "constant", "four distinct rows"))
@pytest.mark.parametrize("name", NAMES)
def test_degenerate_data_gives_finite_results(name, kind):
    X, new = (np.nan_to_num(part) for part in make_sample(name))
    is_rejected = kind == "zero rows" and name in ("LogTransformer", "ReciprocalTransformer")
    with pytest.raises(ValueError, match="has 0") if is_rejected else contextlib.nullcontext():
        for key, values in collect_results(
            make_estimator(name).fit(make_read_only(DEGENERATE[kind](X))), new
        ).items():
            assert np.isfinite(values).all(), key


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("rows", mark_full_except([1, 2, 3, 6], 1, 3))
@pytest.mark.parametrize("name", NAMES)
def test_few_rows_give_finite_results_or_raise(name, rows):
    X, new = (np.nan_to_num(part) for part in make_sample(name))
    is_too_few = rows < MIN_ROW_COUNTS.get(name, 1)
    with (
        pytest.raises(ValueError, match=r"sample|rows") if is_too_few else contextlib.nullcontext()
    ):
        for key, values in collect_results(make_estimator(name).fit(X[:rows]), new).items():
            assert np.isfinite(values).all(), key


@pytest.mark.filterwarnings("ignore:n_quantiles")
@pytest.mark.parametrize("kind", sorted(INVALID_DATA))
def test_invalid_data_raises(kind):
    data, words = INVALID_DATA[kind]
    for name in list_except(ACCEPTED_BY.get(kind, {})):
        with pytest.raises((TypeError, ValueError), match=words):
            make_estimator(name).fit(data)


@pytest.mark.parametrize("name", NAMES)
def test_invalid_queries_raise(name):
    model, new = fit_estimator(name), make_sample(name)[1]
    bad = {"features": new[:, :4], "0 sample": new[:0], "2D": new[0]}
    for method in (method for method in QUERIES if hasattr(model, method)):
        for words, rows in bad.items():
            with pytest.raises(ValueError, match=words):
                getattr(model, method)(rows)
        if get_tags(model).requires_fit:
            with pytest.raises(NotFittedError):
                getattr(make_estimator(name), method)(new)


@pytest.mark.parametrize("name", NAMES)
def test_errors_name_the_invalid_parameter(name):
    (X, new), unchecked = make_sample(name), {key for keys in UNCHECKED.values() for key in keys}
    for key in make_estimator(name).get_params():
        for value in () if unchecked & {key, f"{name}.{key}"} else ("nonsense", np.nan):
            with pytest.raises((TypeError, ValueError, NotImplementedError), match=key):
                run_queries(make_estimator(name, **{key: value}).fit(X), new)


@pytest.mark.parametrize("defect", mark_full_except(MALFORMED_SPARSE, "large column", "csc"))
@pytest.mark.parametrize("name", NAMES)
def test_out_of_range_sparse_indices_raise(name, defect):
    (X, new), model = (
        map(MALFORMED_SPARSE[defect], map(np.nan_to_num, make_sample(name))),
        fit_estimator(name),
    )
    calls = [(make_estimator(name).fit, X)]
    calls += [(getattr(model, method), new) for method in QUERIES if hasattr(model, method)]
    takes_sparse = get_tags(model).input_tags.sparse
    for call, matrix in calls:
        with pytest.raises(
            (TypeError, ValueError), match="malformed" if takes_sparse else "malformed|[sS]parse"
        ):
            call(matrix)


@pytest.mark.parametrize("name", NAMES)
def test_values_under_a_mask_are_never_used(name):
    X, new = (
        np.ma.array(np.nan_to_num(part), mask=np.eye(len(part), 5, 4)) for part in make_sample(name)
    )
    if name not in BY_COLUMN or name == "Normalizer":
        model = fit_estimator(name)
        for method in ("fit", *QUERIES):
            if hasattr(model, method):
                with pytest.raises(ValueError, match=r"masked|NaN"):
                    getattr(model, method)(X)
        return
    expected = collect_results(make_estimator(name).fit(X.filled(np.nan)), new.filled(np.nan))
    assert_equal(collect_results(make_estimator(name).fit(X), new), expected)


@pytest.mark.parametrize(
    "name", [n for n in NAMES if has_fit_parameter(make_estimator(n), "sample_weight")]
)
def test_invalid_sample_weight_raises(name):
    is_first = np.arange(60) == 0
    invalid = [np.ma.array(np.ones(60), mask=is_first), np.ones(59), np.ones((60, 2)), ["a"] * 60]
    invalid += [np.where(is_first, value, 1) for value in (np.nan, np.inf, 1e300)]
    if name != "DBSCAN":  # As in scikit-learn, its weights may be negative.
        invalid.append(np.where(is_first, -1, 1))
    for weights in invalid:
        with pytest.raises(ValueError, match="sample_weight"):
            make_estimator(name).fit(make_sample(name)[0], sample_weight=weights)


@pytest.mark.parametrize(
    "name", list_except({"they take text": ACCEPTED_BY["text"]["they take labels"]})
)
def test_errors_name_a_text_column_and_gower(name):
    frame = pd.DataFrame(make_sample(name)[0], columns=[*"abcde"]).assign(town="Oslo")
    with pytest.raises(ValueError, match=r"column 'town'.*gower"):
        make_estimator(name).fit(frame)


@pytest.mark.parametrize("name", list_except(ACCEPTED_BY["nan"]))
def test_errors_name_a_column_with_nan_and_an_imputer(name):
    frame = pd.DataFrame(make_sample(name)[0], columns=[*"abcde"])
    frame.loc[7, "d"] = np.nan
    with pytest.raises(ValueError, match=r"column 'd'.*gpuclust\.impute"):
        make_estimator(name).fit(frame)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("magnitude", mark_full_except([3.4e38, 9e34], 3.4e38))
@pytest.mark.parametrize("name", list_except({"they need bounded or positive values": ELEMENTWISE}))
def test_extreme_float32_gives_finite_results_or_raises(name, magnitude):
    X = np.nan_to_num(make_sample(name)[0])
    X[0], X[1] = magnitude, -magnitude
    accepts_any = name in BY_COLUMN or name == "KModes" or name == "ROCK"
    raises = (magnitude > 1e35 and not accepts_any) or name == "STING"
    with (
        pytest.raises(ValueError, match=r"overflow|cell_size")
        if raises
        else contextlib.nullcontext()
    ):
        for key, values in collect_results(make_estimator(name).fit(X), X).items():
            assert np.isfinite(values).all(), key


@pytest.mark.parametrize("name", [*list_with_attribute("n_clusters"), "GaussianMixture"])
def test_fewer_clusters_than_requested_warn(name):
    X = np.repeat(make_sample(name)[0][:4], 20, axis=0)
    model = make_estimator(
        name, **{"n_components" if name == "GaussianMixture" else "n_clusters": 6}
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels = model.fit_predict(X)
    has_warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    assert has_warned == (len(set(labels) - {-1}) < 6)
