"""Exact and approximate 15-neighbor graphs."""

from functools import partial

from bench.data import IMAGE_SETS, TEXT_SETS
from bench.jobs import Job
from bench.quality import K, score_graph


def run_exact(X, _peer):
    from gpuclust import knn_graph

    return knn_graph(X, K, method="exact")[1]


def run_approximate(X, peer, metric):
    from gpuclust import knn_graph

    target = peer.get("recall", 0.9)
    return knn_graph(X, K, metric=metric, target_recall=target, random_state=0)[1]


def run_sklearnex(X):
    from sklearnex.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=K).fit(X).kneighbors()[1]


def run_torch_brute_force(X):
    import torch

    points = torch.as_tensor(X, device="cuda")
    blocks = points.split(2**30 // len(X))
    indices = [torch.cdist(block, points).topk(K + 1, largest=False).indices for block in blocks]
    return torch.cat(indices)[:, 1:].cpu().numpy()


def run_pynndescent(X, metric):
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=K + 1, metric=metric).neighbor_graph[0][:, 1:]


def make_exact_job(data):
    return Job(
        f"knn-exact-{data}",
        data,
        run_exact,
        {"sklearnex": run_sklearnex},
        partial(score_graph, metric="euclidean"),
        4,
        gpu_peers={"torch": run_torch_brute_force},
        headline="Exact 15-NN, 70,000 × 50",
    )


def make_approximate_job(data, metric, shape, rows=None):
    run, quality = partial(run_approximate, metric=metric), partial(score_graph, metric=metric)
    peers = {"pynndescent": partial(run_pynndescent, metric=metric)}
    headline = f"Approximate 15-NN, {shape}"
    return Job(f"knn-{data}", data, run, peers, quality, 3, rows, headline=headline)


JOBS = [
    *(make_exact_job(f"{images}50") for images in IMAGE_SETS),
    *(make_approximate_job(f"{images}784", "euclidean", "70,000 × 784") for images in IMAGE_SETS),
    *(make_approximate_job(data, "cosine", "100,000 × 384, cosine", 100_000) for data in TEXT_SETS),
]
