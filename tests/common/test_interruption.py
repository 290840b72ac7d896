"""Ctrl-C stops long computations promptly, and a failed or interrupted call changes no state."""

import contextlib
import copy
import inspect
import platform
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import gpuclust
from gpuclust._arrays import lapack
from gpuclust._solvers.eigen import shift_invert
from gpuclust_kernels.runtime import thread_pool
from gpuclust_kernels.runtime.interruption import call_interruptibly, join_cancelled_calls
from tests.support.estimator_registry import (
    NAMES,
    REGISTRY,
    collect_results,
    fit_estimator,
    list_with_attribute,
    make_estimator,
    make_sample,
    run_queries,
)
from tests.support.subprocesses import build_python_command

PACKAGE = str(Path(gpuclust.__file__).parent)


def count_calls(function, stop_at=0):
    """Count gpuclust's calls in this thread, and raise `KeyboardInterrupt` at call `stop_at`."""
    n_calls = 0

    def trace(frame, *_):
        nonlocal n_calls
        code = frame.f_code
        if code.co_filename.startswith(PACKAGE) and not code.co_flags & inspect.CO_GENERATOR:
            n_calls += 1
            if n_calls == stop_at:
                raise KeyboardInterrupt

    before = sys.gettrace()
    outcome = pytest.raises(KeyboardInterrupt) if stop_at else contextlib.nullcontext()
    try:
        # With more threads, the number of calls in this thread would vary.
        with gpuclust.config_context(n_jobs=1), outcome:
            sys.settrace(trace)
            function()
            sys.settrace(before)
    finally:
        sys.settrace(before)
    return n_calls


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, "fit") for name in NAMES]
    + [(name, "partial_fit") for name in list_with_attribute("partial_fit")],
)
def test_an_interrupted_fit_leaves_the_model_unchanged(name, method, full):
    (X, new), other = make_sample(name), make_sample(name, 50, seed=1)[0]
    first = getattr(make_estimator(name), method)(X)
    getattr(finished := copy.deepcopy(first), method)(other)
    before, after = collect_results(copy.deepcopy(first), new), collect_results(finished, new)
    trial = copy.deepcopy(first)
    total = count_calls(lambda: getattr(trial, method)(other))
    # The last few calls may follow the end of the work.
    for stop_at in np.linspace(1, total - 3, 25 if full or method != "fit" else 3, dtype=int)[1:]:
        model = copy.deepcopy(first)
        count_calls(lambda model=model: getattr(model, method)(other), stop_at)
        assert_equal(collect_results(model, new), before)
        assert_equal(collect_results(getattr(model, method)(other), new), after)


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_fit_leaves_the_model_unchanged(name):
    model, new = fit_estimator(name), make_sample(name)[1]
    before = copy.deepcopy(collect_results(model, new))
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(np.empty((0, 3)))
    assert_equal(collect_results(model, new), before)


@pytest.mark.full
@pytest.mark.parametrize(
    "name", sorted({*list_with_attribute("predict"), *list_with_attribute("transform")})
)
def test_an_interrupted_query_leaves_the_model_unchanged(name):
    first, new = fit_estimator(name), make_sample(name)[1]
    expected, trial = run_queries(copy.deepcopy(first), new), copy.deepcopy(first)
    for stop_at in np.linspace(1, count_calls(lambda: run_queries(trial, new)), 12, dtype=int):
        model = copy.deepcopy(first)
        count_calls(lambda model=model: run_queries(model, new), stop_at)
        assert_equal(run_queries(model, new), expected)


def test_factoring_by_panels_solves_the_system(monkeypatch):
    monkeypatch.setattr(shift_invert, "_MAX_UNBLOCKED_SIZE", 0)
    monkeypatch.setattr(shift_invert, "_PANEL", 16)
    root = np.random.default_rng(0).normal(size=(70, 90))
    matrix, expected = root @ root.T, root[:, :2]
    with shift_invert._factor_shifted(matrix, "") as solve:
        assert_allclose(solve(matrix @ expected), expected, atol=1e-8)


def interrupt_next_call(monkeypatch, owner, name):
    """Raise SIGINT in a call and block it, as native code would. Return the release event."""
    original, is_released = getattr(owner, name), threading.Event()

    def interrupt_and_call(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        assert threading.current_thread() is not threading.main_thread()
        signal.raise_signal(signal.SIGINT)
        is_released.wait(60)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupt_and_call)
    return is_released


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize(
    ("name", "settings", "shape", "owner", "function_name"),
    [
        ("LocallyLinearEmbedding", {"n_neighbors": 8}, (4000, 2), shift_invert, "splu"),
        ("PCA", {"svd_solver": "full"}, (600, 520), np.linalg, "svd"),
        ("PCA", {"n_components": None}, (600, 520), np.linalg, "eigh"),
        ("IncrementalPCA", {"n_components": None}, (600, 520), np.linalg, "eigh"),
        ("GaussianMixture", {"n_components": 1}, (30, 1024), lapack, "_load_routine"),
        ("NearestNeighbors", {"metric": "mahalanobis"}, (30, 520), np.linalg, "eigh"),
    ],
)
def test_interrupt_during_a_factorization(monkeypatch, name, settings, shape, owner, function_name):
    X, model = np.random.default_rng(0).random(shape), make_estimator(name, **settings)
    is_released = interrupt_next_call(monkeypatch, owner, function_name)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    is_released.set()
    join_cancelled_calls()
    assert vars(model) == vars(make_estimator(name, **settings))


@pytest.mark.usefixtures("default_sigint_handler")
def test_an_interrupted_call_stops_at_its_next_chunk():
    is_released, chunks = threading.Event(), []

    def run_chunk(start, _stop):
        chunks.append(start)
        if start == 2:
            signal.raise_signal(signal.SIGINT)
            is_released.wait(60)

    with thread_pool.use_threads(1), pytest.raises(KeyboardInterrupt):
        call_interruptibly(lambda: thread_pool.run_chunks(run_chunk, 10, 1))
    is_released.set()
    join_cancelled_calls()
    assert chunks == [0, 1, 2]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs on_exit")
def test_exit_does_not_wait_for_an_interrupted_call():
    program = """
        import signal, sys, threading, numpy as np
        from gpuclust_kernels.runtime.interruption import call_interruptibly

        def multiply_forever():
            matrix = np.eye(500)
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            while True:
                matrix @ matrix

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            call_interruptibly(multiply_forever)
        except KeyboardInterrupt:
            print("stopped")
            sys.exit(7)
    """
    command = build_python_command(program, OPENBLAS_NUM_THREADS=1)
    process = subprocess.run(**command, capture_output=True, text=True, timeout=60, check=False)
    assert (process.returncode, process.stdout, process.stderr) == (7, "stopped\n", "")


@pytest.mark.parametrize("lower", [True, False])
def test_lapack_without_the_gil(monkeypatch, lower):
    monkeypatch.setattr(lapack, "_MIN_SIZE_WITHOUT_GIL", 0)
    root = np.random.default_rng(0).normal(size=(20, 40))
    matrix = root @ root.T
    factor, status = lapack.factor_cholesky(matrix, lower=lower)
    assert status == 0
    assert_allclose(factor, np.linalg.cholesky(matrix, upper=not lower))
    assert_allclose(lapack.invert_triangular(factor, lower=lower) @ factor, np.eye(20), atol=1e-12)
    assert_allclose(matrix @ lapack.solve_cholesky(factor if lower else factor.T, root), root)
    assert lapack.factor_cholesky(-matrix, lower=lower)[1] == 1


def measure_signal_latency(function, seconds):
    """Return the longest CPU time between two handled signals, within `seconds` of a call."""
    times = [time.thread_time()]

    def handle_signal(*_):
        times.append(time.thread_time())
        if times[-1] - times[0] > seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handle_signal)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
            function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    return np.diff([*times, time.thread_time()]).max()


QUADRATIC = (
    *("ClassicalMDS", "DIANA", "Isomap", "KernelKMeans", "KMedoids", "LocallyLinearEmbedding"),
    *("MDS", "SpectralClustering"),
)


@pytest.mark.full
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_long_fits_handle_signals_promptly(name):
    rows = 8000 if name in QUADRATIC else 200_000
    X = REGISTRY[name].prepare(np.random.default_rng(0).standard_normal((rows, 8), "f4"))
    with gpuclust.config_context(n_jobs=1):
        # Compiling is one long call, and larger inputs take other kernels.
        measure_signal_latency(lambda: make_estimator(name).fit(X), 1.5)
        assert measure_signal_latency(lambda: make_estimator(name).fit(X), 1.5) < 1
