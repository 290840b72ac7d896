"""Formats timing records, and reports failures, low ratios and poor scaling."""

import math

MIN_RATIO = 1.2
#: The factor by which a cost may outgrow its complexity, for cache effects and logarithms.
GROWTH_TOLERANCE = 2


def get_key(record):
    return record["interface"], record["feature"], record["call"], record["case"]


def get_ratio(record):
    """Return how many times faster gpuclust was, or None if a side has no time."""
    return (
        record["seconds"] and record["peer_seconds"] and record["peer_seconds"] / record["seconds"]
    )


def merge_rounds(previous, record):
    """Merge two rounds' records, keeping the better time of gpuclust and of the peer."""
    if not (previous and previous["seconds"] and record["seconds"]):
        return record
    peer = min(record, previous, key=lambda candidate: candidate["peer_seconds"] or math.inf)
    peer_fields = {name: peer[name] for name in ("peer", "peer_seconds", "peers", "peer_errors")}
    return record | peer_fields | {"seconds": min(record["seconds"], previous["seconds"])}


def _format_record(record):
    if record["seconds"] is None:
        return f"{record['case']} FAILED"
    suffix = f" ×{get_ratio(record):.3g}" if get_ratio(record) else ""
    return f"{record['case']} {1000 * record['seconds']:.3g}{suffix}"


def format_records(label, records, seconds):
    """Format gpuclust's milliseconds and its ratio to the peer, with a line for each call."""
    calls = dict.fromkeys(record["call"] for record in records)
    entries = {
        call: " | ".join(_format_record(r) for r in records if r["call"] == call) for call in calls
    }
    return "\n".join([f"{label} ({seconds:.1f} s)", *(f"  {c}: {entries[c]}" for c in calls)])


def _find_steep_growth(usual, tenfold):
    """Yield the costs that grow faster than the method's order, or time faster than the peer's."""

    def get_growth(cost):
        return tenfold[cost] / usual[cost] if usual.get(cost) and tenfold.get(cost) else 0

    allowed = 10 ** usual["order"]
    time, peer_time, memory = map(get_growth, ("seconds", "peer_seconds", "peak_bytes"))
    if time > GROWTH_TOLERANCE * min(allowed, max(10, peer_time or allowed)):
        yield f"time grows {time:.0f} times, the peer's {peer_time:.0f}"
    if memory > GROWTH_TOLERANCE * (100 if usual["is_quadratic"] else 10):
        yield f"memory grows {memory:.0f} times, to {tenfold['peak_bytes']:.2g} bytes"


def find_problems(records):
    """Yield a line for each failure, low ratio and steep growth."""
    by_key = {get_key(record): record for record in records}
    for name, record in by_key.items():
        if "error" in record:
            yield f"failed: {' '.join(name)}: {record['error']}"
        if record["peer"] is None and record["peer_errors"]:
            yield f"no peer: {' '.join(name)}: {record['peer_errors']}"
        if name[3] == "usual" and (tenfold := by_key.get((*name[:3], "tenfold"))):
            yield from (
                f"steep: {' '.join(name[:3])}: {reason}"
                for reason in _find_steep_growth(record, tenfold)
            )
    for record in sorted(filter(get_ratio, records), key=get_ratio):
        if get_ratio(record) < MIN_RATIO:
            gpuclust_ms, peer_ms = 1000 * record["seconds"], 1000 * record["peer_seconds"]
            times = f"{gpuclust_ms:.3g} ms, {record['peer']} {peer_ms:.3g} ms"
            shape = f"{record['rows']} × {record['columns']}"
            yield f"slow: ×{get_ratio(record):.2f} {' '.join(get_key(record))} ({shape}): {times}"
