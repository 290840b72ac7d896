"""Records where each call ran, its duration, and the reason for a fallback."""

import contextlib
import json
import logging
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path

from gpuclust.accel._ledger import Calls

#: The path of a file to which every process appends its calls, for `run --report`.
CALL_LOG_VARIABLE = "GPUCLUST_ACCEL_CALL_LOG"

_Totals = dict[tuple[str, str, str | None], Calls]
_totals: _Totals = {}
_logged_causes: set[tuple[str, str]] = set()
_lock = threading.Lock()


def _reset_after_fork() -> None:
    global _lock  # noqa: PLW0603  Another thread may have held it at the fork.
    _lock = threading.Lock()
    _totals.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _add_call(totals: _Totals, name: str, ran_in: str, reason: str | None, seconds: float) -> None:
    key = name, ran_in, reason
    row = totals.get(key) or Calls(*key, 0, 0.0)
    totals[key] = Calls(*key, row.times + 1, row.seconds + seconds)


def record_call(name: str, ran_in: str, reason: str | None, seconds: float) -> None:
    """Add one call to this process's totals, and to the log file if there is one."""
    with _lock:
        _add_call(_totals, name, ran_in, reason, seconds)
    if path := os.environ.get(CALL_LOG_VARIABLE):
        # A child process may outlive the report and the log's directory.
        with contextlib.suppress(FileNotFoundError), Path(path).open("a") as file:
            file.write(json.dumps([name, ran_in, reason, seconds]) + "\n")


def log_fallback(name: str, reason: str) -> None:
    """Log the first fallback of each cause as a warning, and later ones at the level `INFO`."""
    # Reasons that differ only in a number, such as a row index, have the same cause.
    cause = name, re.sub(r"-?\b\d[\d.,e+-]*", "", reason)
    with _lock:
        level = logging.INFO if cause in _logged_causes else logging.WARNING
        _logged_causes.add(cause)
    logging.getLogger("gpuclust.accel").log(level, "gpuclust: %s falls back: %s", name, reason)


def read_call_log(path: Path) -> list[Calls]:
    """Return the calls of all the processes that wrote to the log file at `path`."""
    totals: _Totals = {}
    with path.open() as file:
        for line in file:
            _add_call(totals, *json.loads(line))
    return list(totals.values())


def calls(*, clear: bool = False) -> list[Calls]:
    """Return this process's calls in order of first use. With `clear`, also reset them."""
    with _lock:
        rows = list(_totals.values())
        if clear:
            _totals.clear()
    return rows


def report(rows: Iterable[Calls] | None = None) -> str:
    """Return a table of `rows`, by default `calls()`, with the reason for each fallback."""
    rows = calls() if rows is None else list(rows)
    n_accelerated = sum(row.times for row in rows if row.reason is None)
    n_other = sum(row.times for row in rows) - n_accelerated
    summary = f"Calls that ran in gpuclust: {n_accelerated:,}. Calls that fell back: {n_other:,}."
    if not rows:
        return summary
    # Imported here: `gpuclust._base` imports scikit-learn, which `install` must not.
    from gpuclust._base.text_formatting import format_table

    lines = [(*row[:2], f"{row.times:,}", f"{row.seconds:.3f}", row.reason or "") for row in rows]
    header = "Call", "Ran in", "Times", "Seconds", "Reason"
    return f"{summary}\n{format_table([header, *lines], (0, 1, 4))}"
