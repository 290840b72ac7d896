"""Times the whole `gpuclust embed` command, and scores its cluster layers.

    python -m bench.embed peers [--data NAME ...] [--peers NAME ...] [--peer-python PATH]
    python -m bench.embed scale [--data NAME ...] [--rows COUNT ...]

gpuclust's time is that of a second process, from its start until it has written the output. A
peer's time is that of its second fit in one process, with the rows in memory. Inputs are written by
a child process, because a process inherits its parent's peak memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.compare import get_peer_environment
from bench.data import load_dataset
from bench.texts import load_texts

SPEED_TARGET, GROWTH_TARGET, MEMORY_TARGET_GB = 1.5, 13, 5
# The norm of the noise that is added to repeated rows, relative to the row's norm.
JITTER = 0.3
WARMUP_ROWS = 20_000
MIN_CLUSTER_SIZES = 30, 100, 300, 1000


def fit_evoc(X):
    from evoc import EVoC

    return EVoC().fit(X).cluster_layers_


def fit_umap_hdbscan(X):
    """Return a layer for each `min_cluster_size`, on five dimensions as in BERTopic."""
    from hdbscan import HDBSCAN
    from umap import UMAP

    embedding = UMAP(n_components=5, min_dist=0, metric="cosine").fit_transform(X)
    return [HDBSCAN(size, min_samples=10).fit_predict(embedding) for size in MIN_CLUSTER_SIZES]


PEERS = {"evoc": fit_evoc, "umap-hdbscan": fit_umap_hdbscan}


def run_peer(peer, name, output_path):
    X = load_dataset(name)[0]
    PEERS[peer](X[:WARMUP_ROWS])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    layers = PEERS[peer](X)
    print(json.dumps([time.perf_counter() - start_time, time.process_time() - start_cpu_time]))
    np.save(output_path, np.array(layers))


def sample_rows(X, row_count):
    """Return random rows. Beyond the number available they repeat, with noise."""
    random = np.random.default_rng(0)
    sample = X[np.resize(random.permutation(len(X)), row_count)]
    for block in np.array_split(sample[len(X) :], 100):
        scale = JITTER * np.linalg.norm(block, axis=1, keepdims=True) / X.shape[1] ** 0.5
        block[:] = block + scale * random.standard_normal(block.shape, np.float32)
    return sample


def write_input(name, row_count, path):
    """Write `row_count` rows as Parquet or, if that is "all", every row with its label and text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    X, labels = load_dataset(name)
    if row_count == "all":
        columns = {"label": labels, "text": load_texts(name)[0]}
    else:
        X, columns = sample_rows(X, int(row_count)), {"id": np.arange(int(row_count))}
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    pq.write_table(pa.table(columns | {"vector": vectors}), path)


def run_process(*arguments, python=sys.executable):
    """Return a Python module's standard output, seconds, CPU seconds and peak resident GB."""
    command, start_time = [python, "-m", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=get_peer_environment()) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    seconds = time.perf_counter() - start_time
    return output, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def run_embed(directory, *options):
    paths = directory / "input.parquet", "--output", directory / "output.parquet"
    return run_process("gpuclust", "embed", *paths, "--overwrite", "--quiet", *options)[1:]


def format_usage(name, seconds, cpu_seconds, peak_gb):
    return f"  {name:<28}{seconds:7.1f} s {cpu_seconds:7.1f} CPU s {peak_gb:5.2f} GB"


def format_agreement(labels, layers):
    """Return the best layers' scores. For ARI, noise is one cluster or singletons, if higher."""
    from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

    singletons = [np.where(layer < 0, -1 - np.arange(len(layer)), layer) for layer in layers]
    ami = max(adjusted_mutual_info_score(labels, layer) for layer in layers)
    ari = max(adjusted_rand_score(labels, layer) for layer in [*layers, *singletons])
    return f"  best AMI {ami:.3f}  best ARI {ari:.3f}"


def compare_peers(directory, name, peers, peer_python):
    import pyarrow.parquet as pq

    run_process("bench.embed", "write_input", name, "all", directory / "input.parquet")
    run_embed(directory)
    usage = run_embed(directory)
    options = "--text-column", "text", "--plot", directory / "output.png"
    usage_with_plot = run_embed(directory, *options)
    table = pq.read_table(directory / "output.parquet")
    labels, layers = table["label"].to_numpy(), [table[f"cluster_{i}"].to_numpy() for i in range(4)]
    print(f"{name}, {len(labels):,} rows")
    print(format_usage("gpuclust", *usage) + format_agreement(labels, layers))
    print(format_usage("with keywords and plot", *usage_with_plot), flush=True)
    for peer in peers:
        arguments = "run_peer", peer, name, directory / "layers.npy"
        output, _, _, peak_gb = run_process("bench.embed", *arguments, python=peer_python)
        seconds, cpu_seconds = json.loads(output.splitlines()[-1])
        agreement = format_agreement(labels, np.load(directory / "layers.npy"))
        print(format_usage(peer, seconds, cpu_seconds, peak_gb) + agreement, flush=True)
        if peer == "evoc":
            print(f"  ratio {seconds / usage[0]:.2f} (target {SPEED_TARGET})", end="; ")
            print(f"with keywords and plot {seconds / usage_with_plot[0]:.2f}")


def measure_scaling(directory, name, row_counts):
    print(f"{name} (targets: {GROWTH_TARGET}x for 10x the rows; {MEMORY_TARGET_GB} GB)")
    times = []
    for row_count in row_counts:
        run_process("bench.embed", "write_input", name, row_count, directory / "input.parquet")
        if not times:
            run_embed(directory)
        times.append((usage := run_embed(directory))[0])
        growth = f"  {times[-1] / times[0]:.1f}x"
        print(format_usage(f"{row_count:,} rows", *usage) + growth, flush=True)


def main():
    child_tasks = {"run_peer": run_peer, "write_input": write_input}
    if sys.argv[1:] and sys.argv[1] in child_tasks:
        child_tasks[sys.argv[1]](*sys.argv[2:])
        return
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=["peers", "scale"])
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.benchmark == "peers":
            for name in options.data or ["texts384", "debian384"]:
                compare_peers(Path(directory), name, options.peers, options.peer_python)
        else:
            for name in options.data or ["texts384", "fashion-shifted384"]:
                measure_scaling(Path(directory), name, options.rows)


if __name__ == "__main__":
    main()
