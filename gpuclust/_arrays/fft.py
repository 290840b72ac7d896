"""Convolution by FFT."""

from typing import Any, Protocol

import numpy as np

from gpuclust._arrays.linalg import get_block_size, map_blocks
from gpuclust._arrays.transfers import Array, get_namespace, import_scipy, is_on_gpu
from gpuclust_kernels.linalg.fft_convolution import filter_spectrum

_BLOCK_VALUES = 2**17
_CUFFT_FORWARD, _CUFFT_INVERSE = -1, 1
_BASE_LENGTHS = 8, 16, 24, 32, 36, 40, 45, 48, 50, 54, 60, 64


def get_fft_module(like: Array) -> Any:
    """Return `scipy.fft` or its CuPy counterpart. Both preserve single precision."""
    return import_scipy("fft", like)


def find_fast_length(min_length: int) -> int:
    """Round up to a length with small prime factors. Such lengths are about 10% apart."""
    shift = max(min_length.bit_length() - 6, 0)
    return min(base << shift for base in _BASE_LENGTHS if base << shift >= min_length)


def get_padded_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Return the padded shape at which a circular convolution does not wrap around."""
    return 2 * shape[0] if shape[0] > 1 else 1, 2 * shape[1]


class Convolution(Protocol):
    """Convolves a float32 matrix with two kernels, and takes its quadratic form with a third."""

    #: The caller writes the matrix to `input[:rows, :columns, 0]`, and nothing else.
    input: Array
    term_count: int

    def __call__(self, terms: Array) -> Array:
        """Fill `terms`, whose sum is the form. Return the result pairs, in `[:rows, :columns]`."""


def make_convolution(spectra: Array, even_spectrum: Array) -> Convolution:
    """Build a convolution from `rfft2` spectra of the padded shape. `even_spectrum` is real."""
    return (_GpuConvolution if is_on_gpu(spectra) else _CpuConvolution)(spectra, even_spectrum)


def _expand_spectrum(half: Array) -> Array:
    """Return `fft2`'s spectrum of a real matrix of even width, given `rfft2`'s."""
    xp = get_namespace(half)
    mirrored = xp.roll(half[..., ::-1, -2:0:-1], 1, axis=-2).conj()
    return xp.concatenate([half, mirrored], axis=-1)


def _as_pairs(values: Array) -> Array:
    return values.view(np.float32).reshape(-1, 2)


class _GpuConvolution:
    """The two results are the real and imaginary parts of one transform.

    It executes its own cuFFT plan on its own buffers, so a call needs no allocation or plan lookup.
    """

    def __init__(self, spectra: Array, even_spectrum: Array) -> None:
        from cupyx.scipy.fftpack import get_fft_plan

        xp, (first, second) = get_namespace(spectra), _expand_spectrum(spectra)
        # The gains include the inverse transform's normalization.
        self.gains = _as_pairs(
            xp.ascontiguousarray((first + 1j * second) / first.size, np.complex64)
        )
        self.weights = (_expand_spectrum(even_spectrum) / first.size).astype(np.float32).ravel()
        self.padded, self.spectrum = xp.zeros((2, *first.shape), np.complex64)
        self.input, self.output = (
            _as_pairs(values).reshape(*first.shape, 2) for values in (self.padded, self.spectrum)
        )
        self.spectrum_pairs, self.term_count = _as_pairs(self.spectrum), first.size
        self.plan = get_fft_plan(self.padded, axes=(0, 1) if len(first) > 1 else (1,))

    def __call__(self, terms: Array) -> Array:
        self.plan.fft(self.padded, self.spectrum, _CUFFT_FORWARD)
        filter_spectrum(self.term_count, self.spectrum_pairs, self.gains, self.weights, terms)
        self.plan.fft(self.spectrum, self.spectrum, _CUFFT_INVERSE)
        return self.output


class _CpuConvolution:
    """Real transforms in fixed blocks, so that results are independent of the thread count."""

    def __init__(self, spectra: Array, even_spectrum: Array) -> None:
        # Transposed, so that a block of columns is contiguous.
        self.spectra = np.ascontiguousarray(spectra.transpose(0, 2, 1), np.complex64)
        self.weights = np.repeat(even_spectrum.T.astype(np.float32), 2, axis=1)
        # Every column but the first and last also represents its conjugate.
        self.weights[1:-1] *= 2
        height, self.term_count = even_spectrum.shape
        self.weights /= height * 2 * (self.term_count - 1)
        self.input = np.empty((max(height // 2, 1), self.term_count - 1, 1), np.float32)

    def __call__(self, terms: Array) -> Array:
        fft, values = get_fft_module(self.input), self.input[:, :, 0]
        n_rows, n_columns = values.shape
        height, width = get_padded_shape((n_rows, n_columns))
        row_spectra = np.empty((len(self.spectra), n_columns + 1, n_rows), np.complex64)
        out = np.empty((n_rows, n_columns, len(self.spectra)), np.float32)

        # The rows of the zero padding need no row transform.
        def transform_rows(block: slice) -> None:
            row_spectra[0, :, block] = fft.rfft(values[block], width).T

        def filter_columns(block: slice) -> None:
            spectrum = np.ascontiguousarray(fft.fft(row_spectra[0, block], height))
            products = spectrum * self.spectra[:, block]
            row_spectra[:, block] = fft.ifft(products, overwrite_x=True)[:, :, :n_rows]
            parts = spectrum.view(np.float32)
            parts *= parts
            parts *= self.weights[block]
            terms[block] = parts.sum(axis=1)

        def invert_rows(block: slice) -> None:
            fields = fft.irfft(row_spectra[:, :, block].transpose(0, 2, 1), width)
            for kernel, field in enumerate(fields):
                out[block, :, kernel] = field[:, :n_columns]

        for step, n_lines, length in (
            (transform_rows, n_rows, width),
            (filter_columns, n_columns + 1, 2 * height),
            (invert_rows, n_rows, 2 * width),
        ):
            map_blocks(step, values, n_lines, get_block_size(n_lines, _BLOCK_VALUES, length))
        return out
