"""Runs one call in gpuclust or falls back to the original, and records the outcome."""

import functools
import time
from collections.abc import Callable
from typing import Any

from gpuclust.accel import _call_log
from gpuclust.accel._adapters import (
    Arguments,
    UnsupportedError,
    get_public_attributes,
    get_signature,
)
from gpuclust.accel._state import is_dispatch_enabled, suspend_dispatch

_MAX_REASON_WORDS = 24
_INPUT_ERRORS = ValueError, TypeError, NotImplementedError, MemoryError
#: Raised by an adapter if the installed library has renamed something private.
_MISSING_NAME_ERRORS = AttributeError, ImportError, KeyError


@functools.lru_cache(1024)
def _get_positions(function: Any, n_args: int, keywords: tuple[str, ...]) -> dict[str, int | slice]:
    """Check a call against the signature, and return each positional parameter's index."""
    signature = get_signature(function)
    signature.bind(*range(n_args), **dict.fromkeys(keywords))
    bound = signature.bind_partial(*range(n_args)).arguments
    return {name: i if isinstance(i, int) else slice(i[0], None) for name, i in bound.items()}


def _bind_arguments(function: Any, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    """Return a call's arguments by parameter name, without defaults."""
    positions = _get_positions(function, len(args), tuple(kwargs))
    arguments = {name: args[index] for name, index in positions.items()} | kwargs
    for name, value in arguments.items():
        if hasattr(value, "__cuda_array_interface__"):
            raise UnsupportedError("the input is on a GPU; import from gpuclust to keep it there")
        if hasattr(value, "tocsr"):
            from gpuclust._base.containers import unwrap_array

            unwrap_array(value, name)  # Checks the indices before an adapter converts the matrix.
    return arguments


def _shorten_reason(reason: str) -> str:
    """Remove words from the middle, since a message often ends with the invalid value."""
    words, half = reason.split(), _MAX_REASON_WORDS // 2
    is_long = len(words) > _MAX_REASON_WORDS
    return " ".join([*words[:half], "...", *words[-half:]] if is_long else words)


def _check_masks(arguments: Arguments) -> None:
    """Raise `ValueError` for masked values other than NaN, which the original would use."""
    import numpy as np

    from gpuclust._base.containers import check_unmasked, unwrap_array

    for name, value in arguments.items():
        # A Dask array's `_meta` has the type of its blocks.
        parts = value if isinstance(value, list | tuple) else [getattr(value, "_meta", value)]
        if np.ma.MaskedArray in set(map(type, parts)):
            array = unwrap_array(value, name)
            masked_values = np.ma.getdata(array)[np.ma.getmaskarray(array)]
            if (masked_values == masked_values).any():
                check_unmasked(array, name)


def _has_non_finite(value: Any) -> bool:
    import numpy as np

    if isinstance(value, tuple | list):
        return any(map(_has_non_finite, value))
    is_numeric = isinstance(value, float | np.floating | np.ndarray)
    return is_numeric and np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all()


def _run_fallback(run_original: Callable[[], Any], cause: Exception | None, model: Any) -> Any:
    """Return `run_original()`, unless it overflows as gpuclust's error `cause` predicted."""
    from gpuclust._base.overflow import MagnitudeError
    from gpuclust._base.validation import MISSING_VALUE_HINT, NonNumericError

    try:
        result = run_original()
    except (ValueError, TypeError) as error:
        if isinstance(cause, MagnitudeError | NonNumericError) or MISSING_VALUE_HINT in str(cause):
            error.add_note(f"gpuclust: {cause}")
        raise
    if isinstance(cause, MagnitudeError):
        fitted = get_public_attributes(getattr(model, "__dict__", {}))
        # OPTICS' distances are infinite by definition for unreachable rows.
        if _has_non_finite([result, *([] if "reachability_" in fitted else fitted.values())]):
            raise cause
    return result


def dispatch_call(
    name: str,
    run_accelerated: Callable[[Arguments], tuple[Any, str]],
    run_original: Callable[[], Any],
    call: tuple[Any, tuple[Any, ...], Arguments],
) -> Any:
    """Return the result of `run_accelerated`, which also returns its device, or of `run_original`.

    Input that gpuclust rejects also falls back: the original accepts it or raises its own error.
    `call` is the original function, its positional arguments and its keyword arguments.
    """
    if not is_dispatch_enabled():
        return run_original()
    start, cause, (function, args, kwargs) = time.perf_counter(), None, call
    with suspend_dispatch():
        try:
            result, device = run_accelerated(_bind_arguments(*call))
        except UnsupportedError as error:
            reason = str(error)
        except _INPUT_ERRORS + _MISSING_NAME_ERRORS as error:
            from gpuclust._base.sparse_structure import MalformedSparseError

            if isinstance(error, MalformedSparseError):
                raise  # The original would read or write out of bounds.
            # The traceback would keep the failed call's arrays alive.
            reason, cause = f"{type(error).__name__}: {error}", error.with_traceback(None)
        else:
            _call_log.record_call(name, f"gpuclust ({device})", None, time.perf_counter() - start)
            return result
        # Not validated: the original reports a call that does not match its signature.
        arguments = dict(zip(get_signature(function).parameters, args, strict=False)) | kwargs
        _check_masks(arguments)
        reason = _shorten_reason(reason)
        _call_log.log_fallback(name, reason)
        try:
            return _run_fallback(run_original, cause, arguments.get("self"))
        finally:
            _call_log.record_call(name, name.partition(".")[0], reason, time.perf_counter() - start)
