"""The headline jobs in peer libraries, timed from host input to host output."""

import numpy as np


def _to_tensor(X):
    import torch

    return torch.as_tensor(X, device="cuda")


def get_cluster_count(X):
    return min(1000, len(X) // 10)


def draw_initial_centers(X):
    return X[np.random.default_rng(0).choice(len(X), get_cluster_count(X), replace=False)]


def normalize_rows(X):
    return X / (X * X).sum(1)[:, None] ** 0.5


def run_flashlib_kmeans(X, steps):
    from flashlib import flash_kmeans

    init = _to_tensor(draw_initial_centers(X))
    labels, centers, _ = flash_kmeans(
        _to_tensor(X), len(init), max_iters=steps, init_centroids=init
    )
    return labels.cpu().numpy(), centers.cpu().numpy()


def run_flashlib_knn(X, _steps):
    from flashlib import flash_knn

    points = _to_tensor(X)
    return tuple(part.cpu().numpy()[:, 1:] for part in flash_knn(points, points, 16))


def run_flashlib_umap(X, steps):
    from flashlib import flash_umap

    return flash_umap(_to_tensor(X), n_epochs=steps).cpu().numpy()


def run_flashlib_cosine_umap(X, steps):
    return run_flashlib_umap(normalize_rows(_to_tensor(X)), steps)


def run_flashlib_tsne(X, steps):
    from flashlib import flash_tsne

    return flash_tsne(_to_tensor(X), n_iter=steps).cpu().numpy()


# Without faiss, TorchDR finds neighbors in a dense matrix, which suits only the smaller jobs.
def run_torchdr_umap(X, _steps):
    from torchdr import UMAP

    return UMAP(n_neighbors=15, device="cuda", backend=None).fit_transform(X)


def run_torchdr_tsne(X, steps):
    from torchdr import TSNE

    return TSNE(max_iter=steps, device="cuda", backend=None).fit_transform(X)
