"""EM, regression, multiple imputation and Little's test, against direct calculation and R."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import kstest, multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from gpuclust.impute import (
    EMImputer,
    MultipleImputer,
    RegressionImputer,
    pool_rubin,
    summarize_missing,
)
from tests.support.missing_data import (
    get_data_file,
    insert_missing,
    make_correlated,
    make_mixed_frame,
    read_data_table,
)

X = insert_missing(make_correlated(120, 5) * [1, 10, 0.1, 1, 1000], 0.25)


def run_em_step(X, mean, covariance):
    filled, unknown = X.copy(), np.zeros_like(covariance)
    for row in filled:
        missing, observed = row != row, row == row
        slopes = np.linalg.solve(
            covariance[observed][:, observed], covariance[observed][:, missing]
        )
        row[missing] = mean[missing] + (row[observed] - mean[observed]) @ slopes
        unknown[np.ix_(missing, missing)] += (
            covariance[missing][:, missing] - covariance[missing][:, observed] @ slopes
        )
    return filled, np.cov(filled.T, bias=True) + unknown / len(X)


@pytest.mark.parametrize(
    "data", [X, insert_missing(make_correlated(300, 18), 0.1)], ids=["narrow", "wide"]
)
def test_em_reaches_the_textbook_fixed_point(device, data):
    model = EMImputer(tol=1e-9).fit(data)
    filled, covariance = run_em_step(data, model.mean_, model.covariance_)
    assert_allclose(model.transform(data), filled, rtol=1e-8, atol=1e-10)
    assert_allclose(model.mean_, filled.mean(axis=0), rtol=1e-6)
    assert_allclose(model.covariance_, covariance, rtol=1e-6)


def test_log_likelihood():
    model, total = EMImputer().fit(X), 0
    for row, observed in zip(X, X == X, strict=True):
        covariance = model.covariance_[observed][:, observed]
        total += multivariate_normal.logpdf(row[observed], model.mean_[observed], covariance)
    assert model.log_likelihood_ == pytest.approx(total, rel=1e-10)
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        assert EMImputer(max_iter=2).fit(X).log_likelihood_ < total


@pytest.mark.parametrize("rows", ["all", "complete"])
def test_regression_is_least_squares(rows):
    data = make_correlated() + 1.7e9
    data[:60, 0] = np.nan
    expected = LinearRegression().fit(data[60:, 1:], data[60:, 0]).predict(data[:60, 1:])
    actual = RegressionImputer(rows=rows, tol=1e-8).fit_transform(data)[:60, 0]
    assert_allclose(actual - 1.7e9, expected - 1.7e9, atol=1e-5)


def test_noise_has_the_residuals_covariance(device):
    complete = make_correlated(400, 3)
    data = np.vstack([complete, np.tile([1.0, np.nan, np.nan], (5000, 1))])
    model = RegressionImputer(noise=True, rows="complete", random_state=0)
    drawn = model.fit_transform(data)[400:, 1:]
    line = LinearRegression().fit(complete[:, :1], complete[:, 1:])
    assert_allclose(drawn.mean(axis=0), line.predict([[1]])[0], atol=0.06)
    assert_allclose(
        np.cov(drawn.T), np.cov((complete[:, 1:] - line.predict(complete[:, :1])).T), atol=0.1
    )
    assert kstest((drawn[:, 0] - drawn[:, 0].mean()) / drawn[:, 0].std(), "norm").pvalue > 0.01


@pytest.mark.parametrize("model", [EMImputer(), MultipleImputer(2, random_state=0)], ids=repr)
def test_dependent_and_constant_columns(model):
    complete = make_correlated(200, 2)
    complete = np.column_stack([complete, complete.sum(axis=1), np.full(200, 0.1)])
    data = complete.copy()
    data[np.arange(40), np.arange(40) % 4] = np.nan
    assert_allclose(model.fit_transform(data), complete, atol=0.02)


def test_more_columns_than_rows_keep_uncertainty():
    complete = make_correlated(20, 30)
    data = insert_missing(complete, 0.1)
    imputations = MultipleImputer(random_state=0).fit(data).imputations(data)
    missing = np.isnan(data)
    errors = (np.mean(imputations, axis=0) - complete)[missing] / np.std(imputations, axis=0)[
        missing
    ]
    assert 0.4 < errors.std() < 1.5


def test_categories_are_drawn_in_proportion():
    labels = np.array(["a"] * 300 + ["b"] * 150 + ["c"] * 50 + [None] * 2000, object)[:, None]
    drawn = RegressionImputer(noise=True, random_state=0).fit_transform(labels)[500:]
    assert_allclose(np.unique(drawn, return_counts=True)[1] / 2000, [0.6, 0.3, 0.1], atol=0.03)


def test_too_many_categories_raise():
    frame = pd.DataFrame({"id": [f"n{n}" for n in range(120)], "x": X[:, 0]})
    with pytest.raises(ValueError, match="120 categories in column 'id'"):
        EMImputer().fit(frame)


def _fit_slope(data):
    x, y = (data - data.mean(axis=0)).T[:2]
    slope = x @ y / (x @ x)
    return slope, ((y - slope * x) ** 2).sum() / (len(x) - 2) / (x @ x)


@pytest.mark.parametrize("two_values", [False, True], ids=["distinct rows", "equal rows"])
def test_intervals_cover_under_mar(two_values, full):
    """y = 1 + x / 2 + noise is missing more often for large x. x may have only two values."""
    rng, n, runs = np.random.default_rng(0), 100, 2000 if full else 400
    covered, naive = [], []
    for run in range(runs):
        x = rng.choice([-1.0, 1.0], n) if two_values else rng.normal(size=n)
        y = 1 + x / 2 + rng.normal(size=n)
        data = np.c_[x, np.where(rng.random(n) < expit(x - 0.5), np.nan, y)]
        imputations = MultipleImputer(5, tol=1e-2, random_state=run).fit(data).imputations(data)
        results = np.array(
            [[(t[:, 1].mean(), t[:, 1].var(ddof=1) / n), _fit_slope(t)] for t in imputations]
        )
        pooled = pool_rubin(results[..., 0], results[..., 1], df_complete=n - 2)
        covered.append((pooled.low < [1, 0.5]) & (pooled.high > [1, 0.5]))
        naive.append(abs(results[0, :, 0] - [1, 0.5]) < 1.985 * np.sqrt(results[0, :, 1]))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / runs))
    assert np.mean(naive, axis=0).max() < 0.87


def test_shift_moves_only_what_is_imputed():
    frame = make_mixed_frame()[0]
    model = MultipleImputer(3, random_state=0).set_output(transform="pandas").fit(frame)
    plain = model.imputations(frame)
    assert not plain[0].equals(plain[1])
    for shift, count_shift in [({"size": -2}, 0), (-2, -2)]:
        for before, after in zip(
            plain, model.set_params(shift=shift).imputations(frame), strict=True
        ):
            assert_allclose(after["size"] - before["size"], -2 * frame["size"].isna())
            assert_allclose(after["count"] - before["count"], count_shift * frame["count"].isna())
            assert after["kind"].equals(before["kind"])
    with pytest.raises(ValueError, match="column 'kind', which is categorical"):
        MultipleImputer(shift={"kind": 1}).fit(frame)


def test_pooling_agrees_with_mice():
    mice = json.loads(get_data_file("reference/mice_pool_nhanes.json").read_text())["result"]
    expected = pd.DataFrame(mice["pooled"]).assign(**pd.DataFrame(mice["summary"]))
    estimates = pd.DataFrame(mice["estimates"], columns=expected["term"])
    pooled = pool_rubin(estimates, mice["variances"], df_complete=22)
    fields = "estimate within between total df relative_increase missing_information"
    mice_columns = [
        "estimate",
        "ubar",
        "b",
        "t",
        "df",
        "riv",
        "fmi",
        "std.error",
        "p.value",
        "2.5 %",
        "97.5 %",
    ]
    for name, column in zip(
        f"{fields} std_error pvalue low high".split(), mice_columns, strict=True
    ):
        assert_allclose(getattr(pooled, name), expected[column], rtol=1e-9, err_msg=name)
    assert str(pooled).splitlines()[2].split()[:3] == ["age", "27.5053", "10.785"]


def test_pooling_matches_formula():
    pooled = pool_rubin([1, 2, 3], [2, 2, 2])
    assert (pooled.total, pooled.df) == pytest.approx((2 + 4 / 3, 2 * (1 + 1.5) ** 2))
    assert pool_rubin([1, 1], [4, 4]).high == pytest.approx(1 + 2 * 1.959964)
    assert pool_rubin([1, 1], [0, 0]).low == 1
    for arguments, pattern in [(([1], [1]), "at least 2"), (([1, 2], [1, -1]), "negative")]:
        with pytest.raises(ValueError, match=pattern):
            pool_rubin(*arguments)


def test_littles_test_by_its_definition(device):
    model, total, df = EMImputer(tol=1e-9, device="cpu").fit(X), 0, -5
    for observed in np.unique(X == X, axis=0):
        rows = X[((X == X) == observed).all(axis=1)][:, observed]
        offset, df = rows.mean(axis=0) - model.mean_[observed], df + observed.sum()
        total += (
            len(rows) * offset @ np.linalg.solve(model.covariance_[observed][:, observed], offset)
        )
    assert summarize_missing(X).mcar[:2] == pytest.approx((total, df), rel=1e-5)


def test_littles_test_keeps_its_level_and_has_power():
    summaries = [
        summarize_missing(insert_missing(make_correlated(seed=s), 0.15, s + 999))
        for s in range(100)
    ]
    assert kstest([summary.mcar.pvalue for summary in summaries], "uniform").pvalue > 0.01
    data = make_correlated()
    data[data[:, 0] > 1, 1] = np.nan
    assert summarize_missing(data).mcar.pvalue < 1e-10
    assert summarize_missing(make_correlated()).mcar is None


def test_airquality_prints_as_a_table():
    lines = [
        line.split() for line in str(summarize_missing(read_data_table("airquality"))).splitlines()
    ]
    assert ["Ozone", "37", "24.2%"] in lines
    assert ["2", "1.3%", "Ozone,", "Solar.R"] in lines
    assert "chi-square 35.11, df 14, p = 0.00142" in " ".join(lines[-2])


@pytest.mark.parametrize("n_features", [3, 70])
def test_patterns(device, n_features):
    data = insert_missing(make_correlated(50, n_features), 0.6 / n_features)
    summary, expected = summarize_missing(data, test=False), pd.DataFrame(data).isna()
    assert_array_equal(summary.patterns[summary.row_patterns], expected)
    assert_array_equal(summary.counts, expected.value_counts())
    assert_array_equal(summary.n_missing, expected.sum())


def test_boys_and_penguins():
    boys = read_data_table("boys")
    summary = summarize_missing(boys)
    assert (summary.n_missing.sum(), len(summary.counts)) == (1622, 13)
    assert summary.mcar.pvalue < 1e-10
    filled = MultipleImputer(2, random_state=0).set_output(transform="pandas").fit_transform(boys)
    assert filled.notna().all(axis=None)
    assert set(filled["gen"]) == set(boys["gen"].dropna())
    penguins = read_data_table("penguins").dropna()
    hidden = penguins.assign(sex=penguins["sex"].where(np.arange(len(penguins)) % 3 > 0))
    assert (EMImputer().fit_transform(hidden)[::3, 6] == penguins["sex"][::3]).mean() > 0.85
