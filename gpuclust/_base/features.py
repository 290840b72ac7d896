"""Records and checks `n_features_in_` and `feature_names_in_`."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from gpuclust._base.frames import get_header, is_data_frame


def read_with_features[ParsedT](
    model: BaseEstimator, X: Any, read: Callable[[Any], ParsedT], *, reset: bool
) -> ParsedT:
    """Return `read(X)`, which has a `shape`, and record or check its features."""
    try:
        parsed: Any = read(X)
    except (TypeError, ValueError):
        if not reset and is_data_frame(X):
            # Wrong column names explain more than the NaN or strings that they often cause.
            validate_data(model, get_header(X), reset=False, skip_check_array=True)
        raise
    header = parsed
    if is_data_frame(X):
        header = X if X.shape[1] == parsed.shape[1] else get_header(X)
    validate_data(model, header, reset=reset, skip_check_array=True)
    return parsed  # type: ignore[no-any-return]
