"""Fixtures for the tests of `embed_file`."""

import pytest


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run each test in an empty directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def forbid_analysis(monkeypatch):
    """Fail the test if `embed_file` starts its long work."""
    monkeypatch.setattr(
        "gpuclust.workflow._embed_file.analyze_vectors",
        lambda *_: pytest.fail("The analysis started before the error was raised."),
    )
