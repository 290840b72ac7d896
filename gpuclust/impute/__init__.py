"""Missing data: summaries, removal, imputation, and pooling over multiple imputations."""

import lazy_loader

from gpuclust_kernels.runtime.forking import delay_forks

# The names in __init__.pyi are imported on first use.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = delay_forks()(_import_name)
