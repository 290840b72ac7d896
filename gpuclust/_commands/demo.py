"""Embeds scikit-learn's digits, clusters the embedding, and scores and plots both."""

import importlib.util
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from gpuclust.cluster import HDBSCAN
from gpuclust.manifold import UMAP
from gpuclust.metrics import adjusted_rand_score, neighbor_recall, normalized_mutual_info_score
from gpuclust.neighbors import knn_graph

_N_NEIGHBORS = 15
_MIN_CLUSTER_SIZE = 50


def _save_figure(
    embedding: np.ndarray, panels: dict[str, tuple[str, np.ndarray, dict[str, float]]], out: Path
) -> None:
    from matplotlib.figure import Figure

    from gpuclust import plot

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = figure.subplots(1, 2)
    for ax, (name, (title, labels, scores)) in zip(axes, panels.items(), strict=True):
        plot.scatter(embedding, labels, ax=ax, title=title, scores=scores, legend=name)
    figure.savefig(out, dpi=100, format="png", bbox_inches="tight")


def run_command(out: Path) -> int:
    """Print the time, device and quality of an embedding and its clusters, and write a PNG."""
    if importlib.util.find_spec("matplotlib") is None:
        raise SystemExit("The demo requires matplotlib: install gpuclust with its plot extra.")
    if not out.parent.is_dir() or out.is_dir():
        raise SystemExit(f"Cannot write {out}: it must be a file in an existing directory.")
    X, digits = load_digits(return_X_y=True)
    X, model = X.astype(np.float32), UMAP(random_state=0)
    for note in ("first fit, including compilation", "second fit"):
        start = time.perf_counter()
        embedding = model.fit_transform(X)
        seconds = time.perf_counter() - start
        print(f"UMAP of {len(X):,} digits on {model.device_}: {seconds:.2f} s ({note})")
    recall = neighbor_recall(X, embedding, n_neighbors=_N_NEIGHBORS)
    purity = (digits[knn_graph(embedding, _N_NEIGHBORS)[1]] == digits[:, None]).mean()
    print(f"{_N_NEIGHBORS}-neighbor recall {recall:.3f}, label purity {purity:.3f}")
    clusters = HDBSCAN(min_cluster_size=_MIN_CLUSTER_SIZE).fit_predict(embedding)
    ari = adjusted_rand_score(digits, clusters)
    nmi = normalized_mutual_info_score(digits, clusters)
    summary = f"HDBSCAN finds {clusters.max() + 1} clusters in the embedding"
    print(f"{summary}, and {(clusters < 0).sum()} noise rows: ARI {ari:.3f}, NMI {nmi:.3f}")
    title = f"UMAP of {len(X):,} handwritten digits"
    panels = {
        "Digit": (title, digits, {"neighbor recall": recall, "label purity": purity}),
        "Cluster": (summary, clusters, {"ARI": ari, "NMI": nmi}),
    }
    _save_figure(embedding, panels, out)
    print(f"Wrote {out}")
    return 0
