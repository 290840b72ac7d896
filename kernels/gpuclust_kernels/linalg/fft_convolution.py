"""The pointwise step between the two transforms of a convolution."""

from gpuclust_kernels.runtime.kernel import item_kernel
from gpuclust_kernels.runtime.primitives import Array


@item_kernel
def filter_spectrum(i: int, spectrum: Array, gains: Array, weights: Array, powers: Array) -> None:
    """Weight one frequency's power, and multiply it by its gain. A row is a complex number."""
    real, imaginary = spectrum[i, 0], spectrum[i, 1]
    powers[i] = (real * real + imaginary * imaginary) * weights[i]
    spectrum[i, 0] = real * gains[i, 0] - imaginary * gains[i, 1]
    spectrum[i, 1] = real * gains[i, 1] + imaginary * gains[i, 0]
