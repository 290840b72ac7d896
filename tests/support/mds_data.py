"""Data and assertions for MDS and Isomap."""

import numpy as np
from numpy.testing import assert_allclose

from tests.support.datasets import make_read_only

CLOUD = make_read_only(np.random.default_rng(0).normal(size=(300, 4)) * [3, 2, 1.5, 1], "f8")


def assert_same_axes(actual, expected, accuracy=1e-9):
    signs = np.sign((actual * expected).sum(axis=0))
    assert_allclose(actual * signs, expected, atol=accuracy * abs(expected).max())
