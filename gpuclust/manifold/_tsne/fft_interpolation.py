"""t-SNE's repulsion by interpolation on a grid and FFT, in one or two dimensions."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._arrays import Array, Tuning, get_namespace
from gpuclust._arrays.fft import (
    find_fast_length,
    get_fft_module,
    get_padded_shape,
    make_convolution,
)
from gpuclust_kernels.manifold.tsne import fft_interpolation
from gpuclust_kernels.manifold.tsne.fft_interpolation import STENCIL, ForceField, GridTransform
from gpuclust_kernels.runtime import thread_pool
from gpuclust_kernels.runtime.primitives import SLICE

# The maximum node spacing, in embedding units.
_MAX_SPACING = 0.5
# A small embedding gets a finer grid, with this many nodes across its span or the minimum span.
_MIN_NODES, _MIN_SPAN = 90, 6.0
_MAX_COPIES = 8
_MAX_ATOMIC_NODES = 2**20
# Consecutive vertices whose charges one GPU thread merges.
_ATOMIC_BATCH = 8
# CPU threads each add to a private copy of the grid; GPU threads share copies.
_USE_ATOMICS = Tuning(cpu=False, gpu=True)
# A new cuFFT plan costs more than many transforms, so a GPU uses fewer grid shapes.
_USE_POWERS_OF_TWO = Tuning(cpu=False, gpu=True)


class Mesh(NamedTuple):
    """The spacing and the shape of a grid."""

    step: float
    rows: int
    columns: int


def select_mesh(box: np.ndarray, bounds: np.ndarray) -> Mesh:
    """Return a grid that resolves `box` and covers `bounds`. Few shapes occur, to allow reuse."""
    spans = np.ptp(bounds, axis=0).tolist()
    # An embedding that grows quickly spends most iterations at the larger size.
    finest = max(float(np.ptp(box, axis=0).max()), max(spans) / 2, _MIN_SPAN) / _MIN_NODES
    step = min(_MAX_SPACING, 2 ** (math.floor(2 * math.log2(finest)) / 2))
    columns, rows, *_ = *(find_fast_length(int(span / step) + STENCIL + 1) for span in spans), 1
    return Mesh(step, rows, columns)


def _get_offsets(xp: Any, period: int) -> Array:
    return ((xp.arange(period) + period // 2) % period - period // 2).astype(np.float32)


def _compute_deconvolution(xp: Any, period: int) -> Array:
    """Return the spectrum that inverts, along one axis, the blur of two cubic spline passes.

    That blur is the B-spline of degree 7, whose values at the nodes are the constants below.
    """
    phases = _get_offsets(xp, period) * np.float32(2 * math.pi / period)
    a, b, c = (value * xp.cos(node * phases) for node, value in enumerate((1191, 120, 1), 1))
    return 5040 / (2416 + 2 * (a + b + c))


def round_mesh(mesh: Mesh, like: Array) -> Mesh:
    """Return the grid shape to use on the device of `like`."""
    rounded = Mesh(mesh.step, *(1 << (length - 1).bit_length() for length in mesh[1:]))
    return rounded if _USE_POWERS_OF_TWO.get_for(like) else mesh


class GridRepulsion:
    """A grid for the first `n_points` vertices. Call `center_on` before using it."""

    def __init__(self, embedding: Array, n_points: int, mesh: Mesh) -> None:
        xp = get_namespace(embedding)
        self.n_points, self.mesh, self.is_1d = n_points, mesh, mesh.rows == 1
        fft, period = get_fft_module(embedding), get_padded_shape((mesh.rows, mesh.columns))
        y, x = (_get_offsets(xp, length) * np.float32(mesh.step) for length in period)
        similarity = 1 / (1 + x * x + (y * y)[:, None])
        down, across = (_compute_deconvolution(xp, length) for length in period)
        deblur = down[:, None] * across[: mesh.columns + 1]
        spectra = fft.rfft2(xp.stack([x * similarity**2, y[:, None] * similarity**2, similarity]))
        # An odd kernel's spectrum is imaginary; a real part would make a point repel itself.
        force_spectra = spectra[:2].imag * deblur * 1j
        spectrum = spectra[2].real * deblur
        self.convolve = make_convolution(force_spectra, spectrum)
        self.near = fft.irfft2(spectrum, period)[:STENCIL, :STENCIL].copy()
        self.atomic = _USE_ATOMICS.get_for(embedding)
        if self.atomic:
            # Atomic additions to one node serialize, and an early embedding covers few nodes.
            copies = min(_MAX_ATOMIC_NODES // (mesh.rows * mesh.columns) + 1, SLICE)
        else:
            # One grid for each of half the threads; the other half sum the attraction.
            copies = min(max(thread_pool.get_thread_count() // 2, 1), _MAX_COPIES)
        copies = min(copies, n_points // 2**15 + 1)
        self.batch = _ATOMIC_BATCH if self.atomic else -(-n_points // (copies * SLICE)) * SLICE
        self.charges = xp.zeros((copies, mesh.rows * mesh.columns), np.int64)
        # One sum covers the convolution's terms and the corrections for each vertex's own charge.
        term_count = self.convolve.term_count
        terms = xp.empty(term_count + embedding.shape[1], np.float32)
        self._total = xp.empty(1, np.float32)
        self._form_terms, self._corrections = terms[:term_count], terms[term_count:]
        self._terms = terms[: term_count + n_points]

    def center_on(self, box: np.ndarray) -> None:
        """Center the grid on `box`."""
        step, rows, columns = self.mesh
        x, y = box[:, 0].mean(), box[:, -1].mean()
        left, top = x - step * (columns - STENCIL) / 2, y - step * (rows - STENCIL) / 2
        scale = np.float32(1 / step)
        self.grid = GridTransform(np.float32(left), np.float32(top), scale, rows, columns)

    def compute_field(self, embedding: Array) -> tuple[ForceField, Array]:
        """Return the repulsive forces at the nodes, and the float32 sum of all similarities."""
        n_points, grid, batch = self.n_points, self.grid, self.batch
        scatter = fft_interpolation.build_scatter_kernel(self.is_1d, self.atomic)
        arrays = self.near, self.charges, self._corrections
        scatter(-(-n_points // batch), embedding, n_points, batch, grid, *arrays, cost=12 * batch)
        row_items = grid.columns if self.atomic else 1
        args = row_items, grid.columns, self.charges, self.convolve.input
        fft_interpolation.collect_charges(grid.rows * row_items, *args, cost=grid.columns)
        field = ForceField(grid, self.convolve(self._form_terms))
        return field, self._terms.sum(out=self._total, keepdims=True)
