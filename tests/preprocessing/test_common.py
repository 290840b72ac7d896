"""Properties common to all transformers of `gpuclust.preprocessing`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as sk_preprocessing
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, get_tags

from gpuclust import PCA, preprocessing
from tests.support.datasets import BAD_DATA, CONTAINERS
from tests.support.preprocessing_data import (
    ALL_MODELS,
    for_all_models,
    make_proportions,
    make_skewed_data,
    skip_older_quantiles,
    to_dense,
)

SHARED = [
    ("StandardScaler", {}),
    ("StandardScaler", {"with_mean": False}),
    ("StandardScaler", {"with_std": False}),
    ("StandardScaler", {"with_mean": False, "with_std": False}),
    ("MinMaxScaler", {}),
    ("MinMaxScaler", {"feature_range": (-2, 5), "clip": True}),
    ("RobustScaler", {}),
    ("RobustScaler", {"with_centering": False, "quantile_range": (10, 95), "unit_variance": True}),
    ("QuantileTransformer", {"n_quantiles": 30, "subsample": 70, "random_state": 0}),
    ("QuantileTransformer", {}),
    ("QuantileTransformer", {"n_quantiles": 17, "output_distribution": "normal"}),
    ("PowerTransformer", {}),
    ("PowerTransformer", {"standardize": False}),
]


@pytest.mark.parametrize(("name", "parameters"), SHARED)
def test_matches_scikit_learn(device, name, parameters):
    skip_older_quantiles(name)
    X, new = (
        make_skewed_data(),
        np.vstack([make_skewed_data(), make_skewed_data(seed=1) * 1.2 - 0.3]),
    )
    model, expected = (
        getattr(library, name)(**parameters).fit(X) for library in (preprocessing, sk_preprocessing)
    )
    for attribute, value in vars(expected).items():
        if attribute.endswith("_") and value is None:
            assert getattr(model, attribute) is None
        elif attribute.endswith("_"):
            assert_allclose(getattr(model, attribute), value, atol=1e-6, err_msg=attribute)
    assert_allclose(model.transform(new), expected.transform(new), rtol=1e-5, atol=1e-6)
    scaled = expected.transform(X)
    assert_allclose(model.inverse_transform(scaled), expected.inverse_transform(scaled), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("StandardScaler", {"with_mean": False}),
        ("RobustScaler", {"with_centering": False, "quantile_range": (10, 90)}),
        ("QuantileTransformer", {"n_quantiles": 17}),
        ("QuantileTransformer", {"n_quantiles": 17, "ignore_implicit_zeros": True}),
    ],
)
def test_sparse_matches_scikit_learn(device, name, parameters):
    skip_older_quantiles(name)
    X = np.where(make_proportions(100, 6) < [0.2, 0.5, 0.7, 0, 1, 1], make_skewed_data(), 0)
    X = scipy.sparse.csr_array(abs(X) if parameters == {"n_quantiles": 17} else X)
    model, expected = (
        getattr(library, name)(**parameters) for library in (preprocessing, sk_preprocessing)
    )
    scaled = model.fit_transform(X)
    assert isinstance(scaled, scipy.sparse.csr_array)
    assert not np.shares_memory(scaled.indices, X.indices)
    assert_allclose(scaled.toarray(), expected.fit_transform(X).toarray(), atol=1e-9)
    assert_allclose(
        *(to_dense(each.inverse_transform(scaled)) for each in (model, expected)), 0, 1e-9
    )


@pytest.mark.parametrize("subsample", [None, 70])
def test_weighted_quantiles_match_scikit_learn(device, subsample):
    skip_older_quantiles()
    X, weights = make_skewed_data(), np.random.default_rng(0).exponential(size=100).round(2) * np.pi
    weights[::7] = 0
    parameters = {"n_quantiles": 21, "subsample": subsample, "random_state": 0}
    actual, expected = (
        library.QuantileTransformer(**parameters).fit_transform(X, sample_weight=weights)
        for library in (preprocessing, sk_preprocessing)
    )
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("convert", "ignore_zeros"),
    [(np.asarray, False), (scipy.sparse.csr_array, False), (scipy.sparse.csr_array, True)],
)
def test_integer_weights_repeat_rows_in_quantiles(device, convert, ignore_zeros):
    skip_older_quantiles()
    X = np.where(make_proportions(100, 6) < [0.2, 0.5, 0.7, 0, 1, 1], abs(make_skewed_data()), 0)
    weights, parameters = np.arange(100) % 4, {"ignore_implicit_zeros": ignore_zeros}
    actual = preprocessing.QuantileTransformer(**parameters).fit(convert(X), sample_weight=weights)
    expected = sk_preprocessing.QuantileTransformer(**parameters).fit(
        convert(X.repeat(weights, axis=0))
    )
    assert_allclose(actual.quantiles_, expected.quantiles_, atol=1e-12)


@for_all_models
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(model, container):
    X = (
        make_proportions() * (1 if isinstance(model, preprocessing.ArcsineTransformer) else 9)
    ).round()
    converted = CONTAINERS[container](X)
    if scipy.sparse.issparse(converted) and not get_tags(model).input_tags.sparse:
        with pytest.raises(TypeError, match=r"[Ss]parse"):
            clone(model).fit(converted)
    else:
        actual = to_dense(clone(model).fit_transform(converted))
        assert_allclose(actual, clone(model).fit_transform(X), atol=1e-14)


@for_all_models
@pytest.mark.parametrize("kind", ["infinite", "no rows", "flat", "ragged", "text", "complex"])
def test_bad_data(model, kind):
    with pytest.raises(ValueError, match=BAD_DATA[kind][1]):
        clone(model).fit(BAD_DATA[kind][0])


@for_all_models
@pytest.mark.parametrize("bad", [np.inf, "text", pd.Timestamp(0)])
def test_errors_name_the_column(model, bad):
    frame = pd.DataFrame(make_proportions(columns=2), columns=["length", "mass"])
    for call in (clone(model).fit, clone(model).fit(frame).transform):
        with pytest.raises(ValueError, match="column 'mass'"):
            call(frame.assign(mass=bad))


@for_all_models
def test_on_a_device(cuda, model):
    X = make_proportions(dtype="f4")
    expected = clone(model).set_params(device="cpu").fit_transform(X)
    model = clone(model)
    actual = model.fit_transform(cuda.xp.asarray(X))
    assert actual.dtype == np.float32
    assert_allclose(actual.get(), expected, atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), actual.get())
    if hasattr(model, "inverse_transform"):
        assert_allclose(model.inverse_transform(actual).get(), X, atol=1e-5)
    frame = model.set_output(transform="pandas").transform(cuda.xp.asarray(X))
    assert_array_equal(frame, actual.get())


def test_a_pipeline_keeps_the_rows_on_the_device(cuda, counters):
    X = cuda.xp.asarray(make_proportions(4000, 4, "f4"))
    steps = [
        clone(model)
        for model in ALL_MODELS
        if not isinstance(model, preprocessing.QuantileTransformer)
    ]
    steps = [*steps[::-1], preprocessing.QuantileTransformer(n_quantiles=10), PCA(2)]
    counters.reset()
    assert isinstance(make_pipeline(*steps).fit_transform(X), cuda.xp.ndarray)
    assert counters.downloads.bytes < X.nbytes / 8


@for_all_models
def test_results_do_not_depend_on_threads_or_batches(model):
    X = make_proportions(18_000, 32, "f4")
    fitted = clone(model).set_params(n_jobs=3)
    actual = fitted.fit_transform(X)
    assert_array_equal(
        actual, clone(model).set_params(n_jobs=1).fit(np.asfortranarray(X)).transform(X)
    )
    assert_array_equal(actual[7:0:-1], fitted.transform(X[7:0:-1]))


@for_all_models
def test_feature_names_and_set_output(model):
    frame = pd.DataFrame(make_proportions(columns=2), columns=["a", "b"], index=range(100, 140))
    fitted = clone(model).set_output(transform="pandas")
    for actual in (fitted.fit_transform(frame), fitted.transform(frame)):
        assert actual.columns.equals(frame.columns)
        assert actual.index.equals(frame.index)
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(frame[["b", "a"]])


CHECKED = [
    preprocessing.StandardScaler(),
    preprocessing.RobustScaler(),
    preprocessing.LogTransformer(1000),
    preprocessing.ReciprocalTransformer(0.123),
    *ALL_MODELS[:8],
    preprocessing.SqrtTransformer(),
]


# ArcsineTransformer is absent because the checks' data are not proportions.
@estimator_checks.parametrize_with_checks(CHECKED)
@pytest.mark.filterwarnings("ignore:n_quantiles")
def test_estimator_checks(estimator, check):
    check(estimator)
