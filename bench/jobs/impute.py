"""Imputation of 10% of the values, masked at random."""

import functools
import importlib
from functools import partial

import numpy as np

from bench.jobs import Job


@functools.cache
def _get_missing_mask(shape):
    return np.random.default_rng(0).random(shape, np.float32) < 0.1


def _run_imputer(module, name, options, X, _peer=None):
    model = getattr(importlib.import_module(module), name)(**options)
    return model.fit_transform(np.where(_get_missing_mask(X.shape), np.nan, X))


def _run_iterative_imputer(X):
    importlib.import_module("sklearn.experimental.enable_iterative_imputer")
    return _run_imputer("sklearn.impute", "IterativeImputer", {}, X)


def evaluate_imputation(X, _labels, imputed):
    missing_mask = _get_missing_mask(X.shape)
    errors, deviations = (imputed - X)[missing_mask], (X - X.mean(axis=0))[missing_mask]
    return {"variance recovered": float(1 - (errors**2).sum() / (deviations**2).sum())}


def evaluate_mask(X, _labels, mask):
    return {"agreement": float((mask == _get_missing_mask(X.shape)).mean())}


def _make_job(
    label, name, target, rows, *, peer=None, quality=evaluate_imputation, repeats=3, **options
):
    run, run_peer = (
        partial(_run_imputer, f"{package}.impute", name, options)
        for package in ("gpuclust", "sklearn")
    )
    peers = {"scikit-learn": peer or run_peer}
    return Job(
        f"{label}-fashion50",
        "fashion50",
        run,
        peers,
        quality,
        target,
        rows,
        repeats,
        warm_up_rows=500,
    )


JOBS = [
    _make_job("impute-knn", "KNNImputer", 5, 50_000, repeats=1),
    _make_job("impute-mean", "SimpleImputer", 1, None),
    _make_job("impute-median", "SimpleImputer", 1, None, strategy="median"),
    _make_job("impute-indicator", "MissingIndicator", 1, None, quality=evaluate_mask),
    _make_job("impute-em", "EMImputer", 1, 5_000, peer=_run_iterative_imputer, repeats=1),
]
