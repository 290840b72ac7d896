"""Times one feature and its peers."""

import contextlib
import inspect
import math
import pkgutil
import signal
import time
import tracemalloc
from functools import partial

from numba.core import event

from bench.suite import cases as inputs
from bench.suite.interfaces import INTERFACES

#: By the number of completed runs, the total time at which timing stops. A first run may be slow
#: because of page faults, so only long calls run once.
TIME_BUDGETS = {0: math.inf, 1: 1.5, 2: 0.1, 3: 0.05, 4: 0.03, 5: 0.01, 6: 0.01, 7: 0}
TIMEOUT_SECONDS = 60
_POLL_SECONDS, _MAX_POLLS = 0.01, 50


def _raise_timeout(*_):
    raise TimeoutError(f"over {TIMEOUT_SECONDS} s")


@contextlib.contextmanager
def _enforce_timeout():
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, TIMEOUT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _wait_until_idle():
    """Wait until worker threads, which spin for a while after BLAS or OpenMP calls, are idle."""
    for _ in range(_MAX_POLLS):
        start = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - start < _POLL_SECONDS / 4:
            return


def time_best_run(run, clock, min_runs):
    """Return the best time and the result. Runs that compile or load kernels are warm-ups."""
    times, warm_ups = [], 0
    while len(times) < min_runs or sum(times) < TIME_BUDGETS[len(times)]:
        result = None
        with _enforce_timeout(), event.install_recorder("numba:compiler_lock") as compiled:
            start = clock()
            result = run()
            seconds = clock() - start
        if compiled.buffer and warm_ups < 2:
            warm_ups += 1
        else:
            times.append(seconds)
    return min(times), result


def trace_peak_bytes(run):
    """Return NumPy's peak allocation during `run()`. Kernels allocate nothing themselves."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _time_calls(feature, target, case, sample, clock, *, trace_memory=False):
    """Return the outcome of each call that `target`, a callable or its import path, supports."""
    interface, outcomes = INTERFACES[feature.interface], {}
    _wait_until_idle()

    def time_call(call, run):
        try:
            # The first case also includes import time.
            min_runs = max(interface.min_runs, 1 + (case == "small"))
            seconds, result = time_best_run(run, clock, min_runs)
            outcomes[call] = {"seconds": seconds}
            if trace_memory and case in ("usual", "tenfold"):
                outcomes[call]["peak_bytes"] = trace_peak_bytes(run)
        except Exception as error:
            outcomes[call], result = {"error": f"{type(error).__name__}: {error}"[:200]}, None
        return result

    try:
        target = pkgutil.resolve_name(target) if isinstance(target, str) else target
    except ImportError as error:
        return {feature.calls[0]: {"error": f"ImportError: {error}"[:200]}}
    options = feature.options(sample.X) if callable(feature.options) else feature.options
    sample = interface.prepare_input(sample)
    is_estimator = inspect.isclass(target) or feature.interface == "pipeline"
    if feature.calls == ("call",) or not is_estimator:
        arguments = feature.arguments(sample)
        time_call(feature.calls[0], lambda: interface.fetch_result(target(*arguments, **options)))
        return outcomes
    model = time_call("fit", lambda: target(**options).fit(sample.X))
    for call in feature.calls[1:]:
        if hasattr(model, call):
            method = partial(getattr(model, call), sample.queries)
            time_call(call, lambda method=method: interface.fetch_result(method()))
    return outcomes


def _time_peers(feature, samples, clock):
    """Time every peer on the first two sizes, and the fastest that succeeds on the other cases."""
    order, results = list(feature.peers), {}
    for case, sample in samples.items():
        results[case] = outcomes = {}
        for name in order:
            outcomes[name] = _time_calls(feature, feature.peers[name], case, sample, clock)
            succeeded = {
                call for calls in outcomes.values() for call in calls if "seconds" in calls[call]
            }
            if case not in ("small", "usual") and succeeded >= set(feature.calls):
                break
        if case == "usual":
            order.sort(key=lambda name: sum(o.get("seconds", 1e9) for o in outcomes[name].values()))
    return results


def _find_fastest_peer(peers, call):
    tried = {name: outcomes[call] for name, outcomes in peers.items() if call in outcomes}
    timed = {name: outcome["seconds"] for name, outcome in tried.items() if "seconds" in outcome}
    name = min(timed, key=timed.get, default=None)
    errors = {name: outcome["error"] for name, outcome in tried.items() if "error" in outcome}
    return {"peer": name, "peer_seconds": timed.get(name), "peers": timed, "peer_errors": errors}


def time_feature(feature, cases, clock):
    """Return a record for each call and case."""
    interface = INTERFACES[feature.interface]
    row_counts = {case: inputs.get_row_count(case, feature.rows, feature.order) for case in cases}
    samples = {case: inputs.make_sample(case, row_counts[case], feature.prepare) for case in cases}
    with interface.context():
        with interface.gpuclust_context():
            gpuclust = {
                case: _time_calls(
                    feature, feature.implementation, case, sample, clock, trace_memory=True
                )
                for case, sample in samples.items()
            }
        peers = _time_peers(feature, samples, clock)
    return [
        {"feature": feature.name, "call": call, "case": case, "interface": feature.interface}
        | {"rows": row_counts[case], "columns": samples[case].X.shape[1], "order": feature.order}
        | {"is_quadratic": feature.is_quadratic}
        | {"seconds": None, **gpuclust[case][call], **_find_fastest_peer(peers[case], call)}
        for call in feature.calls
        for case in cases
        if call in gpuclust[case] and (case, call) != ("one-query", "fit")
    ]
