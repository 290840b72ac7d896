"""Tests of the real scanpy and BERTopic under the accelerator. Run them with ci/integration."""

import contextlib
import sys
from importlib.metadata import version

import pytest

from gpuclust import accel

# pytest collects these files only if its command line names them.
collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def _reject_fallbacks():
    """Fail if a call of the test or its fixtures fell back, or loaded umap-learn or pynndescent."""
    assert accel.is_installed(), "run ci/integration"
    unloaded = {"umap.layouts", "pynndescent.rp_trees"} - set(sys.modules)
    yield
    rows = accel.calls(clear=True)
    assert not [row for row in rows if row.reason], accel.report(rows)
    assert not unloaded.intersection(sys.modules)


@pytest.fixture
def scanpy_2_preset(monkeypatch):
    """Enable scanpy 2's defaults, without the packages that only its other functions need."""
    import scanpy as sc

    if version("scanpy").startswith("1.12"):
        pytest.skip("needs scanpy 1.13")
    monkeypatch.setattr(sys.modules["scanpy._settings.presets"], "_missing_scanpy2_deps", list)
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        yield


@pytest.fixture
def expect_fallback():
    """A context manager whose only call must fall back, with `text` in its reason."""

    @contextlib.contextmanager
    def check_fallback(text):
        assert not [row for row in accel.calls(clear=True) if row.reason]
        yield
        (row,) = accel.calls(clear=True)
        assert text in row.reason

    return check_fallback
