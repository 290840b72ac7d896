"""Properties common to all transformers of gpuclust.impute."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import estimator_checks

from gpuclust import config_context, impute
from tests.support.datasets import BAD_DATA, CONTAINERS
from tests.support.missing_data import insert_missing, make_correlated, make_mixed_frame, to_polars

RANDOM = [
    impute.HotDeckImputer(random_state=0),
    impute.RegressionImputer(noise=True, random_state=0),
    impute.MultipleImputer(2, random_state=0),
]
IMPUTERS = [
    impute.SimpleImputer(strategy="median"),
    impute.KNNImputer(),
    impute.EMImputer(),
    *RANDOM,
]
ALL = [*IMPUTERS, impute.MissingIndicator(features="all"), impute.DropMissingColumns(0.5)]
X = insert_missing(make_correlated(90, 4), 0.15)


def parametrize_models(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


@estimator_checks.parametrize_with_checks(ALL)
def test_estimator_checks(estimator, check):
    check(estimator)


@parametrize_models(ALL)
def test_estimator_checks_on_a_gpu(cuda, model, full):
    if full:
        estimator_checks.check_estimator(model, on_skip=None)
    else:
        estimator_checks.check_transformer_general(type(model).__name__, model)


@parametrize_models(ALL)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_names_and_set_output(model):
    for check in (
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ):
        check(type(model).__name__, model)


@parametrize_models(IMPUTERS)
def test_device_arrays_stay_on_device(cuda, counters, model):
    data = insert_missing(make_correlated(400, 3), 0.03, dtype="f4")
    model = clone(model).set_params(add_indicator=True)
    actual = model.fit_transform(cuda.xp.asarray(data))
    restored = model.inverse_transform(actual)
    assert counters.downloads.bytes < data.nbytes
    assert counters.unordered_sums == 0
    assert_array_equal(restored.get(), data, strict=True)
    expected = clone(model).set_params(device="cpu").fit_transform(data)
    assert_allclose(actual.get(), expected, rtol=1e-5, strict=True)
    stored = pickle.dumps(model)
    assert not any(
        "gpuclust.impute._" in str(argument) for _, argument, _ in pickletools.genops(stored)
    )
    assert_array_equal(pickle.loads(stored).transform(data), model.transform(data))


@parametrize_models(IMPUTERS)
def test_a_row_does_not_depend_on_its_batch(model):
    model, rows = clone(model).fit(X[:60]), np.vstack([X[60:], X[60:], np.full(4, np.nan)])
    together = model.transform(rows)
    assert np.isfinite(together).all()
    assert_array_equal(together[rows == rows], rows[rows == rows])
    assert_array_equal(model.transform(rows[::-1])[::-1], together)
    assert_array_equal(np.vstack([model.transform(row[None]) for row in rows]), together)
    assert_array_equal(model.transform(np.where(rows == rows, rows, -np.nan)), together)


@parametrize_models(RANDOM)
def test_duplicate_rows_get_independent_draws(model):
    data = np.vstack([X, np.full((300, 4), np.nan)])
    model = clone(model)
    actual = model.fit_transform(data)
    assert_allclose(actual[90:].std(axis=0), np.nanstd(X, axis=0), rtol=0.3)
    assert_array_equal(actual[:91], model.transform(data[:91]))
    assert not np.array_equal(model.set_params(random_state=1).fit_transform(data), actual)


@parametrize_models(IMPUTERS)
def test_results_do_not_depend_on_threads(model):
    data, results = insert_missing(make_correlated(3000, 20), 0.05), []
    for threads in (1, 3):
        with config_context(n_jobs=threads):
            results.append(clone(model).fit_transform(data))
    assert_array_equal(*results)


@parametrize_models(IMPUTERS)
def test_containers(model):
    complete = np.random.default_rng(0).integers(1, 9, (60, 3)).astype(float)
    data = np.where(complete == 8, np.nan, complete)
    expected = clone(model).fit_transform(data)
    for name, convert in CONTAINERS.items():
        if not name.startswith(("cs", "coo")):
            actual = clone(model).set_params(missing_values=8).fit_transform(convert(complete))
            assert_array_equal(actual, expected, err_msg=name)
    objects = np.where(complete == 8, None, complete)
    for container in (
        np.ma.masked_equal(complete, 8),
        pd.DataFrame(data).astype("Int8"),
        objects.tolist(),
    ):
        assert_array_equal(clone(model).fit_transform(container), expected, strict=True)


@parametrize_models(IMPUTERS[1:])
def test_mixed_frames(device, model):
    frame, complete = make_mixed_frame()
    model = clone(model).set_output(transform="pandas")
    params = {"metric": "gower", "groups": "kind"}
    model.set_params(**{key: params[key] for key in model.get_params() if key in params})
    actual = model.fit_transform(frame)
    assert actual.notna().all(axis=None)
    assert actual.drop(columns="count").dtypes.equals(complete.drop(columns="count").dtypes)
    assert actual["grade"].equals(complete["grade"])
    assert abs(actual["size"] - complete["size"]).max() < 5
    # In a one-row frame, a missing value has no dtype and only that row's categories exist.
    for row in range(5):
        alone = pd.DataFrame([frame.iloc[row].to_dict()])
        assert model.transform(alone).iloc[0].tolist() == actual.iloc[row].tolist()
    assert model.transform(frame[:1].assign(site="new"))["site"].tolist() == ["new"]
    data = model.set_output(transform="polars").fit_transform(to_polars(frame))
    assert data.to_dict(as_series=False) == actual.to_dict("list")


@parametrize_models(ALL)
@pytest.mark.parametrize("kind", ["infinite", "no rows", "no columns", "flat", "ragged", "complex"])
def test_bad_data(model, kind):
    data, pattern = BAD_DATA[kind]
    with pytest.raises(ValueError, match=pattern):
        clone(model).fit(data)


@parametrize_models(IMPUTERS[1:])
@pytest.mark.filterwarnings("ignore:Skipping features")
def test_empty_and_constant_columns(model):
    data = np.column_stack([X, np.full(90, np.nan)])
    assert clone(model).fit_transform(data).shape == X.shape
    assert not clone(model).set_params(keep_empty_features=True).fit_transform(data)[:, 4].any()
    assert (clone(model).fit_transform(insert_missing(np.full((40, 4), 3.0))) == 3).all()
