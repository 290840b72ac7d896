"""The approximate principal scores that initialize embeddings and coarse searches."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import PCA

from gpuclust._arrays import resolve_device, to_host, use_device
from gpuclust._base import check_points
from gpuclust._solvers.pca.approximate_pca import compute_approximate_scores

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])


def compute_scores(X, n_components, n_jobs=None):
    with use_device(resolve_device(None), n_jobs) as device:
        return to_host(compute_approximate_scores(check_points(X, device), n_components, 0))


def make_rank_three(rows, columns):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(columns, 3)))[0]
    return rng.normal(size=(rows, 3)) * [9, 3, 1] @ axes.T


@LAYOUTS
@pytest.mark.parametrize("shape", [(3100, 6), (140, 130), (130, 140), (20, 50)])
def test_scores_follow_the_leading_axes_and_end_at_the_rank(device, layout, shape):
    X = make_rank_three(*shape)
    scores, exact = compute_scores(layout(X), 8), PCA(3, svd_solver="full").fit_transform(X)
    assert (scores.shape, scores.dtype) == ((len(X), 8), np.float32)
    np.testing.assert_allclose(scores[:, :3], exact / abs(exact).max(), atol=0.01)
    assert not scores[:, 3:].any()


@LAYOUTS
@pytest.mark.parametrize(
    ("factor", "offset", "dtype"),
    [(1, 1.7e9, "f8"), (1e148, 0, "f8"), (1e-148, 0, "f8"), (3e33, 0, "f4"), (1e-30, 0, "f4")],
)
def test_offsets_and_units_change_nothing(layout, factor, offset, dtype):
    X = make_rank_three(200, 7)
    moved = layout((X * factor + offset).astype(dtype))
    np.testing.assert_allclose(compute_scores(moved, 3), compute_scores(X, 3), atol=1e-4)


@LAYOUTS
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_few_rows_give_rank_n_minus_one(layout, rows):
    scores = compute_scores(layout(make_rank_three(rows, 5)), 4)
    assert np.isfinite(scores).all()
    assert scores.any(axis=0).tolist() == [column < rows - 1 for column in range(4)]


@LAYOUTS
@pytest.mark.parametrize("value", [0, 0.1, 1.7e9])
def test_constant_data_scores_zero(layout, value):
    assert not compute_scores(layout(np.full((40, 4), value)), 2).any()


def test_bits_do_not_depend_on_threads():
    X = np.random.default_rng(0).normal(size=(5000, 200)).astype("f4")
    np.testing.assert_array_equal(compute_scores(X, 2, n_jobs=1), compute_scores(X, 2, n_jobs=3))


def test_dense_points_need_no_kernel(counters):
    compute_scores(make_rank_three(3100, 200), 2)
    assert counters.launches == 0
