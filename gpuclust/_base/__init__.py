"""The estimator base class, input validation, memory estimates and blockwise execution."""

from gpuclust._base.estimator import Estimator, to_output_array
from gpuclust._base.parameters import check_choice, check_flag, check_integer, check_real, draw_seed
from gpuclust._base.validation import check_points, restore_points

__all__ = [
    "Estimator",
    "check_choice",
    "check_flag",
    "check_integer",
    "check_points",
    "check_real",
    "draw_seed",
    "restore_points",
    "to_output_array",
]
