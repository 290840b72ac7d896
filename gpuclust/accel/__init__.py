"""Runs unmodified scikit-learn, hdbscan, umap-learn, pynndescent and scanpy programs in gpuclust.

This package is also an IPython extension and a pytest plugin. Child processes import it before
pytest can rewrite its assertions, hence the marker: PYTEST_DONT_REWRITE
"""

from gpuclust._config import check_device_name, get_config
from gpuclust.accel import _child_processes, _import_hook, _state
from gpuclust.accel._call_log import calls, report
from gpuclust.accel._ledger import Calls

__all__ = ["Calls", "calls", "install", "is_installed", "report", "uninstall"]


def install() -> None:
    """Run supported calls in gpuclust, in this process and in its future child processes.

    No library is imported: each is patched when the program imports it, or immediately if it
    already has. A second call does nothing.
    """
    check_device_name(get_config()["device"])
    if not is_installed():
        _import_hook.install_import_hook()
        _child_processes.enable_in_children()


def uninstall() -> None:
    """Restore the original libraries. Models that gpuclust fitted continue to work with them."""
    if is_installed():
        _child_processes.disable_in_children()
        _import_hook.remove_import_hook()


def is_installed() -> bool:
    """Return whether the accelerator is enabled."""
    return _state.is_enabled


def load_ipython_extension(ipython: object) -> None:
    """Implement `%load_ext gpuclust.accel`."""
    install()


def unload_ipython_extension(ipython: object) -> None:
    """Implement `%unload_ext gpuclust.accel`."""
    uninstall()


def pytest_load_initial_conftests() -> None:
    """Implement `pytest -p gpuclust.accel`."""
    install()
