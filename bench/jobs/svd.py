"""TruncatedSVD and IncrementalPCA, to 50 components."""

import importlib
from functools import partial

from bench.jobs import Job
from bench.jobs.pca import compute_variance_ratio


def _compute_scores(package, name, X, _peer=None):
    return getattr(importlib.import_module(f"{package}.decomposition"), name)(50).fit_transform(X)


def _make_job(label, name, rows):
    run, run_peer = (partial(_compute_scores, package, name) for package in ("gpuclust", "sklearn"))
    peers = {"scikit-learn": run_peer}
    return Job(f"{label}-fashion784", "fashion784", run, peers, compute_variance_ratio, 1, rows)


JOBS = [
    _make_job("truncated-svd", "TruncatedSVD", None),
    _make_job("incremental-pca", "IncrementalPCA", 20_000),
]
