"""Enables the accelerator in child processes, through environment variables."""

import os
import sys
from pathlib import Path

#: The `sys.prefix` of the Python environment whose processes are accelerated.
_PREFIX_VARIABLE = "GPUCLUST_ACCEL_PREFIX"
_STARTUP_DIRECTORY = str(Path(__file__).with_name("_startup"))


def _get_user_paths() -> list[str]:
    paths = os.environ.get("PYTHONPATH")
    return [path for path in paths.split(os.pathsep) if path != _STARTUP_DIRECTORY] if paths else []


def enable_in_children() -> None:
    """Make each new interpreter run `_startup/sitecustomize.py`."""
    os.environ[_PREFIX_VARIABLE] = sys.prefix
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_DIRECTORY, *_get_user_paths()])


def disable_in_children() -> None:
    """Undo `enable_in_children`."""
    os.environ.pop(_PREFIX_VARIABLE, None)
    if paths := _get_user_paths():
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    else:
        os.environ.pop("PYTHONPATH", None)
