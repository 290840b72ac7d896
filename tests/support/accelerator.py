"""Fixtures and assertions for tests that run under the accelerator."""

import importlib

from gpuclust import accel
from gpuclust.accel._registry import ADAPTER_REGISTRY


def get_original(entry):
    return getattr(importlib.import_module(entry.module), entry.name)


ENTRIES = [entry for entry in ADAPTER_REGISTRY if entry.library == "sklearn"]
CLASSES = [get_original(entry) for entry in ENTRIES if entry.name[0].isupper()]


def assert_no_fallback():
    calls = accel.calls(clear=True)
    assert calls
    assert not [row for row in calls if row.reason]
