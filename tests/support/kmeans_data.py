"""Data for k-means and related methods."""

import numpy as np
import pandas as pd


def make_gaussian_clusters(n=300, d=16, k=3):
    groups = np.arange(n) % k
    return np.random.default_rng(0).normal(size=(n, d)) + 10 * np.eye(k, d)[groups], groups


def make_low_rank_rows(n, d, dtype="f4"):
    """Return unclustered rows near a 3-D subspace, on which k-means converges slowly."""
    random = np.random.default_rng(1)
    rows = random.normal(size=(n, 3)) @ random.normal(size=(3, d))
    return (rows + 0.1 * random.normal(size=(n, d))).astype(dtype)


RANDOM_INIT_FAILURES = {
    f"check_sample_weight_equivalence_on_{variant}_data": "repeats and shuffles change the draws"
    for variant in ("dense", "sparse")
}


def make_noisy_copies(n, d, k, noise=0.3):
    random, groups = np.random.default_rng(0), np.arange(n) % k
    rows = random.integers(0, 5, (k, d))[groups]
    return np.where(random.random((n, d)) < noise, random.integers(0, 5, (n, d)), rows), groups


def make_mixed_frame():
    codes, groups = make_noisy_copies(120, 12, 3, 0.1)
    frame = pd.DataFrame(
        {f"q{index}": np.array(list("abcde"))[codes[:, index]] for index in range(12)}
    )
    frame["q0"], frame["q1"] = frame["q0"].astype("category"), codes[:, 1] > 1
    frame["q2"], frame["q3"] = 2**60 + codes[:, 2], codes[:, 3] / 4
    return frame, groups
