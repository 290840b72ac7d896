"""CuPy's compute type for float32 products, with TF32's rounding."""

import numpy as np

DEFAULT, TF32 = 1, 7
compute_types = {np.float32: DEFAULT}


def get_compute_type(dtype):
    return compute_types[dtype]


def set_compute_type(dtype, compute_type):
    compute_types[dtype] = compute_type


def round_operand(values):
    """Keep the ten bits of mantissa that a product would read."""
    if compute_types[np.float32] != TF32 or values.dtype != np.float32:
        return values
    return (values.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)


def matmul(first, second, **options):
    return np.matmul(round_operand(first), round_operand(second), **options)


CORE = {"get_compute_type": get_compute_type, "set_compute_type": set_compute_type}
