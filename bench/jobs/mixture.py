"""Twenty iterations of EM for twenty Gaussians with full covariances, from k-means."""

import importlib
from functools import partial

from bench.jobs import Job


def _fit_mixture(module, X, _peer=None):
    mixture = importlib.import_module(module).GaussianMixture
    return mixture(20, max_iter=20, tol=0, random_state=0).fit(X)


def compute_likelihood(X, _labels, model):
    return {"log-likelihood": float(model.score(X))}


RUN_GPUCLUST, PEERS = (
    partial(_fit_mixture, "gpuclust.mixture"),
    {"scikit-learn": partial(_fit_mixture, "sklearn.mixture")},
)
JOBS = [
    Job("mixture-fashion50", "fashion50", RUN_GPUCLUST, PEERS, compute_likelihood, 5, repeats=1)
]
