"""Times the GPU's headline jobs, transfers included: python -m bench.gpu_headlines [PATTERN ...].

Each job of each library has a process. All compile at once, and are then timed one at a time.
"""

import argparse
import fnmatch
import functools
import json
import sys
from pathlib import Path
from typing import NamedTuple

import gpuclust
from bench.data import IMAGE_SETS, load_dataset
from bench.gpu_jobs import HEADLINES, Headline
from bench.gpu_profile import time_functions, time_kernels
from bench.gpu_workers import Workers, time_best_call, time_call

LIBRARIES = "gpuclust", "flashlib", "torchdr"
COMPILE_TIMEOUT, RUN_TIMEOUT = 150, 40
KERNELS_SHOWN = 6
# All-pairs peers take many seconds at full size, and fewer rows also trigger their compilation.
PEER_WARM_UP_ROWS = 100_000


class Task(NamedTuple):
    job_index: int
    library: str
    image_sets: tuple[str, ...]

    @property
    def job(self) -> Headline:
        return HEADLINES[self.job_index]

    def __repr__(self):
        return f"{self.job.name} ({self.library})"

    def run_job(self, X):
        return self.job.peers.get(self.library, self.job.run)(X, self.job.steps)

    @functools.cache  # noqa: B019 (a process has one task)
    def load_data(self, images):
        return load_dataset(images + self.job.data, self.job.shape[0])


#: This process's last output for each image set.
_outputs = {}


def release_gpu_memory():
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def compile_task(task):
    gpuclust.set_config(device="cuda")
    X = task.load_data(task.image_sets[0])[0]
    seconds = time_call(task.run_job, X if task.library == "gpuclust" else X[:PEER_WARM_UP_ROWS])[0]
    release_gpu_memory()
    return {"first_seconds": seconds}


def time_task(task):
    durations = {}
    for images in task.image_sets:
        durations[images], _outputs[images] = time_best_call(
            task.run_job, task.load_data(images)[0]
        )
    result = {"seconds": durations}
    print(task, durations, flush=True)
    if task.library == "gpuclust":
        result["kernels"] = time_kernels(
            lambda: task.run_job(task.load_data(task.image_sets[0])[0])
        )
        print("   ", *list(result["kernels"].items())[:KERNELS_SHOWN], flush=True)
    release_gpu_memory()
    return result


def profile_task(task):
    if task.library != "gpuclust":
        return {}
    lines = time_functions(lambda: task.run_job(task.load_data(task.image_sets[0])[0]))
    release_gpu_memory()
    return {"functions": lines}


def evaluate_task(task):
    quality = {
        images: task.job.evaluate(*task.load_data(images), output)
        for images, output in _outputs.items()
    }
    print(task, quality, flush=True)
    release_gpu_memory()
    return {"quality": quality}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="job names, with wildcards")
    add("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    add("--images", nargs="+", choices=IMAGE_SETS, default=IMAGE_SETS)
    add("--profile", action="store_true", help="also time gpuclust's Python functions")
    add("--no-quality", action="store_true", help="do not evaluate the results")
    add("--json", type=Path, default=Path("gpu-headlines.json"), help="the output file")
    return parser.parse_args()


def main():
    options = parse_options()
    tasks = [
        Task(index, library, tuple(options.images))
        for library in options.libraries
        for index, job in enumerate(HEADLINES)
        if library in ("gpuclust", *job.peers)
        and any(fnmatch.fnmatch(job.name, pattern) for pattern in options.patterns)
    ]
    for name in {images + task.job.data for task in tasks for images in options.images}:
        load_dataset(name, 1)
    with Workers(tasks) as workers:
        phases = [
            (workers.run_in_parallel, compile_task, COMPILE_TIMEOUT),
            (workers.run_in_sequence, time_task, RUN_TIMEOUT),
            *[(workers.run_in_sequence, profile_task, RUN_TIMEOUT)] * options.profile,
            *[(workers.run_in_parallel, evaluate_task, RUN_TIMEOUT)] * (not options.no_quality),
        ]
        for run_phase, function, timeout in phases:
            seconds = time_call(run_phase, function, timeout)[0]
            print(f"{function.__name__}: {seconds:.0f} s", flush=True)
            results = {repr(task): result for task, result in workers.results.items()}
            options.json.write_text(json.dumps(results, indent=1))
    return any("error" in workers.results[task] for task in tasks if task.library == "gpuclust")


if __name__ == "__main__":
    raise SystemExit(main())
