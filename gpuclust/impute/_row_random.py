"""Counter-based random numbers keyed on a row's content, not on its index in the batch."""

import numpy as np

from gpuclust._arrays import Array, get_namespace

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER_1, _MULTIPLIER_2 = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def _mix_bits(bits: Array) -> Array:
    """Apply the SplitMix64 finalizer."""
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIER_1
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIER_2
    return bits ^ (bits >> np.uint64(31))


def derive_keys(keys: Array, counter: Array | int) -> Array:
    """Derive independent keys for an integer `counter`, or an array of them."""
    if isinstance(counter, int):
        return _mix_bits(keys + np.uint64((counter + 1) * int(_GOLDEN_GAMMA) % 2**64))
    return _mix_bits(keys + (counter + 1).astype(np.uint64) * _GOLDEN_GAMMA)


def hash_rows(rows: Array, seed: int, *, distinguish_duplicates: bool) -> Array:
    """Hash float64 rows. With `distinguish_duplicates`, each repeat of a row gets another key."""
    xp = get_namespace(rows)
    # NaN has many bit patterns, and zero has two.
    bits = xp.ascontiguousarray(xp.where(rows == rows, rows + 0.0, np.inf)).view(np.uint64)
    salts = derive_keys(xp.full(rows.shape[1], seed, np.uint64), xp.arange(rows.shape[1]))
    keys = _mix_bits(bits + salts).sum(axis=1)
    repeats = xp.zeros(len(keys), np.int64)
    if distinguish_duplicates:
        order = xp.argsort(keys, kind="stable")
        repeats[order] = xp.arange(len(keys)) - xp.searchsorted(keys[order], keys[order])
    return derive_keys(keys, repeats)


def draw_uniform(keys: Array) -> Array:
    """Return a number strictly between 0 and 1 for each key."""
    return ((keys >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52


def draw_normal(keys: Array) -> Array:
    """Return a standard normal number for each key."""
    xp = get_namespace(keys)
    radii = xp.sqrt(-2 * xp.log(draw_uniform(keys)))
    return radii * xp.cos(2 * np.pi * draw_uniform(derive_keys(keys, 0)))
