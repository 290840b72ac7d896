"""Fast clustering and embedding on CPUs and CUDA GPUs, with scikit-learn's conventions."""

# SciPy and joblib import these two, which fails once the main thread has finished. Importing them
# here lets a thread that outlives the main thread use the lazily imported names.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401

import lazy_loader

from gpuclust_kernels.runtime.forking import delay_forks

__version__ = "0.1.0"

# The names in __init__.pyi are imported on first use.
_import_name, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = delay_forks()(_import_name)
# `import *` omits the subpackages, because `plot` needs an optional dependency.
__all__ = ["config_context", "get_config", "knn_graph", "set_config"]
__all__ += [name for name in _names if name[0].isupper()]
