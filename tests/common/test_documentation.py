"""The examples in docstrings and in the manual run, and print their documented output."""

import doctest
import importlib
import re

import pytest

import gpuclust
from ci import reference
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("package", sorted(set(dir(gpuclust)) - set(gpuclust.__all__)))
def test_docstring_examples(package):
    module, runner = importlib.import_module(f"gpuclust.{package}"), doctest.DocTestRunner()
    for name in module.__all__:
        text = getattr(module, name).__doc__
        runner.run(doctest.DocTestParser().get_doctest(text, {}, name, None, None))
    assert runner.tries
    assert not runner.failures


def test_reference_is_current():
    pytest.importorskip("dask.distributed")
    assert reference.PAGE_PATH.read_text() == reference.build_page(), "run python -m ci.reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, tmp_path, monkeypatch):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert all((page.parent / link).exists() for link in links)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": "example"})
