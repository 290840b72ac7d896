"""Data with missing values, for the tests of gpuclust.impute."""

import numpy as np
import pandas as pd
import pytest

from tests.support.datasets import make_read_only
from tests.support.paths import DATA


def get_data_file(name):
    if not (DATA / name).exists():
        pytest.skip("needs the reference data")
    return DATA / name


def read_data_table(name):
    return pd.read_csv(get_data_file(f"tables/{name}.csv"))


def insert_missing(X, fraction=0.2, seed=1, dtype="f8"):
    return make_read_only(
        np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X), dtype
    )


def make_correlated(n=200, d=4, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) + 1.5 * rng.normal(size=(n, 1)) + np.arange(d)


def make_mixed_frame(n=120):
    """Return an incomplete frame and the complete one. `size` determines `kind` and `grade`."""
    rng, group = np.random.default_rng(0), np.arange(n) % 2
    complete = pd.DataFrame(
        {
            "size": 10 * group + rng.normal(size=n),
            "kind": np.array(["small", "big"])[group],
            "grade": pd.Categorical.from_codes(group, ["low", "high"], ordered=True),
            "count": pd.array(5 * group + rng.integers(0, 3, n), "Int64"),
            "site": pd.Categorical(rng.choice(["x", "y", "z"], n)),
        },
        index=np.arange(n)[::-1] + 100,
    )
    missing = np.zeros(complete.shape, bool)
    missing[np.arange(30), np.arange(30) % 5] = True
    return complete.mask(missing), complete


def to_polars(frame):
    polars = pytest.importorskip("polars")
    columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
    return polars.DataFrame(columns).cast(
        {"grade": polars.Enum(["low", "high"]), "site": polars.Categorical}
    )
