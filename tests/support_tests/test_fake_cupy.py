"""The fake CuPy is a subset of CuPy, rejects slow or invalid calls, and counts operations."""

import copy
import importlib.util
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import fake_cupy
from tests.support.fake_cupy import counters
from tests.support.paths import ROOT

HOST = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


@pytest.fixture
def xp():
    with fake_cupy.install_modules() as module:
        counters.reset()
        yield module


def test_every_name_and_keyword_is_in_the_real_cupy():
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("needs CuPy")
    command = [sys.executable, "-m", "tests.support.fake_cupy.compare"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout) == (0, ""), process.stderr


def test_it_is_importable_only_while_installed():
    before = sys.modules.get("cupy")
    with fake_cupy.install_modules() as module:
        import cupy
        from cupyx.scipy import sparse

        assert cupy is module
        assert not sparse.issparse(HOST)
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("cupyx.scipy.ndimage")
    assert sys.modules.get("cupy") is before


EXPRESSIONS = [
    "(2 * X - X[:1] / 3) ** 2",
    "np.float32(3) - X",
    "X.T @ X",
    "X.sum(axis=0, dtype=xp.float64)",
    "xp.where(X > 0, X, 0).max(axis=1, keepdims=True)",
    "xp.take_along_axis(X, xp.argsort(X, axis=1), axis=1)",
    "xp.sort(xp.partition(X, 2, axis=1)[:, :2])",
    "xp.searchsorted(xp.sort(X[0]), X[1], side='right')",
    "xp.cumsum(X.argmin(axis=1))",
    "xp.unique(X.astype(xp.int32), return_counts=True)[1]",
    "xp.concatenate([X, xp.ones((1, 4), X.dtype)]).reshape(4, -1)",
    "xp.einsum('ij,ij->i', X, X)",
    "xp.linalg.eigh(X.T @ X)[0]",
    "xp.fft.irfft2(xp.fft.rfft2(X), s=X.shape)",
    "xp.repeat(xp.arange(3), xp.arange(3))",
    "xp.add.reduceat(X, xp.arange(0, 6, 2))",
    "X[X[:, 0] > 0, 1:]",
    "X.clip(-1, 1).copy().view(xp.int32)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_results_match_numpy(cuda, expression):
    expected = eval(expression, {"xp": np, "np": np, "X": HOST})
    actual = eval(expression, {"xp": cuda.xp, "np": np, "X": cuda.xp.asarray(HOST)})
    assert actual.dtype == expected.dtype
    assert_allclose(actual.get(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "statement",
    [
        "X + host",
        "host + X",
        "host += X",
        "X @ host.T",
        "X[:] = host",
        "X[np.arange(2)]",
        "host[xp.arange(2)]",
        "np.asarray(X)",
        "np.sqrt(X)",
        "xp.sum(host)",
        "xp.sum([1, 2])",
        "xp.concatenate([X, host])",
        "xp.where(X > 0, X, host)",
        "xp.zeros(X.argmax())",
        "range(X.argmax())",
        "xp.sum(X, where=X > 0)",
        "xp.add(X, X, where=X > 0)",
        "pickle.dumps(X)",
    ],
)
def test_host_and_device_do_not_mix_and_numpy_only_keywords_fail(xp, statement):
    names = {"xp": xp, "np": np, "pickle": pickle, "X": xp.asarray(HOST), "host": HOST.copy()}
    with pytest.raises(TypeError):
        exec(statement, names)


def test_reductions_and_elements_stay_on_the_device(xp):
    X = xp.asarray(HOST)
    for result in (X.sum(), X[1, 2], xp.count_nonzero(X), xp.allclose(X, X), X[0] @ X[0]):
        assert isinstance(result, xp.ndarray)
        assert result.shape == ()
    assert counters.synchronizations == 0


def test_views_and_outputs_write_through_but_transfers_copy(xp):
    host = np.zeros(3)
    X = xp.asarray(host)
    element = X[1]
    element += 1
    assert xp.add(X, 1, out=X) is X
    X.get()[:] = 9
    copy.deepcopy(X).fill(9)
    assert_array_equal(X.get(), [1, 2, 1])
    assert not host.any()


def test_empty_is_poisoned(xp):
    for dtype in (np.float16, np.float32, np.float64):
        assert np.isnan(xp.empty((3, 2), dtype, order="F").get()).all()
    assert (xp.empty_like(xp.zeros(3, np.int32)).get() > 2**30).all()


def test_scatter_with_conflicting_values_is_rejected(xp):
    X = xp.zeros(3)
    X[xp.asarray([0, 0])] = xp.asarray([1.0, 1.0])
    with pytest.raises(ValueError, match="repeated indices"):
        X[xp.asarray([0, 0])] = xp.asarray([1.0, 2.0])


def test_only_contiguous_arrays_are_sorted_in_place(xp):
    with pytest.raises(NotImplementedError):
        xp.asarray(HOST)[:, 0].sort()


def test_failed_factorization_cannot_be_caught(xp):
    with pytest.raises(AssertionError, match="silently"):
        xp.linalg.cholesky(-xp.eye(2))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("xp.sort(X * 2).cumsum()", 0),
        ("X[X.argmax(axis=0)]", 0),
        ("bool(X.any())", 1),
        ("float(X.sum())", 1),
        ("int(X.argmax())", 1),
        ("X.max().item()", 1),
        ("xp.asnumpy(X)", 1),
        ("X.nonzero()", 1),
        ("xp.where(X > 0)", 1),
        ("X[X > 0]", 1),
        ("xp.unique(X)", 1),
        ("xp.cuda.get_current_stream().synchronize()", 1),
    ],
)
def test_synchronizations_are_counted(xp, expression, expected):
    eval(expression, {"xp": xp, "X": xp.asarray(HOST)})
    assert counters.synchronizations == expected


def test_transfers_are_counted(xp):
    X = xp.asarray(HOST)
    assert xp.asarray(X) is X
    X.get(), X[0].get()
    assert vars(counters.uploads) == {"count": 1, "bytes": 96, "largest": 96}
    assert vars(counters.downloads) == {"count": 2, "bytes": 112, "largest": 96}
    counters.reset()
    assert counters.uploads.count == counters.downloads.count == 0


def test_peak_counts_live_allocations_once(xp):
    start = counters.live_bytes
    X = xp.zeros(1000, np.uint8)
    view = X[10:].reshape(10, -1).T
    for _ in range(3):
        X + 1
    del X
    assert (counters.peak_bytes - start, counters.live_bytes - start) == (2000, 1000)
    del view
    assert counters.live_bytes == start


def test_float_scatter_adds_are_counted(xp):
    for dtype in (np.int32, np.float32):
        totals = xp.zeros(2, dtype)
        xp.add.at(totals, xp.asarray([1, 1]), 1)
        assert totals.tolist() == [0, 2]
    assert counters.unordered_sums == 1


def test_another_librarys_array_is_adopted_without_a_copy(xp):
    X = xp.zeros((3, 2))
    xp.from_dlpack(SimpleNamespace(__dlpack__=X.__dlpack__))[0] = 1
    xp.asarray(SimpleNamespace(__cuda_array_interface__=X.__cuda_array_interface__))[1] = 2
    assert X[:, 0].tolist() == [1, 2, 0]
    assert counters.uploads.count == 0


def test_arrays_belong_to_one_device(xp, monkeypatch):
    with pytest.raises(xp.cuda.runtime.CUDARuntimeError):
        xp.cuda.Device(1).use()
    monkeypatch.setattr(fake_cupy.machine, "device_count", 2)
    with xp.cuda.Device(1):
        X = xp.ones(2)
    assert X.__dlpack_device__() == (2, 1)
    with pytest.raises(ValueError, match="device 1"):
        X + 1
    assert xp.asarray(X).device.id == 0


def test_sparse_matrices_make_the_round_trip(cuda):
    from cupyx.scipy import sparse

    host = scipy.sparse.csr_matrix(np.triu(HOST))
    matrix = sparse.csr_matrix(host)
    rebuilt = sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), shape=host.shape)
    assert_array_equal(rebuilt.get().toarray(), host.toarray())
