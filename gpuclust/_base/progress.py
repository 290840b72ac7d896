"""Progress bars."""

from collections.abc import Iterable, Mapping
from typing import Any


def track_progress[StepT](
    steps: Iterable[StepT], label: str, verbose: object, options: Mapping[str, Any] | None = None
) -> Iterable[StepT]:
    """Return `steps`, wrapped in a tqdm bar if `verbose`. `options` are passed to tqdm."""
    if not verbose:
        return steps
    from tqdm.auto import tqdm

    progress_bar: Iterable[StepT] = tqdm(steps, **{"desc": label, **(options or {})})
    return progress_bar
