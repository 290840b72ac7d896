"""Runs GPU benchmarks with a process each: compilation in parallel, timing one at a time."""

import contextlib
import multiprocessing
import time
import traceback


class Workers(contextlib.AbstractContextManager):
    """A process for each task. A task that fails or times out is skipped in later phases."""

    def __init__(self, tasks):
        context = multiprocessing.get_context("spawn")
        self._pools = {task: context.Pool(1) for task in tasks}
        self.results = {task: {} for task in tasks}

    def __exit__(self, *_exception):
        for pool in self._pools.values():
            pool.terminate()

    def run_in_parallel(self, function, timeout):
        """Merge the dictionary `function(task)` into each task's results."""
        deadline = time.monotonic() + timeout
        pending = {task: pool.apply_async(function, (task,)) for task, pool in self._pools.items()}
        for task, result in pending.items():
            self._collect_result(task, result, max(0, deadline - time.monotonic()))

    def run_in_sequence(self, function, timeout):
        """As `run_in_parallel`, while the other processes are idle. `timeout` is for each task."""
        for task, pool in list(self._pools.items()):
            self._collect_result(task, pool.apply_async(function, (task,)), timeout)

    def _collect_result(self, task, result, timeout):
        try:
            self.results[task] |= result.get(timeout)
        except Exception:  # time on a GPU is scarce, so the other tasks still run
            self.results[task]["error"] = traceback.format_exc()
            print(task, self.results[task]["error"], flush=True)
            self._pools.pop(task).terminate()


def time_call(function, *arguments):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def time_best_call(function, *arguments, max_runs=4, max_seconds=1):
    """Return the minimum time of several calls, and the last result."""
    durations = []
    while len(durations) < max_runs and sum(durations) < max_seconds:
        seconds, result = time_call(function, *arguments)
        durations.append(seconds)
    return min(durations), result
