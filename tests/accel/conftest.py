"""The fixture that runs a test under the accelerator."""

import pytest

from gpuclust import accel


@pytest.fixture
def accelerated():
    accel.install()
    accel.calls(clear=True)
    yield
    accel.uninstall()
