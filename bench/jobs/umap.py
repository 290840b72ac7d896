"""UMAP."""

from functools import partial

import numpy as np

from bench.data import IMAGE_SETS
from bench.jobs import Job
from bench.quality import score_embedding


def run_gpuclust(X, _peer, metric):
    from gpuclust import UMAP

    return UMAP(metric=metric, random_state=0).fit_transform(X)


def run_umap_learn(X, metric):
    from umap import UMAP

    return UMAP(metric=metric, compatibility_layout=False).fit_transform(X)


def run_torchdr(X, metric):
    from torchdr import UMAP

    metric = {"cosine": "angular", "euclidean": "sqeuclidean"}[metric]
    return UMAP(n_neighbors=15, metric=metric, device="cuda").fit_transform(X)


def run_densmap(X, _peer):
    from gpuclust import UMAP

    return UMAP(densmap=True, output_dens=True, random_state=0).fit_transform(X)


def run_umap_learn_densmap(X):
    from umap import UMAP

    return UMAP(densmap=True, output_dens=True, compatibility_layout=False).fit_transform(X)


def evaluate_densmap(X, labels, result):
    embedding, *radii = result
    return score_embedding(X, labels, embedding) | {"density": float(np.corrcoef(radii)[0, 1])}


def make_job(data, target, metric="euclidean", **options):
    return Job(
        f"umap-{data}",
        data,
        partial(run_gpuclust, metric=metric),
        {"umap-learn": partial(run_umap_learn, metric=metric)},
        partial(score_embedding, metric=metric),
        target,
        gpu_peers={"torchdr": partial(run_torchdr, metric=metric)},
        **options,
    )


TEXT_HEADLINE = "UMAP, text, 384 columns, cosine"
JOBS = [
    *(
        job
        for images in IMAGE_SETS
        for job in (
            make_job(f"{images}50", 5, headline="UMAP, 70,000 × 50"),
            make_job(f"{images}784", 4, headline="UMAP, 70,000 × 784"),
            make_job(f"{images}-shifted50", 8, repeats=1, headline="UMAP, 1,050,000 × 50"),
        )
    ),
    make_job("xlmr384", 3, "cosine", repeats=2, headline=TEXT_HEADLINE),
    make_job("texts384", 3, "cosine", rows=200_000, repeats=2, headline=TEXT_HEADLINE),
    make_job("debian384", 3, "cosine", repeats=2, headline=TEXT_HEADLINE),
    Job(
        "densmap-fashion50",
        "fashion50",
        run_densmap,
        {"umap-learn": run_umap_learn_densmap},
        evaluate_densmap,
        2,
        rows=3000,
        repeats=1,
        warm_up_rows=300,
    ),
]
