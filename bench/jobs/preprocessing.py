"""Scalers and transforms, fitted and applied."""

import importlib
from functools import partial

import numpy as np
from scipy.stats import skew

from bench.jobs import Job


def _fit_transform(package, name, X, _peer=None):
    return getattr(importlib.import_module(f"{package}.preprocessing"), name)().fit_transform(X)


def compute_moments(_X, _labels, result):
    sample = result[:20_000].astype(np.float64)
    return {"deviation": float(sample.std()), "skew": float(abs(skew(sample)).mean())}


def _make_job(label, name, data, target=1, **options):
    run, run_peer = (partial(_fit_transform, package, name) for package in ("gpuclust", "sklearn"))
    peers = {"scikit-learn": run_peer}
    return Job(f"{label}-{data}", data, run, peers, compute_moments, target, **options)


JOBS = [
    _make_job("scale-standard", "StandardScaler", "fashion784"),
    _make_job("scale-minmax", "MinMaxScaler", "fashion784"),
    _make_job("scale-robust", "RobustScaler", "fashion784"),
    _make_job("scale-rows", "Normalizer", "fashion784"),
    _make_job("scale-quantile", "QuantileTransformer", "fashion50"),
    _make_job("power", "PowerTransformer", "fashion50", 5, rows=50_000),
]
