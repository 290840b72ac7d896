"""Translates umap-learn's `init`, for both the estimator and `simplicial_set_embedding`."""

from typing import Any

import numpy as np


def translate_init(init: Any) -> Any:
    """Return gpuclust's `init`. umap-learn scales each column of an array to the range 0 to 10."""
    if isinstance(init, str):
        return "auto" if init == "recursive" else init
    init = np.asarray(init, np.float64)
    with np.errstate(invalid="ignore"):
        span = np.ptp(init, axis=0)
        return (10 * (init - init.min(axis=0)) / np.where(span, span, 1)).astype(np.float32)
