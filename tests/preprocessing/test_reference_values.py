"""Each method of `gpuclust.preprocessing` against its definition, and on hard inputs."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn import preprocessing as sk_preprocessing
from sklearn.base import clone
from sklearn.utils import get_tags

from gpuclust import config_context, preprocessing
from tests.support.preprocessing_data import (
    for_all_models,
    make_proportions,
    make_skewed_data,
    to_dense,
)

SUMMARY_SCALERS = [
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MeanRangeScaler,
]


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_definitions_of_the_other_scalers(device):
    X = np.delete(make_skewed_data(), 4, axis=1)
    centered = X - np.nanmean(X, axis=0)
    actual = preprocessing.StandardScaler(ddof=1).fit_transform(X)
    assert_allclose(actual, centered / np.nanstd(X, axis=0, ddof=1), atol=1e-14)
    actual = preprocessing.MeanRangeScaler().fit_transform(X)
    assert_allclose(actual, centered / (np.nanmax(X, axis=0) - np.nanmin(X, axis=0)), atol=1e-14)


@pytest.mark.parametrize("scaler_class", SUMMARY_SCALERS)
def test_partial_fit_equals_fit(device, scaler_class):
    X, model = make_skewed_data().copy(), scaler_class()
    X[:30, 0] = X[:, 1] = np.nan
    for batch in np.split(X, [1, 30, 31]):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    with pytest.raises(ValueError, match="infinity in column 2"):
        model.partial_fit([[0, 0, np.inf, 0, 0, 0]])
    actual = model.transform(X)
    assert_allclose(actual, scaler_class().fit_transform(X), atol=1e-13)
    assert_array_equal(np.isnan(actual), np.isnan(X))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
def test_weights_count_as_copies(device, container):
    X, weights = make_skewed_data().copy(), np.arange(100) % 4
    X[0], X[:, 5] = 1e30, X[:, 5] + 1.7e9
    model = preprocessing.StandardScaler(with_mean=False, ddof=1).fit(
        container(X), sample_weight=weights
    )
    copies = np.repeat(X, weights, axis=0)
    assert_allclose(model.mean_, np.nanmean(copies, axis=0), rtol=1e-12)
    assert_allclose(model.var_, np.nanvar(copies, axis=0, ddof=1), rtol=1e-8, atol=1e-25)
    assert_array_equal(model.n_samples_seen_, (~np.isnan(copies)).sum(axis=0))


def test_many_sparse_blocks():
    X = np.maximum(draw_normal(60_000, 6), 0)
    model = preprocessing.StandardScaler(with_mean=False).fit(scipy.sparse.csr_matrix(X))
    assert_allclose(model.var_, X.var(axis=0), rtol=1e-11)


@pytest.mark.parametrize("scaler_class", [*SUMMARY_SCALERS, preprocessing.RobustScaler])
@pytest.mark.parametrize(
    ("dtype", "offset", "unit"),
    [("f4", 1e5, 1), ("f8", 1.7e9, 1), ("f4", 0, 1e-35), ("f4", 0, 3e37)],
)
def test_offset_and_units_do_not_matter(scaler_class, dtype, offset, unit):
    X = (draw_normal(50_000, 3) * unit + offset).astype(dtype)
    expected = scaler_class().fit_transform((X.astype("f8") - offset) / unit)
    actual = scaler_class().fit_transform(X)
    assert actual.dtype == dtype
    assert_allclose(actual, expected, atol=2e-6)


def test_rounding_is_not_scaled_up():
    X = np.array([[0.1 + 0.2], [0.3], [0.3]])
    for scaler_class in [
        *SUMMARY_SCALERS,
        preprocessing.RobustScaler,
        preprocessing.PowerTransformer,
    ]:
        assert abs(scaler_class().fit_transform(X)).max() < 1e-15


def test_extremes_reach_the_ends_exactly():
    actual = preprocessing.MinMaxScaler().fit_transform(
        (draw_normal(100, 50) * 7 + 1e3).astype("f4")
    )
    assert set(actual.min(axis=0)) == {0}
    assert set(actual.max(axis=0)) == {1}


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_magnitudes_whose_squares_overflow_or_underflow(size):
    X = draw_normal(10, 2) * [1, size]
    with pytest.raises(ValueError, match="magnitude in column 1"):
        preprocessing.StandardScaler().fit(X)
    assert_allclose(
        preprocessing.MinMaxScaler().fit_transform(X),
        sk_preprocessing.minmax_scale(draw_normal(10, 2)),
        0,
        1e-15,
    )


def test_masked_values_are_missing():
    X = np.ma.masked_equal([[1], [-999], [3]], -999)
    assert_array_equal(preprocessing.StandardScaler().fit_transform(X), [[-1], [np.nan], [1]])


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
def test_normalizer(device, norm, container):
    X = draw_normal(5, 4) * [1, 0, 1, 1]
    actual = preprocessing.Normalizer(norm).transform(
        container(X * [[1], [0], [1e-200], [1e200], [1e-20]])
    )
    assert_allclose(
        to_dense(actual),
        sk_preprocessing.normalize(X * [[1], [0], [1], [1], [1]], norm),
        rtol=1e-14,
    )
    with pytest.raises(ValueError, match="NaN or infinity: column 1"):
        preprocessing.Normalizer(norm).transform(container([[1, np.nan]]))


def test_quantile_normalization(device):
    X = draw_normal(30, 12).round(1)
    X[:5, :3] = X[5] = np.nan
    grid = np.linspace(0, 1, 12)
    reference = np.nanquantile(np.delete(X, 5, axis=0), grid, axis=1).mean(axis=1)
    ranks = stats.rankdata(X, axis=1, nan_policy="omit") - 1
    expected = np.interp(ranks / (np.isfinite(X).sum(axis=1, keepdims=True) - 1), grid, reference)
    assert_allclose(preprocessing.QuantileNormalizer().fit_transform(X), expected, atol=1e-14)


def test_quantiles_of_small_units():
    model = preprocessing.QuantileTransformer(n_quantiles=50, output_distribution="normal")
    X = draw_normal(50, 2)
    assert_allclose(model.fit_transform(X * 1e-9), model.fit_transform(X), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "formula", "outside"),
    [
        (preprocessing.LogTransformer(), np.log10, 0),
        (preprocessing.LogTransformer(2), lambda X: np.log10(X + 2), -2),
        (preprocessing.LogTransformer(3, reflect=True), lambda X: np.log10(3 - X), 3),
        (
            preprocessing.LogTransformer("auto", reflect=True),
            lambda X: np.log10(X.max(0) + 1 - X),
            2,
        ),
        (preprocessing.SqrtTransformer(), np.sqrt, -0.1),
        (preprocessing.SqrtTransformer(0.5), lambda X: np.sqrt(X + 0.5), -0.6),
        (preprocessing.ReciprocalTransformer(), np.reciprocal, 0),
        (preprocessing.ArcsineTransformer(), lambda X: np.arcsin(X**0.5), 1.1),
        (
            preprocessing.PowerTransformer("box-cox"),
            lambda X: sk_preprocessing.power_transform(X, "box-cox"),
            0,
        ),
    ],
)
def test_formulas_and_domains(device, model, formula, outside):
    frame, model = pd.DataFrame(make_proportions(columns=2), columns=["a", "b"]), clone(model)
    actual = model.fit_transform(frame)
    assert_allclose(actual, formula(frame.to_numpy()), atol=1e-6)
    assert_allclose(model.inverse_transform(actual), frame, atol=1e-12)
    assert np.isnan(model.transform(frame.assign(a=np.nan))[:, 0]).all()
    frame.loc[7, "b"] = outside
    for call in [model.transform, *([] if getattr(model, "shift", 0) == "auto" else [model.fit])]:
        with pytest.raises(ValueError, match=f"column 'b' has {outside}"):
            call(frame)


def test_automatic_shift_leaves_positive_columns_alone():
    assert_array_equal(
        preprocessing.LogTransformer("auto").fit([[0.5, 0, -4], [2, 3, 4]]).shift_, [0, 1, 5]
    )


def test_overflow_raises():
    with pytest.raises(ValueError, match="overflows float32: column 0"):
        preprocessing.ReciprocalTransformer().fit_transform(np.float32([[1e-44]]))


@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sign", [1, -1])
def test_power_keeps_offset_values_distinct(method, standardize, dtype, sign):
    """Such columns have a large |λ|, at which the textbook formula overflows or is constant."""
    skewed = sign * stats.expon.ppf(np.linspace(0.05, 0.95, 20))[:, None]
    X = (skewed * 5 + ([2000] if dtype == "f4" else [2000, 1.7e9])).astype(dtype)
    model = preprocessing.PowerTransformer(method, standardize=standardize)
    actual = model.fit_transform(X)
    assert (sign * np.diff(actual, axis=0) > 0).all()
    assert_allclose(model.inverse_transform(actual), X, atol=0.05)
    if standardize:
        assert_allclose(actual.std(axis=0), 1, rtol=1e-5)
        assert abs(stats.skew(actual)[0]) < abs(stats.skew(skewed)[0])


def test_power_beyond_the_sign_of_the_fit():
    X, new = np.exp(draw_normal(200, 2)) * [1, -1], draw_normal(50, 2) * 2
    model = preprocessing.PowerTransformer().fit(X)
    actual = model.transform(new)
    assert_allclose(
        actual, sk_preprocessing.PowerTransformer().fit(X).transform(new), rtol=1e-5, atol=1e-6
    )
    assert_allclose(model.inverse_transform(actual), new, atol=1e-10)
    with pytest.warns(UserWarning, match="column 0 of the inverse"):
        assert np.isnan(model.inverse_transform([[100, 0]])[0, 0])


def test_suggestions(device):
    means, noise = np.repeat([5.0, 10, 20, 40], 200), draw_normal(800)
    columns = {
        "even": means + noise,
        "counts": np.random.default_rng(0).poisson(means - 3),
        "sizes": means * np.exp(noise / 4),
        "times": 1 / (1 / means + noise / 400),
        "unrelated": np.exp(noise),
        "signed": means * (noise + 1),
    }
    groups = pd.Categorical([None, *map(str, means[1:])])
    actual = preprocessing.suggest_transform(pd.DataFrame(columns), groups)
    assert actual.transforms == ["none", "sqrt", "log", "reciprocal", "none", "none"]
    assert_allclose(actual.slopes[[0, 1, 2, 3, 5]], [0, 0.5, 1, 2, np.nan], atol=0.12)
    assert actual.transformers[1].shift == 0.5
    assert repr(actual).splitlines()[3].split()[::3] == ["sizes", "log"]
    for bad, pattern in [(means[1:], "shape"), (means * 0, "two groups")]:
        with pytest.raises(ValueError, match=pattern):
            preprocessing.suggest_transform(pd.DataFrame(columns), bad)


def test_robust_z(device):
    X = make_skewed_data()[:, :3]
    scales = stats.median_abs_deviation(X, scale="normal", nan_policy="omit")
    expected = (X - np.nanmedian(X, axis=0)) / scales
    assert_allclose(preprocessing.robust_z_scores(X), expected, atol=1e-13)
    assert_array_equal(preprocessing.screen_outliers(X).outliers, (abs(expected) > 3.5).any(axis=1))


def test_robust_z_of_mostly_tied_values():
    X = np.zeros((20, 2))
    X[:3, 0] = 1, -1, 50
    assert_array_equal(np.flatnonzero(preprocessing.screen_outliers(X).outliers), [2])


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f4", 1e3)])
def test_mahalanobis(device, dtype, offset):
    X = draw_normal(200, 2) @ [[1, 1], [0, 0.1]]
    X[0], X[1] = [1, -1], np.nan
    complete = np.delete(X, 1, axis=0)
    expected = cdist(
        X, [complete.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(np.cov(complete.T))
    )
    # A sum of two columns and a constant add no direction, and units do not matter.
    X = (np.column_stack([X, X.sum(axis=1), np.ones(200)]) + offset) * [1e6, 1, 1e-6, 1]
    actual = preprocessing.screen_outliers(X.astype(dtype), "mahalanobis")
    assert_allclose(actual.scores, expected[:, 0], atol=2e-3 if offset else 1e-9)
    assert_allclose(actual.threshold**2, stats.chi2.ppf(0.999, 2))
    assert_array_equal(np.flatnonzero(actual.outliers), [0])
    assert not preprocessing.screen_outliers(X.astype(dtype)).outliers[0]
    with pytest.raises(ValueError, match="at least 6 rows"):
        preprocessing.screen_outliers(X[:5], "mahalanobis")


@pytest.mark.parametrize(
    "model",
    [
        preprocessing.StandardScaler(ddof=-1),
        preprocessing.MinMaxScaler((1, 1)),
        preprocessing.MinMaxScaler((0, np.inf)),
        preprocessing.RobustScaler(quantile_range=(80, 20)),
        preprocessing.Normalizer("l3"),
        preprocessing.QuantileTransformer(subsample=10),
        preprocessing.PowerTransformer("log"),
        preprocessing.LogTransformer("some"),
    ],
)
def test_bad_parameters(model):
    with pytest.raises(ValueError, match=repr(model).partition("(")[2].partition("=")[0]):
        model.fit(make_proportions())


@for_all_models
def test_input_larger_than_the_device(counters, model):
    X = make_proportions(12_000, 100, "f4")
    expected = clone(model).set_params(device="cpu").fit_transform(X)
    counters.reset()
    with config_context(memory_limit=X.nbytes * 0.75):
        actual = clone(model).fit_transform(X)
    assert counters.peak_bytes < X.nbytes * 0.75
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("scaler_class", [preprocessing.StandardScaler, preprocessing.RobustScaler])
def test_streamed_sparse_rows_weights_and_errors(scaler_class):
    X = scipy.sparse.csr_matrix(np.maximum(draw_normal(8000, 40), 0))
    is_standard = scaler_class is preprocessing.StandardScaler
    model = scaler_class(**{"with_mean" if is_standard else "with_centering": False})
    weights = {"sample_weight": np.arange(8000) % 3} if is_standard else {}
    expected = clone(model).fit_transform(X, **weights)
    with config_context(memory_limit=2**20):
        assert_allclose(model.fit_transform(X, **weights).data, expected.data, rtol=1e-12)
        X.data[-1] = np.inf
        with pytest.raises(ValueError, match=f"column {X.indices[-1]}"):
            model.fit(X)


def test_a_column_that_cannot_fit_raises():
    with config_context(memory_limit=2**20), pytest.raises(MemoryError, match="whole column"):
        preprocessing.RobustScaler().fit(make_proportions(100_000, 2))


@pytest.mark.parametrize("scaler_class", [*SUMMARY_SCALERS, preprocessing.RobustScaler])
def test_a_float16_memory_map_is_not_upcast(tmp_path, scaler_class):
    X = np.memmap(tmp_path / "rows", "f2", "w+", shape=(20_000, 200))
    X[:] = np.tile(make_proportions(200, 200), (100, 1))
    tracemalloc.start()
    scaler_class(n_jobs=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@for_all_models
def test_sparse_device_input_stays_on_device(cuda, model):
    from cupyx.scipy.sparse import csr_matrix

    X = scipy.sparse.csr_matrix(np.where(make_proportions() < 0.5, 0, make_proportions()))
    if get_tags(model).input_tags.sparse:
        expected = clone(model).set_params(device="cpu").fit_transform(X)
        assert_allclose(clone(model).fit_transform(csr_matrix(X)).get().data, expected.data)
    else:
        with pytest.raises(TypeError, match="sparse"):
            clone(model).fit(csr_matrix(X))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arcsine_is_accurate_at_both_ends(device, dtype):
    steps = np.array([0, 1e-30, 1e-7, 3e-7, 1e-3, 0.5])
    X = np.r_[steps, 1 - steps].astype(dtype)[:, None]
    wide = X.astype("f8")
    expected = np.arctan2(np.sqrt(wide), np.sqrt(1 - wide))
    buffer = np.getbufsize()
    assert_allclose(preprocessing.ArcsineTransformer().fit_transform(X), expected, rtol=3e-7)
    assert np.getbufsize() == buffer
