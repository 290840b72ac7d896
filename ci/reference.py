"""Writes docs/api.md from the signatures and docstrings of all public names."""

import importlib
import inspect
import re
from pathlib import Path

PAGE_PATH = Path(__file__).parents[1] / "docs" / "api.md"
PACKAGES = (
    "preprocessing impute decomposition manifold neighbors cluster mixture metrics selection plot "
    "workflow accel distributed"
)
CONFIG_FUNCTIONS = ("config_context", "get_config", "set_config")
SECTIONS = ("Parameters", "Returns", "Attributes")
COMMON_NAMES = ("device", "n_jobs", "device_", "n_features_in_", "feature_names_in_")
HEADER = """# API reference

Generated from the docstrings by `python -m ci.reference`; `help(name)` also gives an example. The
estimators of `cluster`, `decomposition`, `manifold`, `mixture` and `neighbors` can be imported from
`gpuclust` itself. These common names are not repeated below:

| Name | Type | Meaning |
|---|---|---|
| `device` | "auto", "cpu", "cuda" or "cuda:N", optional | See [devices](devices.md) |
| `n_jobs` | int, optional | CPU threads; by default, all that the process may use |
| `device_` | str | The device of the fit |
| `n_features_in_` | int | The number of columns in `fit` |
| `feature_names_in_` | ndarray of str | The column names, after a fit on a data frame |
"""


def format_signature(api_object):
    signature = inspect.signature(api_object)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def format_section(title, text):
    """Return a numpydoc section as a list of names, types and descriptions."""
    lines = []
    for header, body in re.findall(r"^(\S.*)\n?((?:    .*\n?)*)", text, re.M):
        names, _, type_name = header.partition(" : ")
        if not set(names.split(", ")) <= set(COMMON_NAMES):
            label = f"- `{names}`" + (f" ({type_name})" if type_name else "")
            lines.append(": ".join(filter(None, [label, " ".join(body.split())])))
    return "\n".join([f"{title}:\n", *lines]) if lines else ""


def format_entry(name, api_object):
    summary, *parts = re.split(r"^(\w[\w ]*)\n-+$", inspect.getdoc(api_object), flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    blocks = [f"### {name}", f"`{name}{format_signature(api_object)}`", summary.strip()]
    blocks += [format_section(title, sections.get(title, "")) for title in SECTIONS]
    return "\n\n".join(filter(None, blocks))


def build_page():
    blocks = [HEADER.strip()]
    for package in ["gpuclust", *(f"gpuclust.{name}" for name in PACKAGES.split())]:
        module = importlib.import_module(package)
        names = CONFIG_FUNCTIONS if package == "gpuclust" else sorted(module.__all__, key=str.lower)
        blocks += [f"## {package}", *(format_entry(name, getattr(module, name)) for name in names)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(build_page())
