"""Times a 6,000-row UMAP in a new process, with a cold and then a warm compile cache."""

import subprocess
import sys
import tempfile
import time

from bench.data import load_dataset

PROGRAMS = {
    "umap-learn": "import umap; umap.UMAP(compatibility_layout=False).fit_transform(X)",
    "gpuclust": "import gpuclust; gpuclust.UMAP(random_state=0).fit_transform(X)",
}
TARGETS = {"startup-cold": 10, "startup-warm": 5}


def time_cold_and_warm(name, environment):
    load_dataset("fashion50")
    program = f"from bench.data import load; X = load('fashion50', 6000)[0]; {PROGRAMS[name]}"
    with tempfile.TemporaryDirectory() as cache:
        caches = {"NUMBA_CACHE_DIR": cache, "GPUCLUST_CACHE_DIR": cache}
        for _ in TARGETS:
            start = time.perf_counter()
            command = [sys.executable, "-W", "ignore", "-c", program]
            subprocess.run(command, env=environment | caches, check=True)
            yield {"seconds": time.perf_counter() - start}
