"""`cupyx.scipy.sparse`, with no arithmetic: cuSPARSE's products are not reproducible."""

import numpy as np
import scipy.sparse

from .array import unwrap_array, unwrap_key, wrap_result
from .counters import counters
from .transfers import asarray


class spmatrix:  # noqa: N801
    pass


class csr_matrix(spmatrix):  # noqa: N801
    """Holds the arrays of a SciPy matrix, or the device arrays `(data, indices, indptr)`."""

    format = "csr"
    ndim = 2

    def __init__(self, arg1, shape=None, dtype=None):
        if scipy.sparse.issparse(arg1):
            arg1 = arg1.tocsr()
        if isinstance(arg1, tuple):
            data, indices, indptr = arg1
            for part in arg1:
                unwrap_array(part)
        else:
            data, indices, indptr, shape = arg1.data, arg1.indices, arg1.indptr, arg1.shape
        self.data = asarray(data, dtype)
        if self.data.dtype.char not in "?fdFD":
            raise ValueError("only bool, float32, float64, complex64 and complex128 are supported")
        self.indices, self.indptr = asarray(indices, np.int32), asarray(indptr, np.int32)
        self._shape = tuple(shape or (len(indptr) - 1, int(indices.max()) + 1))
        if len(self.indptr) != self._shape[0] + 1 or len(self.indices) != len(self.data):
            raise ValueError("the arrays' lengths do not fit the shape")

    @property
    def shape(self):
        return self._shape

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def device(self):
        return self.data.device

    @property
    def nnz(self):
        return self.data.size

    @property
    def has_canonical_format(self):
        counters.synchronizations += 1
        return as_scipy(self).has_canonical_format

    def __getitem__(self, key):
        counters.synchronizations += 1
        return from_scipy(as_scipy(self)[unwrap_key(key)[:-1]])

    def astype(self, dtype, copy=True):
        return from_scipy(as_scipy(self).astype(dtype)) if copy or dtype != self.dtype else self

    def copy(self):
        return self.astype(self.dtype)

    def sum_duplicates(self):
        counters.synchronizations += 1
        summed = as_scipy(self)
        summed.sum_duplicates()
        vars(self).update(vars(from_scipy(summed)))

    def tocsr(self):
        return self

    def get(self):
        arrays = self.data.get(), self.indices.get(), self.indptr.get()
        return scipy.sparse.csr_matrix(arrays, shape=self.shape)


def as_scipy(matrix):
    arrays = tuple(map(unwrap_array, (matrix.data, matrix.indices, matrix.indptr)))
    return scipy.sparse.csr_matrix(arrays, shape=matrix.shape, copy=True)


def from_scipy(matrix):
    return csr_matrix(wrap_result((matrix.data, matrix.indices, matrix.indptr)), matrix.shape)


def vstack(blocks, format):  # noqa: A002
    return from_scipy(scipy.sparse.vstack(list(map(as_scipy, blocks)), format))


SPARSE = {
    "vstack": vstack,
    "csr_matrix": csr_matrix,
    "issparse": lambda x: isinstance(x, spmatrix),
    "spmatrix": spmatrix,
}
