"""Times each estimator's fit on the GPU and on the CPU: python -m bench.gpu_estimators.

The input is the smallest that `device="auto"` sends to the GPU, where the speedup is lowest. For
estimators that "auto" never sends there, it has a fixed size.
"""

import argparse
import functools
import json
import warnings
from pathlib import Path

import numpy as np

from bench.data import IMAGE_SETS, load_dataset
from bench.gpu_workers import Workers, time_best_call, time_call
from gpuclust._arrays import Cost
from gpuclust._arrays.devices import GPU_THRESHOLDS
from tests.support.estimator_registry import CLASSES, NAMES, REGISTRY

WORKER_COUNT = 16
COMPILE_TIMEOUT, RUN_TIMEOUT = 150, 30
N_FEATURES = 50
#: Rows for the cost classes that "auto" keeps on the CPU.
FIXED_ROW_COUNTS = {Cost.LINEAR: 100_000, Cost.SEQUENTIAL: 2_000}
#: Settings that differ from the defaults, where those do not suit the data or take minutes.
SETTINGS = {
    "DBSCAN": {"eps": 3.0},
    "GaussianMixture": {"n_components": 8, "max_iter": 20},
    "GeneticKMeans": {"population_size": 6, "max_generations": 5},
    "KernelKMeans": {"n_init": 1},
    "MDS": {"max_iter": 30},
    "MultipleImputer": {"n_imputations": 2},
    "PCA": {"n_components": 50},
    "TruncatedSVD": {"n_components": 10},
}
#: Grid methods are designed for few columns, and PCA for many.
N_FEATURES_BY_NAME = {"CLIQUE": 4, "STING": 2, "PCA": 784}


def make_estimator(name, device):
    estimator = CLASSES[name](**SETTINGS.get(name, {}), device=device)
    return estimator.set_params(**dict.fromkeys({"random_state"} & set(estimator.get_params()), 0))


def choose_row_count(name, n_features):
    estimator = make_estimator(name, "auto")
    if np.isinf(GPU_THRESHOLDS[estimator._cost].min_work):
        return FIXED_ROW_COUNTS[estimator._cost]
    row_count = 1000
    while estimator._select_device_name(np.broadcast_to(0.0, (row_count, n_features))) == "cpu":
        row_count += row_count // 20
    return row_count


@functools.cache
def make_input(name, images):
    """Return real rows, scaled to about 1, repeated with noise if there are too few."""
    n_features = N_FEATURES_BY_NAME.get(name, N_FEATURES)
    row_count = choose_row_count(name, n_features)
    X = load_dataset(f"{images}784" if n_features == 784 else f"{images}-shifted50", row_count)[0][
        :, :n_features
    ]
    X = X / X.std()
    if len(X) < row_count:
        X = np.resize(X, (row_count, n_features))
        X += np.random.default_rng(0).standard_normal(X.shape, np.float32) / 20
    return REGISTRY[name].prepare(X).astype(np.float32)


def run_estimator(name, device, X):
    """Fit, and also transform or search where the fit alone does little."""
    estimator = make_estimator(name, device)
    with warnings.catch_warnings(action="ignore"):
        if name == "NearestNeighbors":
            return estimator.fit(X).kneighbors()
        is_transformer = hasattr(estimator, "transform") and not hasattr(estimator, "predict")
        return estimator.fit_transform(X) if is_transformer else estimator.fit(X)


def compile_estimators(task):
    images, *names = task
    results = {}
    for name in names:
        try:
            for device in "cuda", "cpu":
                run_estimator(name, device, make_input(name, images))
        except Exception as error:  # time on a GPU is scarce, so the others still run
            results[name] = {"error": repr(error)}
            print(name, results[name], flush=True)
            FAILED.add(name)
    return results


def time_estimators(task):
    images, *names = task
    results = {}
    for name in (name for name in names if name not in FAILED):
        X = make_input(name, images)
        gpu, cpu = (
            time_best_call(run_estimator, name, device, X, max_runs=2, max_seconds=0.2)[0]
            for device in ("cuda", "cpu")
        )
        results[name] = {"shape": X.shape, "gpu": gpu, "cpu": cpu, "ratio": gpu / cpu}
        cost = CLASSES[name]._cost.name.lower()
        print(f"{name} ({cost}) {X.shape}: {gpu:.3f} s / {cpu:.3f} s = {gpu / cpu:.2f}", flush=True)
    return results


#: The estimators that raised an error in this process.
FAILED = set()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="the estimators (default: all)")
    parser.add_argument("--images", choices=IMAGE_SETS, default=IMAGE_SETS[0])
    parser.add_argument("--json", type=Path, default=Path("gpu-estimators.json"))
    options = parser.parse_args()
    load_dataset(f"{options.images}-shifted50", 1)
    worker_count = min(WORKER_COUNT, len(options.names))
    tasks = [(options.images, *options.names[i::worker_count]) for i in range(worker_count)]
    with Workers(tasks) as workers:
        seconds = time_call(workers.run_in_parallel, compile_estimators, COMPILE_TIMEOUT)[0]
        print(f"Compiled in {seconds:.0f} s", flush=True)
        workers.run_in_sequence(time_estimators, RUN_TIMEOUT)
    results = {name: value for task in tasks for name, value in workers.results[task].items()}
    options.json.write_text(json.dumps(results, indent=1))
    return "error" in results or any("error" in result for result in results.values())


if __name__ == "__main__":
    raise SystemExit(main())
