"""An ordinary scanpy program, to run with and without `python -m gpuclust run --report`.

python -m bench.drop_in_scanpy fashion50 [ROWS]  neighbors, leiden and umap on 70,000 x 50
python -m bench.drop_in_scanpy COUNTS.npz        the standard sequence on counts with types `y`

The times exclude `import scanpy`, and include the imports that the steps trigger.
"""

import contextlib
import sys
import time

import numpy as np
import scanpy as sc
import scipy.sparse
from sklearn.metrics.cluster import contingency_matrix

from bench.data import load_dataset
from bench.quality import score_embedding

SECONDS, CPU_SECONDS = {}, {}


@contextlib.contextmanager
def time_step(step):
    start, cpu_start = time.perf_counter(), time.process_time()
    yield
    SECONDS[step] = round(time.perf_counter() - start, 2)
    CPU_SECONDS[step] = round(time.process_time() - cpu_start, 2)


def cluster_and_embed(adata):
    with time_step("neighbors"):
        sc.pp.neighbors(adata)
    with time_step("leiden"):
        # The settings that scanpy recommends. Its default, leidenalg, is several times slower.
        sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    with time_step("umap"):
        sc.tl.umap(adata)


def print_times():
    for clock, steps in ("Seconds", SECONDS), ("CPU seconds", CPU_SECONDS):
        print(f"{clock}: {steps}, in all {sum(steps.values()):.2f}")


def score_results(adata, labels):
    """Score the embedding, and the fraction of rows that have their cluster's majority label."""
    counts = contingency_matrix(labels, adata.obs["leiden"].cat.codes)
    return score_embedding(adata.obsm["X_pca"], labels, adata.obsm["X_umap"]) | {
        "leiden_purity": float(counts.max(axis=0).sum() / counts.sum()),
        "modularity": float(adata.uns["leiden"]["modularity"]),
        "clusters": counts.shape[1],
    }


def load_coordinates(name, rows=None):
    X, labels = load_dataset(name, rows and int(rows))
    return sc.AnnData(np.array(X), obsm={"X_pca": np.array(X)}), labels


def reduce_counts(path):
    adata = sc.AnnData(scipy.sparse.load_npz(path).tocsr().astype(np.float32))
    sc.pp.filter_genes(adata, min_cells=3)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    with time_step("pca"):
        sc.pp.pca(adata)
    return adata, np.load(path)["y"]


if __name__ == "__main__":
    source = sys.argv[1]
    is_counts = source.endswith(".npz")
    adata, labels = reduce_counts(source) if is_counts else load_coordinates(*sys.argv[1:])
    cluster_and_embed(adata)
    print_times()
    quality = score_results(adata[labels >= 0], labels[labels >= 0])
    print({score: round(value, 4) for score, value in quality.items()})
