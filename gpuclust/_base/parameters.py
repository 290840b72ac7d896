"""Parameter validation, with errors that name the parameter."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


class InvalidParameterError(ValueError, TypeError):
    """Inherits from both error types, as scikit-learn's does, so that either one catches it."""


def _build_error(name: str, requirement: str, value: object) -> InvalidParameterError:
    return InvalidParameterError(
        f"The {name!r} parameter must be {requirement}. Got {value!r} instead."
    )


def check_integer(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an integer of at least `minimum`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < minimum:
        raise _build_error(name, f"an integer of at least {minimum}", value)
    return int(value)


def check_real(
    name: str, value: Any, minimum: float = 0, maximum: float = math.inf, *, above: bool = False
) -> float:
    """Return `value` as a finite float from `minimum` (exclusive if `above`) to `maximum`."""
    is_finite = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (is_finite and minimum <= value <= maximum) or (above and value == minimum):
        left, right = "(" if above else "[", "]" if math.isfinite(maximum) else ")"
        raise _build_error(name, f"a number in {left}{minimum}, {maximum}{right}", value)
    return float(value)


def check_flag(name: str, value: object) -> bool:
    """Return `value` if it is a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise _build_error(name, "True or False", value)
    return bool(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise _build_error(name, f"one of {', '.join(map(repr, choices))}", value)
    return value


def draw_seed(random_state: Any) -> int:
    """Draw the integer seed from which all random numbers of a call are derived."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError:
        requirement = "None, an integer in [0, 2**32), a RandomState or a Generator"
        raise _build_error("random_state", requirement, random_state) from None
