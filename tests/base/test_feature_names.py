"""Data frames are read as arrays are."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuclust._arrays import Device
from gpuclust._base import check_points


@pytest.mark.parametrize("shape", [(50_001, 3), (4099, 34), (7, 20_000)])
def test_large_frames_become_rows(shape):
    X = np.random.default_rng(0).random(shape)
    points = check_points(pd.DataFrame(X), Device())
    assert points.flags.c_contiguous
    assert_array_equal(points, X)


@pytest.mark.parametrize("any_order", [False, True])
def test_the_last_value_of_a_large_frame_is_checked(any_order):
    X = np.ones((70_001, 33), order="F")
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        check_points(X, Device(), any_order=any_order)
