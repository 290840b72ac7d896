"""Threads, forks, interrupts, imports and settings."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import gpuclust
from gpuclust import UMAP, config_context, get_config
from gpuclust._arrays import Device, resolve_device, use_device
from gpuclust_kernels.runtime import thread_pool
from tests.support.datasets import make_clusters, make_read_only
from tests.support.subprocesses import build_python_command, run_python

X = make_read_only(make_clusters(3000, 20)[0])


def test_two_fits_in_two_threads():
    def fit(seed):
        return UMAP(random_state=seed, n_epochs=20).fit_transform(X)

    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(fit, range(4)))
    assert_array_equal(together, [fit(seed) for seed in range(4)])
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_in_a_forked_child():
    program = """
        import multiprocessing, numpy as np, gpuclust
        X = np.random.default_rng(0).random((3000, 20), "f4")
        def fit():
            return gpuclust.UMAP(random_state=0, n_epochs=20, n_jobs=2).fit_transform(X)
        first = fit()
        with multiprocessing.get_context("fork").Pool(1) as child:
            print(np.array_equal(first, child.apply_async(fit).get(120)))
    """
    assert run_python(program) == "True"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_interrupt_stops_a_long_search():
    program = """
        import signal, numpy as np, gpuclust
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((400_000, 20), "f4")
        gpuclust.knn_graph(X[:99], 5, metric="manhattan")
        print("started", flush=True)
        try:
            gpuclust.knn_graph(X, 5, metric="manhattan", method="exact", n_jobs=2)
        except KeyboardInterrupt:
            print("stopped", flush=True)
    """
    with subprocess.Popen(
        **build_python_command(program), stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "started\n"
        time.sleep(1.5)
        child.send_signal(signal.SIGINT)
        # The timeout allows for busy machines; the whole search takes over a minute.
        assert child.communicate(timeout=20)[0] == "stopped\n"


def test_importing_one_estimator_imports_no_other():
    program = (
        "import sys, gpuclust; gpuclust.UMAP, gpuclust.KMeans; "
        "print({'gpuclust.manifold._tsne.estimator', "
        "'gpuclust.cluster._density.hdbscan.estimator'} & set(sys.modules))"
    )
    assert run_python(program) == "set()"


def test_importing_the_package_loads_nothing_heavy():
    program = "import sys, gpuclust; print({'numba', 'sklearn', 'cupy'} & set(sys.modules))"
    assert run_python(program) == "set()"


def test_every_exported_name_exists():
    assert all(callable(getattr(gpuclust, name)) for name in gpuclust.__all__)


def test_pool_covers_a_range_once_on_several_threads():
    seen, names, barrier = np.zeros(1000, int), set(), threading.Barrier(3, timeout=30)

    def run_chunk(start, stop):
        if threading.get_ident() not in names:
            names.add(threading.get_ident())
            barrier.wait()
        seen[start:stop] += 1

    with thread_pool.use_threads(3):
        thread_pool.run_chunks(run_chunk, 1000, 7)
    assert (seen == 1).all()
    assert len(names) == 3


def test_pool_propagates_errors():
    with thread_pool.use_threads(3), pytest.raises(ZeroDivisionError):
        thread_pool.run_chunks(lambda start, _: 1 / (start - 70), 1000, 7)


def test_thread_count(monkeypatch):
    def count_threads(n_jobs=None):
        with use_device(Device(), n_jobs):
            return thread_pool.get_thread_count()

    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(thread_pool, "_get_cpu_count", thread_pool._get_cpu_count.__wrapped__)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (count_threads(), count_threads(3), count_threads(-2), count_threads(-20)) == (
        8,
        3,
        7,
        1,
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert count_threads() == 4
    with config_context(n_jobs=2):
        assert (count_threads(), count_threads(5)) == (2, 5)


def test_settings_nest_and_stay_in_their_thread(monkeypatch):
    monkeypatch.setattr(gpuclust._config, "_global_settings", {})
    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda:3")
    assert get_config()["device"] == "cuda:3"
    gpuclust.set_config(device="auto")
    with config_context(device="cpu"), config_context(n_jobs=2), ThreadPoolExecutor(1) as other:
        assert get_config() == {"device": "cpu", "n_jobs": 2, "memory_limit": np.inf}
        assert other.submit(get_config).result() == {
            "device": "auto",
            "n_jobs": -1,
            "memory_limit": np.inf,
        }
    assert get_config()["device"] == "auto"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_compiles(tmp_path):
    program = """
        import multiprocessing, threading, time, numpy as np
        from threadpoolctl import threadpool_info
        from gpuclust._arrays import Device, use_device
        from gpuclust_kernels.backends.cpu import compiler
        from gpuclust_kernels.runtime.kernel import Kernel

        def write_index(index, output):
            output[index] = index

        def run_kernel(dtype):
            with use_device(Device()):
                Kernel(write_index)(3, output := np.zeros(3, dtype))
                if dtype == "f4":
                    is_forked.wait(60)
            return output.tolist()

        def get_blas_threads():
            return {info["num_threads"] for info in threadpool_info()}

        def compile_slowly(*arguments, original=compiler.compile_loop):
            is_compiling.set()
            time.sleep(0.5)
            return original(*arguments)

        compiler.compile_loop, blas_threads = compile_slowly, get_blas_threads()
        is_compiling, is_forked = threading.Event(), threading.Event()
        threading.Thread(target=run_kernel, args=["f4"]).start()
        is_compiling.wait()
        with multiprocessing.get_context("fork").Pool(1) as child:
            is_forked.set()
            print(child.apply_async(run_kernel, ["i8"]).get(60))
            print(child.apply(get_blas_threads) == blas_threads)
    """
    assert run_python(program, GPUCLUST_CACHE_DIR=tmp_path).splitlines() == ["[0, 1, 2]", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_imports_an_estimator():
    program = """
        import multiprocessing, sys, threading, time, gpuclust

        def get_name():
            return gpuclust.DBSCAN.__name__

        threading.Thread(target=get_name).start()
        while "sklearn" not in sys.modules:
            time.sleep(0.001)
        with multiprocessing.get_context("fork").Pool(1) as child:
            print(child.apply_async(get_name).get(60))
    """
    assert run_python(program) == "DBSCAN"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_cuda_started_uses_the_cpu():
    program = """
        import multiprocessing, warnings
        from gpuclust._arrays import devices, resolve_device
        from tests.support import fake_cupy

        def resolve_in_child():
            with warnings.catch_warnings(record=True) as caught:
                print(resolve_device("auto").name, len(caught))
            try:
                resolve_device("cuda")
            except RuntimeError as error:
                print(error, flush=True)

        devices._has_visible_gpu = devices._is_installed = lambda *_: True
        with fake_cupy.install_modules():
            print(resolve_device("auto").name, flush=True)
            child = multiprocessing.get_context("fork").Process(target=resolve_in_child)
            child.start()
            child.join()
            print(resolve_device("cuda").name)
    """
    before, automatic, explicit, after = run_python(program).splitlines()
    assert (before, automatic, after) == ("cuda:0", "cpu 1", "cuda:0")
    assert "CUDA started before this process was forked" in explicit


def test_cuda_started_by_another_library_before_a_fork_is_named(cuda, monkeypatch):
    def raise_error():
        raise cuda.xp.cuda.runtime.CUDARuntimeError(3)

    monkeypatch.setattr(cuda.xp.cuda.runtime, "getDevice", raise_error)
    with pytest.raises(RuntimeError, match=r"After a fork, use .* 'spawn'"):
        resolve_device("cuda")


def test_fit_in_a_thread_that_outlives_the_main_thread():
    program = """
        import threading, numpy as np, gpuclust

        def search():
            threading.main_thread().join()
            X = np.random.default_rng(0).random((3000, 20), "f4")
            parallel, serial = (gpuclust.knn_graph(X, 5, n_jobs=n)[1] for n in (2, 1))
            print(np.array_equal(parallel, serial))

        threading.Thread(target=search).start()
    """
    assert run_python(program) == "True"
