"""Invariances of every estimator's results.

Each property is tested on all estimators, except those that are exempt for a stated reason.
"""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal, assert_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.validation import has_fit_parameter

from gpuclust import config_context
from tests.support.datasets import compute_purity, make_read_only
from tests.support.estimator_registry import (
    NAMES,
    REGISTRY,
    RESULTS,
    assert_results_close,
    collect_results,
    fit_estimator,
    get_default_results,
    list_except,
    list_in_packages,
    list_with_attribute,
    make_estimator,
    make_sample,
    run_queries,
)

ELEMENTWISE = ["ArcsineTransformer", "LogTransformer", "ReciprocalTransformer", "SqrtTransformer"]
CHAOTIC = ["TSNE", "UMAP"]
SAMPLING = ["HotDeckImputer", "MultipleImputer", "RegressionImputer"]
SEARCHES = list_in_packages("neighbors")
WITH_QUERIES = [
    name
    for name in NAMES
    if name in list_with_attribute("predict") + list_with_attribute("transform") + SEARCHES
]
GROUPS = np.arange(60) % 3
#: The estimators that cannot stream a fit, and so may raise under a memory limit.
MAY_EXCEED_MEMORY_LIMIT = [
    *("AgglomerativeClustering", "DBSCAN", "HDBSCAN", "SelfOrganizingMap", "STING"),
    *("GeneticKMeans", "KMedians", "KModes", "MiniBatchKMeans"),
    *("Chameleon", "DIANA", "KernelKMeans", "KMedoids", "OPTICS", "ROCK", "SpectralClustering"),
    *("Isomap", "LocallyLinearEmbedding", "MDS", "SpectralEmbedding"),
    *("PowerTransformer", "QuantileTransformer", "RobustScaler"),
    *("EMImputer", "MultipleImputer", "RegressionImputer"),
]
#: Parameters that scale with the data, and the exponent of each.
UNITS = {"eps": 1, "cell_size": 1, "gamma": -2, "reg_covar": 2}


def fit_and_query(name, X, new, **changes):
    return collect_results(
        make_estimator(name, **changes).fit(make_read_only(X, X.dtype)),
        make_read_only(new, new.dtype),
    )


def select_keys(actual, *keys):
    return {key: actual[key] for key in keys if key in actual}


def mark_full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    "name",
    list_except(
        {
            "the initialization depends on the row order": [*CHAOTIC, "KModes", "MDS"],
            "they draw rows by index": ["HotDeckImputer", "MultipleImputer"],
            "they return row indices": SEARCHES,
            "it truncates after each batch": ["IncrementalPCA"],
        }
    ),
)
def test_row_order_does_not_matter(name):
    (X, new), order = make_sample(name), np.random.default_rng(1).permutation(60)
    actual, expected = fit_and_query(name, X[order], new), get_default_results(name)
    expected |= {key: values[order] for key, values in select_keys(expected, *RESULTS).items()}
    if "predict" in actual:  # The other methods have a column for each cluster, in any order.
        actual, expected = (select_keys(each, "labels_", "predict") for each in (actual, expected))
    assert_results_close(actual, expected)


@pytest.mark.parametrize(("dtype", "shift"), [("f4", 8192), mark_full("f8", 1.7e9)])
@pytest.mark.parametrize(
    "name",
    list_except(
        {
            "the origin is part of the method": [
                *ELEMENTWISE,
                "Normalizer",
                "PowerTransformer",
                "TruncatedSVD",
            ],
            "they amplify rounding errors; see test_embeddings_preserve_clusters": CHAOTIC,
            "their draws are keyed on the row's values": SAMPLING,
        }
    ),
)
def test_a_large_offset_does_not_matter(name, dtype, shift):
    X, new = make_sample(name, dtype=dtype)
    actual = fit_and_query(name, X + shift, new + shift)
    if name in ("QuantileNormalizer", *list_in_packages("impute")) and name != "MissingIndicator":
        actual["transform"] = actual["transform"] - shift
    assert_results_close(actual, fit_and_query(name, X, new), 1e-3)


@pytest.mark.parametrize(
    ("dtype", "power"),
    [("f4", -80), mark_full("f4", 70), mark_full("f8", -400), mark_full("f8", 400)],
)
@pytest.mark.parametrize(
    "name",
    list_except(
        {
            "the unit is part of the method": [*ELEMENTWISE, "PowerTransformer"],
            "their draws are keyed on the row's values": SAMPLING,
        }
    ),
)
def test_the_unit_does_not_matter(name, dtype, power):
    (X, new), factor = make_sample(name, dtype=dtype), 2.0**power
    parameters = REGISTRY[name].settings | {"reg_covar": 1e-6}
    units = UNITS | ({"threshold": 1} if name == "Birch" else {})
    changes = {key: parameters[key] * factor ** units[key] for key in parameters.keys() & units}
    actual, expected = (
        fit_and_query(name, X * factor, new * factor, **changes),
        fit_and_query(name, X, new),
    )
    for key in actual.keys() - {"labels_", "predict"}:
        values = actual[key].astype(float)
        if key == "score_samples":
            values += X.shape[1] * np.log(factor)
        elif key == "kneighbors":
            values[:, :5] /= factor
        elif not 1e-6 < np.abs(values).max() < 1e6:  # It has the data's unit.
            values /= factor
        actual[key] = values
    assert_results_close(actual, expected, 1e-3)


@pytest.mark.parametrize("name", list_except({"they amplify rounding errors": CHAOTIC}))
def test_float32_stays_and_agrees_with_float64(name):
    float32_results = get_default_results(name)
    assert_results_close(float32_results, fit_and_query(name, *make_sample(name, dtype="f8")), 3e-4)
    floats = select_keys(
        float32_results, "embedding_", "transform", "predict_proba", "score_samples"
    )
    assert {values.dtype.name for values in floats.values()} <= {"float32", "bool"}


@pytest.mark.parametrize(("dtype", "shift"), [("f4", 8192), mark_full("f8", 1.7e9)])
@pytest.mark.parametrize("name", CHAOTIC)
def test_embeddings_preserve_clusters(name, dtype, shift):
    (X, new), order = make_sample(name, dtype=dtype), np.random.default_rng(1).permutation(60)
    actual = fit_and_query(name, X[order] + shift, new + shift)
    assert compute_purity(actual["embedding_"], GROUPS[order]) > 0.95
    nearest = cdist(actual["transform"], actual["embedding_"]).argmin(axis=1)
    assert_array_equal(GROUPS[order][nearest], GROUPS[:12])


@pytest.mark.parametrize(
    "name",
    list_except(
        {
            "they do not cluster": [
                name for name in NAMES if name not in list_in_packages("cluster", "mixture")
            ],
            "it has more units than there are groups": ["SelfOrganizingMap"],
        }
    ),
)
def test_clusterers_find_separated_clusters(name):
    """The other properties would also hold for constant results."""
    assert adjusted_rand_score(make_estimator(name).fit_predict(make_sample(name)[0]), GROUPS) > 0.7


@pytest.mark.parametrize("name", WITH_QUERIES)
def test_results_do_not_depend_on_the_batch(name):
    (X, new), model = make_sample(name), fit_estimator(name)
    rows = make_read_only(np.vstack([new[:4], X[:2], new[:1]]))
    alone = [run_queries(model, row[None]) for row in rows]
    batched = run_queries(model, np.vstack([X, X, rows[::-1]]))
    for key, together in run_queries(model, rows).items():
        assert_array_equal(np.concatenate([each[key] for each in alone]), together, key)
        assert_array_equal(batched[key][:119:-1], together, key)


@pytest.mark.parametrize("name", WITH_QUERIES)
def test_training_rows_get_the_results_of_the_fit(name):
    X = make_sample(name)[0]
    for method in ("predict", "transform"):
        if hasattr(model := make_estimator(name), method):
            pair = getattr(model, f"fit_{method}")(X), getattr(model, method)(X)
            dense = [part.toarray() if scipy.sparse.issparse(part) else part for part in pair]
            assert_results_close({method: dense[0]}, {method: dense[1]}, 1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_refit_is_independent_of_the_previous_fit(name):
    (X, new), (other, queries) = make_sample(name), make_sample(name, 50, 4, seed=1)
    model = make_estimator(name).fit(other)
    run_queries(model, queries)
    assert_equal(collect_results(model.fit(X), new), get_default_results(name))


@pytest.mark.parametrize("rows", [300, mark_full(3000)])
@pytest.mark.filterwarnings("ignore:.*(connected|components)")
@pytest.mark.parametrize("name", NAMES)
def test_seeded_results_are_identical_at_any_thread_count(name, rows):
    X = make_sample(
        name, rows * (20 if name in list_in_packages("preprocessing", "decomposition") else 1)
    )[0]
    actual = []
    for n_jobs in (1, 3):
        with config_context(n_jobs=n_jobs):
            actual.append(fit_and_query(name, X, X[:300]))
    assert_equal(*actual)


@pytest.mark.parametrize("name", WITH_QUERIES)
def test_queries_stream_under_a_memory_limit(name):
    model, rows = fit_estimator(name), make_sample(name, 1500, seed=1)[0]
    expected = run_queries(model, rows)
    with config_context(memory_limit=200_000):
        assert_equal(run_queries(model, rows), expected)


@pytest.mark.filterwarnings("ignore:.*(connected|components)")
@pytest.mark.parametrize(
    "name",
    [mark_full(name) for name in list_except({"a streamed graph changes the embedding": CHAOTIC})],
)
def test_a_fit_under_a_memory_limit_agrees_or_raises(name):
    X, new = make_sample(name, 2000)
    try:
        with config_context(memory_limit=150_000):
            model = make_estimator(name).fit(X)
    except MemoryError as error:
        assert name in MAY_EXCEED_MEMORY_LIMIT, error  # noqa: PT017
        assert "memory_limit has 0.14 MiB" in str(error)  # noqa: PT017
    else:
        assert_results_close(collect_results(model, new), fit_and_query(name, X, new), 1e-3)


@pytest.mark.parametrize("name", ["EMImputer", "MultipleImputer", "RegressionImputer"])
def test_gaussian_imputers_raise_over_the_memory_limit(name):
    with config_context(memory_limit=150_000), pytest.raises(MemoryError, match="Fit a sample"):
        make_estimator(name).fit(make_sample(name, 2000)[0])


@pytest.mark.parametrize(
    "name",
    [name for name in WITH_QUERIES if has_fit_parameter(make_estimator(name), "sample_weight")],
)
def test_rows_without_weight_do_not_count(name):
    (X, new), weights = make_sample(name), make_read_only(np.arange(60) % 4, "f8")
    moved = make_read_only(np.where(weights[:, None] > 0, X, 1000))
    actual, expected = (
        run_queries(make_estimator(name).fit(Z, sample_weight=weights), new) for Z in (moved, X)
    )
    assert_results_close(actual, expected)
