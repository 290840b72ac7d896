"""`cupy.fft`, `cupyx.scipy.fft` and `cupyx.scipy.fftpack`."""

import numpy as np
import scipy.fft

from .array import unwrap_array
from .counters import counters
from .mirror import mirror_all

KINDS = ("fft", "ifft", "rfft", "irfft")
HELPERS = "fftfreq(n d) rfftfreq(n d) fftshift(x! axes) ifftshift(x! axes)"


def declare_transforms(array, more_parameters=""):
    return " ".join(
        f"{kind}{rank}({array}! {'s axes' if rank else 'n axis'} norm {more_parameters})"
        for kind in KINDS
        for rank in ("", "2", "n")
    )


def next_fast_len(target, real=False):
    """cuFFT's fast lengths have no prime factor above 7, for real input as for complex."""
    remainder = target
    for prime in (2, 3, 5, 7):
        while remainder > 1 and remainder % prime == 0:
            remainder //= prime
    return target if remainder <= 1 else next_fast_len(target + 1)


class Plan:
    """A complex cuFFT plan: it takes raw C-ordered memory, and normalizes neither direction."""

    def __init__(self, shape, axes):
        self._shape, self._axes = shape, axes

    def fft(self, a, out, direction):
        for values in map(unwrap_array, (a, out)):
            layout = values.shape, values.dtype, values.flags.c_contiguous
            assert layout == (self._shape, np.complex64, True), "cuFFT would not check this"
        transform, norm = {-1: (scipy.fft.fftn, "backward"), 1: (scipy.fft.ifftn, "forward")}[
            direction
        ]
        counters.operations += 1
        unwrap_array(out)[...] = transform(unwrap_array(a), axes=self._axes, norm=norm)


def get_fft_plan(a, *, axes=None):
    counters.operations += 1
    counters.fft_plans += 1
    return Plan(unwrap_array(a).shape, axes)


FFTPACK = {"get_fft_plan": get_fft_plan}
FFT = mirror_all(declare_transforms("a") + HELPERS, np.fft)
SCIPY_FFT = {
    **mirror_all(declare_transforms("x", "overwrite_x") + HELPERS, scipy.fft),
    "next_fast_len": next_fast_len,
}
