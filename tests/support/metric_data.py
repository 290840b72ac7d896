"""Valid input for each metric."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cityblock

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(90) % 3
NUMBERS = RANDOM.random((90, 6)).round(1) * 0.5 + np.repeat(np.eye(3), 2, axis=1)[GROUPS]
DATA_FRAME = pd.DataFrame(
    {
        "kind": np.array(["a", "b", "c"])[GROUPS],
        "mass": np.where(RANDOM.random(90) < 0.1, np.nan, RANDOM.random(90) + GROUPS),
        "length": RANDOM.random(90),
    }
)
SERIES = [np.sin(np.linspace(0, 3 + 4 * group, 20 + row // 3)) for row, group in enumerate(GROUPS)]
INPUTS = {"gower": DATA_FRAME, "dtw": SERIES, "mahalanobis": NUMBERS[:, ::2], cityblock: NUMBERS}
# Covers each search path: with a prefilter, and brute force on tiles and on full rows.
IN_CI = ("mahalanobis", "jaccard", "kernel", "hamming", "gower", "dtw", "kl", cityblock)


def get_metric_data(metric):
    if metric in ("jaccard", "dice"):
        return NUMBERS > 0.3
    return NUMBERS[:, :2] if metric == "haversine" else INPUTS.get(metric, NUMBERS)
