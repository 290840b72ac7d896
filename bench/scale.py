"""Large runs, each in its own process: python -m bench.scale [PATTERN ...]. Needs Linux."""

import argparse
import fnmatch
import itertools
import json
import re
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

import gpuclust
from bench.data import CACHE_DIRECTORY, load_dataset

PAST_INT32 = 2_800_000


def load_interpolated(source, n_rows, n_features, dtype):
    """Memory-map a file of rows that each interpolate two rows of one class of `source`."""
    path = CACHE_DIRECTORY / f"blended-{source}-{n_rows}.npy"
    if not path.exists():
        (X, labels), random = load_dataset(source), np.random.default_rng(0)
        X = (X[:, :n_features] - X[:, :n_features].mean(axis=0))[np.argsort(labels, kind="stable")]
        class_size, temporary_path = len(X) // 10, path.with_suffix(".part")
        out = np.lib.format.open_memmap(temporary_path, "w+", dtype, (n_rows, n_features))
        for start in range(0, n_rows, 10_000):
            classes = np.arange(start, start + 10_000) % 10
            near, far = X[classes * class_size + random.integers(class_size, size=(2, 10_000))]
            out[start : start + 10_000] = near + (far - near) * random.random((10_000, 1), "f4") / 2
        out.flush()
        temporary_path.replace(path)
    return np.load(path, mmap_mode="r")


def make_shifted(n_rows):
    """Return rows like those of `shifted50`, drawn from all 143 shifts by up to 5 and 6 pixels."""
    (X, labels), random = load_dataset("fashion784"), np.random.default_rng(0)
    axes = gpuclust.PCA(50).fit(X).components_.reshape(50, 28, 28)
    X = X[np.argsort(labels, kind="stable").reshape(10, -1).T.ravel()]
    out = np.empty((143, len(X), 50), "f4")
    for index, shift in enumerate(itertools.product(range(-5, 6), range(-6, 7))):
        out[index] = X @ np.roll(axes, shift, axis=(1, 2)).reshape(50, -1).T
    # Each ten consecutive rows hold one row of each class.
    groups = out.reshape(-1, 10, 50)
    return groups[random.choice(len(groups), n_rows // 10, replace=False)].reshape(-1, 50)


def open_narrow():
    return load_interpolated("fashion-shifted50", 10_000_000, 50, "f4")


def load_narrow(n_rows):
    return np.array(open_narrow()[:n_rows])


def open_wide(n_rows=2_000_000):
    return load_interpolated("fashion784", PAST_INT32, 768, "f2")[:n_rows]


def run_embedding(model, X):
    """Fit, then yield the fraction of a row's 15 embedding neighbors that are of its class."""
    embedding = model.fit_transform(X)
    yield
    search = gpuclust.NearestNeighbors(n_neighbors=16).fit(embedding)
    nearest = search.kneighbors(embedding[-2000:])[1]
    yield {"purity": float((nearest[:, 1:] % 10 == nearest[:, :1] % 10).mean())}


def run_umap(X):
    return run_embedding(gpuclust.UMAP(random_state=0), X)


def run_tsne(X):
    return run_embedding(gpuclust.TSNE(max_iter=750, random_state=0), X)


def run_kmeans(X, k=256):
    model = gpuclust.KMeans(k, max_iter=20, random_state=0).fit(X)
    yield
    last = X[-500:].astype("f8")
    squares = ((last[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
    yield {"last_labels_right": float((squares.argmin(axis=1) == model.labels_[-500:]).mean())}


def run_pca(X):
    model = gpuclust.PCA(50)
    scores = model.fit_transform(X)
    yield
    expected = (X[-500:].astype("f8") - model.mean_) @ model.components_.T
    yield {"last_scores_error": float(abs(scores[-500:] - expected).max() / abs(expected).max())}


def run_past_int32(X):
    """Check the last rows of more than 2³¹ values, after k-means, PCA and a search."""
    runs = [run_kmeans(X, 8), run_pca(X)]
    indices = gpuclust.NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X[-3:])[1]
    for run in runs:
        next(run)
    yield
    is_self = indices.ravel() == np.arange(len(X) - 3, len(X))
    yield next(runs[0]) | next(runs[1]) | {"last_rows_found": float(is_self.mean())}


def run_on_workers(n_workers, method, X):
    """Yield the best time of a method on one-thread workers, with one thread for the client."""
    import dask.array
    from dask.distributed import Client, LocalCluster, wait

    from gpuclust import distributed

    calls = {
        "kmeans": lambda rows: distributed.KMeans(1024, init=X[:1024], max_iter=20).fit(rows),
        "graph": lambda rows: wait(dask.persist(*distributed.knn_graph(rows, 15, random_state=0))),
    }
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster):
        size, times = len(X) // 8, []
        read = dask.delayed(lambda index: np.array(open_narrow()[index : index + size]))
        parts = [
            dask.array.from_delayed(read(index), (size, 50), "f4")
            for index in range(0, len(X), size)
        ]
        rows = dask.array.concatenate(parts).persist()
        with gpuclust.config_context(n_jobs=1):
            calls[method](rows[::20])
            for _ in range(2):
                start = time.perf_counter()
                calls[method](rows)
                times.append(time.perf_counter() - start)
    yield
    yield {"seconds": min(times)}


RUNS = {
    "umap-1m": (run_umap, partial(load_narrow, 1_000_000)),
    "umap-10m": (run_umap, partial(load_narrow, 10_000_000)),
    "umap-shifts-1m": (run_umap, partial(make_shifted, 1_000_000)),
    "umap-shifts-10m": (run_umap, partial(make_shifted, 10_000_000)),
    "kmeans-1m": (run_kmeans, partial(load_narrow, 1_000_000)),
    "kmeans-10m": (run_kmeans, partial(load_narrow, 10_000_000)),
    "tsne-200k": (run_tsne, partial(load_narrow, 200_000)),
    "tsne-2m": (run_tsne, partial(load_narrow, 2_000_000)),
    "float16-pca": (run_pca, open_wide),
    "float16-kmeans": (partial(run_kmeans, k=20), open_wide),
    "float16-umap": (run_umap, open_wide),
    "past-int32": (run_past_int32, lambda: open_wide(PAST_INT32).astype("f4")),
} | {
    f"dask-{method}-{n}": (partial(run_on_workers, n, method), partial(load_narrow, 2_000_000))
    for method in ("kmeans", "graph")
    for n in (1, 2)
}


def get_anonymous_bytes():
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def time_run(name):
    """Time a run up to its first `yield`; the second yields its checks."""
    (run, make), peak = RUNS[name], [0]
    X = make()
    if not name.startswith("dask"):
        list(run(X[:20_000]))

    def poll_memory():
        while True:
            peak[0] = max(peak[0], get_anonymous_bytes())
            time.sleep(0.02)

    threading.Thread(target=poll_memory, daemon=True).start()
    steps, start, cpu = run(X), time.perf_counter(), time.process_time()
    next(steps)
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
    sizes = {"shape": X.shape, "input_gb": X.nbytes / 1e9, "anonymous_gb": peak[0] / 1e9}
    return times | sizes | next(steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="run names, with wildcards")
    parser.add_argument("--json", type=Path, help="add the outcomes to this file")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(time_run(options.here)))
        return
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    for name in RUNS:
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            command = [sys.executable, "-m", "bench.scale", "--here", name]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            results[name] = json.loads(output.splitlines()[-1])
            print(name, results[name], flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
