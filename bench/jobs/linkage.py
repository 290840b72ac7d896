"""Complete dendrograms."""

from functools import partial

import numpy as np

from bench.jobs import Job


def run_gpuclust(linkage, X, _peer):
    from gpuclust.cluster import AgglomerativeClustering

    return AgglomerativeClustering(linkage=linkage).fit(X).linkage_matrix_


def run_fastcluster(linkage, X):
    import fastcluster

    return fastcluster.linkage(X, linkage)


def compute_checksums(_X, _labels, matrix):
    """Return checksums that are equal for equal trees."""
    return {"sum of heights": matrix[:, 2].sum(), "sum of log sizes": np.log(matrix[:, 3]).sum()}


def _make_job(linkage, target):
    peers = {"fastcluster": partial(run_fastcluster, linkage)}
    options = {"rows": 20_000, "repeats": 1, "warm_up_rows": 2_000}
    name = f"linkage-{linkage}"
    return Job(
        name,
        "fashion50",
        partial(run_gpuclust, linkage),
        peers,
        compute_checksums,
        target,
        **options,
    )


JOBS = [
    _make_job("ward", 5),
    _make_job("average", 3),
    _make_job("complete", 3),
    _make_job("centroid", 1),
]
